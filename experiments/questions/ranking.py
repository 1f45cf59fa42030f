"""Which reconstructor is best? `ssluq assess` against the truth, and what regions cost."""

import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments import common, mri_scan, scoring
from experiments.questions import candidates, subjects
from experiments.speed.commands import timed
from ssluq import assessment, operators

_DENOISERS = "bm3d", "non_local_means", "non_local_means_smoother", "median", "pytorch"
_WEIGHTS = "pics_light", "pics_medium", "pics_heavy"
_SIDE, _CLEAR_GAP, _REPEATS = 256, 0.2, 2


def _assessed(
    y: np.ndarray, names: Sequence[str], mse: Callable[[Callable], float], **options: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ranking and the differences, each with the truth beside it."""
    functions = {f"{candidates.__name__}:{name}": getattr(candidates, name) for name in names}
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "y.npy"), y)
        files = Path(folder, "y.npy"), Path(folder, "out")
        found = assessment.run(assessment.Config(*files, function=tuple(functions), **options))
    assert not found.failures, found.failures
    true = pd.Series({name: mse(function) for name, function in functions.items()})
    order = found.ranking.assign(true=found.ranking.candidate.map(true)).dropna(subset="true")
    pairs = found.differences
    gaps = 10 * np.log10(pairs.worse.map(true) / pairs.better.map(true))
    order = order.assign(name=order.candidate.str.split(":").str[1])
    return order.assign(error=10 * np.log10(order.true / order.mse)), pairs.assign(
        true=gaps
    ).dropna()


def _pairs(pairs: pd.DataFrame) -> dict[str, float]:
    clear = pairs.true[pairs.true.abs() >= _CLEAR_GAP]
    return {
        "clear_pairs": len(clear),
        "ranked_rightly": np.mean(clear > 0),
        "within_two_stderr": np.mean(abs(pairs.db_difference - pairs.true) <= 2 * pairs.db_stderr),
        "median_db_stderr": pairs.db_stderr.median(),
    }


def denoisers(setting: common.Setting) -> common.Scores:
    """Windows of BSD68 at σ = 25, each assessed alone."""
    random, images = np.random.default_rng(setting.seed), list(setting.images("bsd68").values())
    clean = np.stack(list(setting.images("train400").values()))[..., 0]
    candidates.train(clean, setting.size(5, 1000, 1000), setting.seed)
    tables = []
    for index in random.permutation(len(images))[: setting.size(1, 6, 6)]:
        x = images[index][:_SIDE, :_SIDE, 0]
        y = np.float32(random.normal(x, candidates.SIGMA))
        tables.append(_assessed(y, _DENOISERS, lambda f, x=x, y=y: np.mean((f(y) - x) ** 2)))  # type: ignore[misc]
    orders, pairs = map(pd.concat, zip(*tables, strict=True))
    scores = {
        name: {
            "psnr": np.mean(10 * np.log10(255**2 / rows.true)),
            "psnr_error": rows.error.mean(),
            "largest_psnr_error": rows.error.abs().max(),
        }
        for name, rows in orders.groupby("name")
    }
    # One call of each is for the truth.
    return scores | {
        "pairs": _pairs(pairs) | {"calls": candidates.calls["median"] / len(tables) - 1}
    }


def bart(setting: common.Setting) -> common.Scores:
    """`bart pics` at three weights, on the measured brain at 4× under three masks."""
    scores, tables = {}, []
    for seed in range(setting.seed, setting.seed + setting.size(1, 3, 3)):
        full, mask = mri_scan.undersampled(dataclasses.replace(setting, seed=seed))
        kspace = full * mask[..., None]
        maps = operators.espirit(kspace, mask)
        truth = mri_scan.combined(full, maps) @ [1, 1j]

        def mse(function: Callable, given: tuple = (kspace, maps), truth: Any = truth) -> float:
            return float(np.mean(np.abs(function(*given) - truth) ** 2) / 2)

        order, pairs = _assessed(kspace, _WEIGHTS, mse, operator="mri")
        tables.append(pairs)
        scores[f"mask_{seed}"] = {"picks_the_best": float(order.true.argmin() == 0)}
        for row in order.itertuples():
            scores[f"mask_{seed}"] |= {f"{row.name}_true_mse": row.true, f"{row.name}_mse": row.mse}
    return scores | {"pairs": _pairs(pd.concat(tables))}


def cost(setting: common.Setting) -> common.Scores:
    """The whole warm command at `--minutes=0`, with and without a thousand regions that touch."""
    full, mask = mri_scan.undersampled(setting)
    noisy = next(iter(scoring.microscopy_pairs(setting)[0].values()))[..., 0]
    scores = {}
    for operator, y in (("identity", noisy), ("mri", full * mask[..., None])):
        places = np.random.default_rng(setting.seed).uniform(0, y.shape[:2], (1000, 2))
        labels = 1 + np.argmin([subjects.distances(y.shape, place) for place in places], 0)
        with tempfile.TemporaryDirectory() as name:
            np.save(f"{name}/y.npy", y)
            np.save(f"{name}/labels.npy", labels)
            runs = [
                timed(
                    f"--input={name}/y.npy",
                    f"--output={name}/{repeat}_{len(flags)}",
                    f"--operator={operator}",
                    *flags,
                    cache=Path(name, "cache"),
                )
                for repeat, flags in itertools.product(
                    range(_REPEATS), ([], [f"--regions={name}/labels.npy"])
                )
            ]
        plain, measured = (min(each["seconds"] for each in runs[start::2]) for start in (2, 3))
        scores[operator] = {"seconds": plain, "added_share": measured / plain - 1}
        scores[operator]["peak_gb"] = max(each["peak_gb"] for each in runs[1::2])
    return scores
