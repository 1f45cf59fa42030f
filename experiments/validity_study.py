"""Puts each claim of the evaluation paper beside our measurement.

    python -m experiments.validity_study --workdir=runs/validity    # 8 minutes on 2 cores

Besides results.csv it writes claims/claims.csv, and the study's own report under claims/study.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from experiments import common
from ssluq import io, report, study
from ssluq.study import Interval, by_trial, confidence

SPLITTING = ["noise2self", "ssdu"]


def _select(scores: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    for column, values in wanted.items():
        scores = scores[scores[column].isin(np.atleast_1d(values))]  # type: ignore[call-overload]
    return scores


def _by_trial(scores: pd.DataFrame, score: str, **wanted: object) -> pd.Series:
    return _select(scores, **wanted).groupby("trial")[score].mean()


def _claims(
    scores: pd.DataFrame, config: study.Config
) -> Iterator[tuple[str, str, str, list[pd.Series], str, float]]:
    """Each claim's name, words, measure, values by trial, and the side of a bound they must be on.

    A claim about several cells must hold in all of them.
    """
    grid = _select(scores, size=config.grid_size)
    headline = _select(grid, operator="gaussian", sigma=config.headline_sigma)
    error, covered = "sure.signal_error", "bootstrap.coverage_2sigma"
    moderate = [sigma for sigma in config.sigmas if sigma <= 0.2]
    for name, sigmas, words in (
        ("moderate", moderate, "σ ≤ 0.2"),
        ("all", config.sigmas, "all noise levels"),
    ):
        for score, kind, measure in (
            (error, "signal", "error on one signal"),
            ("sure.bias", "set", "|bias over the set|"),
        ):
            cells = [
                _by_trial(grid, score, method=m, operator="gaussian", sigma=s)
                for m in SPLITTING
                for s in sigmas
            ]
            yield (
                f"sure_{kind}_error_{name}_noise",
                f"SURE is within 25% for Noise2Self and SSDU at {words}",
                measure,
                cells,
                "<",
                0.25,
            )
    for score, name, measure in (
        (error, "sure_degrades_for_ei", "error on one signal"),
        ("sure.bias", "sure_biased_for_ei", "|bias over the set|"),
    ):
        gap = _by_trial(grid, score, method="ei") - _by_trial(grid, score, method=SPLITTING)
        yield name, "SURE is worse for EI", f"{measure}: EI − splitting", [gap], ">", 0.0
    present = [method for method in config.methods if method != "noisier2noise"]
    if len(present) < len(config.methods):
        middle = _by_trial(grid, error, method="noisier2noise")
        gaps = [
            middle - _by_trial(grid, error, method=SPLITTING),
            _by_trial(grid, error, method="ei") - middle,
        ]
        yield (
            "noisier2noise_intermediate",
            "SURE's error for Noisier2Noise lies between the others'",
            "gap to each",
            gaps,
            ">",
            0.0,
        )
    gaussian = _by_trial(grid, covered, operator="gaussian")
    yield (
        "bootstrap_covers_gaussian",
        "The bootstrap covers over 90% with Gaussian operators",
        "2σ coverage",
        [gaussian],
        ">",
        0.9,
    )
    gaps = [
        gaussian - _by_trial(grid, covered, operator=name) for name in ("subsampling", "blurring")
    ]
    yield (
        "bootstrap_worse_structured",
        "It covers less with structured operators",
        "Gaussian − structured",
        gaps,
        ">",
        0.0,
    )
    cells = [
        each.set_index("trial")["gain"] for _, each in grid.groupby(["method", "operator", "sigma"])
    ]
    yield (
        "tweedie_beats_pinv",
        "The Tweedie mean always improves on the pseudoinverse",
        "its error in Ax over y's",
        cells,
        "<",
        1.0,
    )
    for best, score, sign, name, words in (
        ("ssdu", error, 1, "ssdu_best_sure", "SURE is most accurate for SSDU"),
        (
            "noise2self",
            covered,
            -1,
            "noise2self_best_bootstrap",
            "The bootstrap covers most for Noise2Self",
        ),
    ):
        own = _by_trial(headline, score, method=best)
        gaps = [
            sign * (_by_trial(headline, score, method=m) - own) for m in config.methods if m != best
        ]
        yield name, words, "lead on the others", gaps, ">", 0.0
    sweep = _select(scores, operator="gaussian", sigma=config.headline_sigma)
    for score, name, words in (
        (error, "sure", "SURE's accuracy"),
        (covered, "bootstrap", "Bootstrap coverage"),
    ):
        pairs = itertools.permutations(
            [_by_trial(sweep, score, size=size) for size in config.sizes], 2
        )
        if gaps := [a - b for a, b in pairs]:
            yield (
                f"{name}_stable_in_size",
                f"{words} is stable from 16 to 128 entries",
                "gap between sizes",
                gaps,
                "<",
                0.05,
            )


def judge(intervals: list[Interval], side: str, bound: float) -> tuple[str, Interval]:
    """The verdict, and the cell that is worst for the claim."""
    sign = 1 if side == ">" else -1
    margins = [
        sorted((sign * (each.low - bound), sign * (each.high - bound))) for each in intervals
    ]
    worst = min(intervals, key=lambda each: sign * each.value)
    if any(high < 0 for _, high in margins):
        return "refuted", intervals[int(np.argmin([high for _, high in margins]))]
    return "confirmed" if all(low > 0 for low, _ in margins) else "undecided", worst


def targets(scores: pd.DataFrame, config: study.Config) -> common.Scores:
    """The figures that the manual quotes for the networks, SURE and the calibration."""
    trials = _select(scores, size=config.grid_size)
    groups = trials.groupby(["operator", "sigma", "method"])
    cells = groups.mean(numeric_only=True).reset_index()
    core = _select(cells, method=[*SPLITTING, "ei"], operator=["gaussian", "subsampling"])
    gain = cells["reconstruction.mse"] / cells["reconstruction.pinv_mse"]
    miss = (cells["sure.estimate"] - cells["sure.truth"]).abs()
    stderr = (
        groups["sure.bias_stderr"]
        .apply(lambda each: np.sqrt((each**2).sum()) / len(each))
        .to_numpy()
    )
    within = (miss <= 0.1 * cells["sure.truth"]) | (miss <= 3 * stderr)
    decibels = (10 * np.log10(core["calibrated.estimate"] / core["calibrated.truth"])).abs()

    def picks_well(rows: pd.DataFrame, by: list[str]) -> float:
        regrets = [
            each.loc[each["calibrated.estimate"].idxmin(), "calibrated.truth"]
            / each["calibrated.truth"].min()
            for _, each in rows.groupby(by)
        ]
        return float(np.mean(10 * np.log10(regrets) <= 0.3))

    core_trials = _select(trials, method=[*SPLITTING, "ei"], operator=["gaussian", "subsampling"])
    blurred = _select(cells, operator="blurring")
    return {
        "networks": {
            "worst_mse_over_pinv": gain[_select(core, sigma=0.1).index].max(),
            "noisier2noise_worst_mse_over_pinv": gain[
                _select(cells, method="noisier2noise", sigma=0.5).index
            ].max(),
        },
        "sure": {
            "cells_within_tolerance": within[cells.sigma <= 0.2].mean(),
            "worst_bias": (miss / cells["sure.truth"])[cells.sigma <= 0.2].max(),
            "signal_error": cells["sure.signal_error"].mean(),
            "corrected_signal_error": cells["higher_order_sure.signal_error"].mean(),
        },
        "bootstrap": {
            "lowest_coverage_90": cells["bootstrap.coverage_90"].min(),
            "highest_coverage_90": cells["bootstrap.coverage_90"].max(),
        },
        "calibrated": {
            **{
                f"coverage_gap_{level}": (core[f"calibrated.coverage_{level}"] - level / 100)
                .abs()
                .mean()
                for level in (50, 80, 90, 95)
            },
            "lowest_coverage_90": core["calibrated.coverage_90"].min(),
            "lowest_coverage_90_on_grid": cells["calibrated.coverage_90"].min(),
            "width_over_split_conformal": (
                core["calibrated.width_90"] / core["split_conformal.width_90"]
            ).mean(),
            "blurring_width_over_split_conformal": (
                blurred["calibrated.width_90"] / blurred["split_conformal.width_90"]
            ).mean(),
            "ball_coverage_90": core["calibrated.ball_coverage_90"].mean(),
            "median_mse_error_db": decibels.median(),
            "picks_best_method": picks_well(core, ["operator", "sigma"]),
            "picks_best_method_in_one_trial": picks_well(
                core_trials, ["operator", "sigma", "trial"]
            ),
        },
    }


def claims(setting: common.Setting) -> common.Scores:
    config = (
        dataclasses.replace(study.Config.quick(), trials=2) if setting.quick else study.Config()
    )
    results = study.run(dataclasses.replace(config, seed=setting.seed), setting.workdir / "study")
    assert results is not None
    report.write_study(results, setting.workdir / "study")
    scores = by_trial(results.table)
    scores = scores[scores["training.failed"] == 0].assign(
        gain=lambda s: s["tweedie.truth"] / s["tweedie.y_mse"]
    )
    # The sign of a cell's mean bias is taken out, so that its trials give an interval for |bias|.
    bias = scores["sure.estimate"] / scores["sure.truth"] - 1
    scores["sure.bias"] = bias * np.sign(
        bias.groupby([scores[c] for c in study.Cell._fields[:4]]).transform("mean")
    )

    rows, outcome = [], targets(scores, config)
    for name, words, measure, cells, side, bound in _claims(scores, config):
        verdict, worst = judge([confidence(cell.dropna()) for cell in cells], side, bound)
        rows.append((words, f"{measure} {side} {bound}", *np.round(worst, 3), verdict))
        outcome[name] = {"measured": worst.value, "low": worst.low, "high": worst.high, verdict: 1}
    table = pd.DataFrame(rows, columns=["claim", "test", *Interval._fields, "verdict"])
    io.write_table(setting.workdir / "claims.csv", table)
    print(table.to_string(index=False))
    return outcome


if __name__ == "__main__":
    common.main({"claims": claims})
