"""One measured 8-coil brain scan at 4×, reconstructed from itself alone.

    python -m experiments.mri_scan --data_dir=DIR --workdir=runs/mri

Each case takes three masks, from `--seed` on. `brain_4x` adapts to each for 2 minutes, and
`starting` does not. `bart` needs Debian's package of that name, and runs only if named.
docs/results.md has the expected figures.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from experiments import common, scoring
from experiments.peers import bart as peer
from ssluq import io, metrics, operators, reconstruction

CENTRAL_LINES, RANDOM_LINES = 20, 25
MINUTES, _MASKS = 2, 3


def undersampled(setting: common.Setting) -> tuple[np.ndarray, np.ndarray]:
    """The full k-space (H, W, coils), and a mask (H, W) of central and random lines."""
    full = io.read_images(setting.data_dir / "mri/espirit_brain_full.cfl", kind="kspace").images[0]
    lines = np.abs(np.arange(full.shape[1]) - (full.shape[1] - 1) / 2) < CENTRAL_LINES / 2
    lines[
        np.random.default_rng(setting.seed).choice(
            np.flatnonzero(~lines), RANDOM_LINES, replace=False
        )
    ] = True
    return full, np.broadcast_to(lines, full.shape[:2])


def combined(kspace: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """The coil images weighted by their maps, as (H, W, 2)."""
    return np.asarray(operators.mri(maps).adjoint(operators.to_real(kspace)))


def _errors(image: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return {
        "nrmse": float(metrics.nrmse(*np.linalg.norm([image, truth], axis=-1))),
        "complex_nrmse": float(metrics.nrmse(image, truth)),
    }


def _on_each_mask(score: Callable[..., common.Scores], setting: common.Setting) -> common.Scores:
    """The reference is the full scan, combined by the maps that every method is given."""
    scores = {}
    for seed in range(setting.seed, setting.seed + (1 if setting.quick else _MASKS)):
        own = dataclasses.replace(setting, seed=seed, workdir=setting.workdir / str(seed))
        full, mask = undersampled(own)
        kspace = full * mask[..., None]
        maps = operators.espirit(kspace, mask)
        for method, each in score(own, kspace, maps, combined(full, maps)).items():
            scores[f"{method}_{seed}"] = each
    return scores


def _ours(
    minutes: float, setting: common.Setting, kspace: np.ndarray, maps: np.ndarray, truth: np.ndarray
) -> common.Scores:
    scan, zero_filled = reconstruction.mri_scan("brain", kspace), combined(kspace, maps)
    (result,) = scoring.reconstruct_all(setting.model([scan], minutes), [scan])
    scoring.draw(setting.workdir / "brain.png", truth, zero_filled, result)
    return {
        "ssluq": _errors(result.image, truth),
        "untrained": _errors(scoring.untrained(scan)[0], truth),
        "zero_filled": _errors(zero_filled, truth),
    }


def _bart(
    setting: common.Setting, kspace: np.ndarray, maps: np.ndarray, truth: np.ndarray
) -> common.Scores:
    """The truth chooses the weight, for each measure."""
    scores = {}
    for name, penalty in (("wavelets", "W"), ("total_variation", "T")):
        weights = np.geomspace(1e-3, 6.4e-2, 2 if setting.quick else 13)
        images = (peer.pics(kspace, maps, penalty, weight) for weight in weights)
        tuned = [_errors(np.asarray(operators.to_real(image)), truth) for image in images]
        scores[name] = {metric: min(each[metric] for each in tuned) for metric in tuned[0]}
    return scores


if __name__ == "__main__":
    scorers = {
        "starting": functools.partial(_ours, 0),
        "brain_4x": functools.partial(_ours, MINUTES),
        "bart": _bart,
    }
    cases = {name: functools.partial(_on_each_mask, each) for name, each in scorers.items()}  # type: ignore[arg-type]
    common.main(cases, ["starting", "brain_4x"])
