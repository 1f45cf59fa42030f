"""Turns scores into verdicts, by one rule on a confidence interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

SETTING = ["method", "operator", "sigma", "size"]
TARGETS = {
    "sure": "mean error in the measurements over the set, ‖A(x̂ − x)‖²/m",
    "higher_order_sure": "one signal's error in the measurements, ‖A(x̂ − x)‖²/m",
    "tweedie": "each entry of Ax",
    "bootstrap": "each entry of x",
    "calibrated": "each entry of x",
    "samples": "each entry of x",
}
RATIO_BAND, COVERAGE_BAND = (0.8, 1.25), (0.85, 0.95)
RULE = (
    f"SURE is judged by estimate / truth against the band {RATIO_BAND[0]} to {RATIO_BAND[1]}, and "
    f"the others by coverage at a nominal 90% against {COVERAGE_BAND[0]} to {COVERAGE_BAND[1]}. "
    "A cell is invalid if its 95% confidence interval lies below the band, and inconclusive if the "
    "interval spans the band's lower edge. Otherwise it is valid, or conservative if the mean is "
    "above the band. A cell with a diverged training run is failed."
)


class Interval(NamedTuple):
    """A mean with its 95% confidence interval."""

    value: float
    low: float
    high: float


def confidence(values: Sequence[float], stderrs: Sequence[float] = (0.0,)) -> Interval:
    """The mean over trials, with Student's interval or, if wider, the one from `stderrs`."""
    count, mean = len(values), float(np.mean(values))
    margin = 1.96 * np.sqrt(np.mean(np.square(stderrs)) / count)
    if count > 1:
        margin = max(
            margin, special.stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5
        )
    return Interval(mean, mean - margin, mean + margin)


def verdict(interval: Interval, band: tuple[float, float]) -> str:
    if interval.high < band[0]:
        return "invalid"
    if not interval.low >= band[0]:
        return "inconclusive"
    return "conservative" if interval.value > band[1] else "valid"


def tools(verdicts: pd.DataFrame) -> list[str]:
    """The tools that have a verdict. Only a method that learns a prior has samples."""
    return [tool for tool in TARGETS if tool in set(verdicts["tool"])]


def by_trial(table: pd.DataFrame) -> pd.DataFrame:
    """One row for each cell, and a column "tool.metric" for each score."""
    named = table.assign(score=table["tool"] + "." + table["metric"])
    return named.pivot(index=[*SETTING, "trial"], columns="score", values="value").reset_index()


def validity(table: pd.DataFrame) -> pd.DataFrame:
    """The verdict for each setting and tool, with the figures behind it."""
    rows = []
    for setting, trials in by_trial(table).groupby(SETTING):
        for tool, target in TARGETS.items():
            row = dict(zip(SETTING, setting, strict=True)) | {"tool": tool, "target": target}
            failed = trials["training.failed"].any()
            if failed and tool != "samples":
                rows.append(row | {"verdict": "failed"})
            elif not failed and trials.reindex(columns=[f"{tool}.estimate"]).notna().all(axis=None):
                rows.append(row | _judge(tool, trials))
    figures = ["verdict", *Interval._fields, "width", "signal_error"]
    return pd.DataFrame(rows, columns=[*SETTING, "tool", "target", *figures])


def _judge(tool: str, trials: pd.DataFrame) -> dict[str, object]:
    if tool == "sure":
        truth = trials["sure.truth"].mean()
        ratios = 1 + (trials["sure.estimate"] - trials["sure.truth"]) / truth
        interval, band = confidence(ratios, trials["sure.bias_stderr"] / truth), RATIO_BAND
    else:
        coverages, stderrs = trials[f"{tool}.coverage_90"], trials[f"{tool}.coverage_90_stderr"]
        interval, band = confidence(coverages, stderrs), COVERAGE_BAND
    means = trials.mean(numeric_only=True)
    return interval._asdict() | {
        "verdict": verdict(interval, band),
        "width": means.get(f"{tool}.width_90"),
        "signal_error": means.get(f"{tool}.signal_error"),
    }
