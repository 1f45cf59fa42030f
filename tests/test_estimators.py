"""Functions that are not JAX, in every tool."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from ssluq import Batch, InputError, Observation, estimators, jacobian, noise, operators, uq
from ssluq.estimators import Outside

KEY = jax.random.key(0)
TRUTH = np.float32(
    100 + 300 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(160, 160)), 4)
)


def noisy(x, sigma=10.0):
    return Observation.simulate(KEY, x, operators.identity(x.shape), noise.Gaussian(sigma))


def inside(key, observation):
    y = observation.y
    return 0.6 * y + 0.2 * (jax.numpy.roll(y, 1, 0) + jax.numpy.roll(y, -1, 0))


OUTSIDE = Outside(lambda y: ndimage.convolve1d(y, [0.2, 0.6, 0.2], 0, mode="wrap"))


@pytest.mark.parametrize(
    "tool",
    [
        lambda *given: uq.sure(*given).value,
        lambda *given: uq.higher_order_sure(*given).value,
        lambda *given: uq.tweedie(*given).variance,
        lambda *given: uq.principal_components(*given, 1)[0],
        lambda *given: uq.bootstrap(*given, samples=4).errors,
        lambda *given: uq.recovery(*given, uq.Functionals.sums(np.eye(4, dtype=int))),
    ],
)
def test_a_linear_function_scores_as_its_twin_in_jax(tool):
    observation = noisy(TRUTH[:4, :4] - 100)
    np.testing.assert_allclose(
        tool(KEY, OUTSIDE, observation), tool(KEY, inside, observation), rtol=2e-3, atol=2e-3
    )


def test_a_second_derivative_is_a_difference_of_differences():
    observation = noisy(TRUTH[:2, :2] / 50, 0.5)
    found = uq.third_moment(KEY, Outside(np.square), observation)
    np.testing.assert_allclose(found, 2 * 0.5**4, rtol=0.02)


def test_it_passes_through_jit_and_calibration():
    def filled(y, mask):
        sums, weights = (ndimage.gaussian_filter1d(np.float32(each), 1.5) for each in (y, mask))
        return sums / weights

    signals = TRUTH[:, :48] / 100
    batch = Batch.simulate(KEY, signals, operators.identity(48), noise.Gaussian(0.1))
    bars = jax.jit(uq.calibrated)(KEY, Outside(filled), batch)
    assert bars.mse.mean() == pytest.approx(np.mean((bars.estimate - signals) ** 2), rel=0.25)


@pytest.mark.parametrize(
    "function",
    [
        lambda y: ndimage.median_filter(y.round().astype(np.uint8), 3),
        lambda y: (0.5 * y.round() + 50).round(),
    ],
)
def test_sure_holds_for_a_function_that_rounds_whole_numbers(function):
    observation = noisy(TRUTH)
    observation = observation.with_y(observation.y.round())
    risk = uq.sure(KEY, Outside(function), observation, probes=jacobian.Probes(1, 4))
    true = np.mean((function(np.asarray(observation.y)) - TRUTH) ** 2)
    assert risk.value == pytest.approx(true, rel=0.08)


def test_a_function_gets_what_it_asks_for_and_keeps_its_defaults():
    given = {"y": 1, "mask": 10, "sigma": 100}
    assert estimators.call(lambda image, mask, sigma=5: image + mask + sigma, given) == 16


def test_a_result_of_another_shape_is_refused():
    assert estimators.in_layout(np.ones((3, 4), complex), (3, 4, 2)).shape == (3, 4, 2)
    with pytest.raises(InputError, match=r"shape \(4, 3\), not \(3, 4\)"):
        estimators.in_layout(np.ones((4, 3)), (3, 4, 1))
    with pytest.raises(InputError, match="NoneType"):
        estimators.in_layout(np.asarray(None), (3, 4))
