import numpy as np
import pytest
from scipy import stats

from experiments.validity_study import judge
from ssluq.study.verdicts import COVERAGE_BAND, Interval, confidence, verdict


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((0.90, 0.87, 0.93), "valid"),
        ((0.98, 0.96, 1.00), "conservative"),
        ((0.70, 0.60, 0.80), "invalid"),
        ((0.90, 0.80, 1.00), "inconclusive"),
        ((0.82, 0.78, 0.86), "inconclusive"),
        ((np.nan,) * 3, "inconclusive"),
    ],
)
def test_the_rule(interval, expected):
    assert verdict(Interval(*interval), COVERAGE_BAND) == expected


def test_the_interval_is_students_or_the_wider_one_from_within_trials():
    values = [0.8, 0.9, 0.85, 0.95]
    expected = stats.t.interval(0.95, 3, np.mean(values), stats.sem(values))
    assert confidence(values)[1:] == pytest.approx(expected)
    assert confidence([0.9], [0.05])[1:] == pytest.approx((0.802, 0.998))


def test_a_claim_needs_every_cell_and_falls_to_any():
    under, unsure, over = Interval(0.1, 0.0, 0.2), Interval(0.2, 0.1, 0.3), Interval(0.4, 0.3, 0.5)
    assert judge([under, under], "<", 0.25) == ("confirmed", under)
    assert judge([under, unsure], "<", 0.25) == ("undecided", unsure)
    assert judge([unsure, over], "<", 0.25) == ("refuted", over)
    assert judge([over], ">", 0.25)[0] == "confirmed"
