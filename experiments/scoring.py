"""Scores reconstructions against references. Nothing here feeds back into training."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import ndimage, special

from experiments import common
from ssluq import metrics, reconstruction
from ssluq.compiling import quick_jit
from ssluq.networks import Net, Starting
from ssluq.reconstruction import Result, Scan, TrainedModel
from ssluq.report import embed, panels, picture

LEVEL = 0.9
# The frames that the confocal references average. The third is taken to be free of noise.
_FRAMES = {"actin": 50, "fish": 50}
_initial, _applied = quick_jit(Net.init, static_argnums=1), quick_jit(Net.__call__)


def reconstruct_all(model: TrainedModel, scans: Sequence[Scan]) -> list[Result]:
    calibration = reconstruction.calibrate(model, scans)
    return [
        reconstruction.reconstruct(model, calibration, scan, frame, level=LEVEL)
        for scan in scans
        for frame in range(len(scan.ys))
    ]


def untrained(scan: Scan) -> np.ndarray:
    """A scan's frames through the starting network with random weights, in the input's units."""
    net = _initial(jax.random.key(0), Starting(pretrained=False), scan.observation(0))
    images = [_applied(net, scan.observation(frame)) for frame in range(len(scan.ys))]
    return (np.stack(images) * scan.units.scale + scan.units.offset)[:, *scan.finer(scan.interior)]


def capture(setting: common.Setting, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One of `captures`, its reference on the same scale, and that one's noise variance."""
    noisy, truth = (setting.images(f"captures/{part}")[name] for part in ("noisy", "reference"))
    if name not in _FRAMES:  # That reference has its own scale.
        truth = np.polyval(np.polyfit(truth.ravel(), noisy.ravel(), 1), truth)
    floor = ndimage.gaussian_filter((noisy - truth) ** 2, 4) / _FRAMES.get(name, np.inf)
    return noisy, truth, floor


def peak(truth: np.ndarray) -> float:
    """255, unless the image has more than 8 bits."""
    return 255 if np.nanmax(truth) < 400 else float(np.nanmax(truth))


def microscopy_pairs(
    setting: common.Setting,
) -> tuple[dict[str, np.ndarray], list[np.ndarray], list[float]]:
    """The captures, their references on the same scale, and each reference's noise variance."""
    noisy, truths, floors = setting.images("microscopy/noisy"), [], []
    for y, reference in zip(
        noisy.values(), setting.images("microscopy/reference").values(), strict=True
    ):
        # Each image was contrast-stretched on its own, and a reference averages 400 frames.
        truths.append(np.polyval(np.polyfit(reference.ravel(), y.ravel(), 1), reference))
        floors.append(np.var(y - truths[-1]) / 400)
    return noisy, truths, floors


def psnrs(images: Iterable, truths: Iterable, floors: Iterable, peak: float = 255) -> np.ndarray:
    """Over the pixels that have a truth, less the variance of the noise that it still holds."""
    mses = [
        metrics.mse(np.where(known := np.isfinite(truth), x - truth, 0) / peak, 0.0, known)
        - np.mean(floor) / peak**2
        for x, truth, floor in zip(images, truths, floors, strict=False)
    ]
    return np.asarray(metrics.psnr(np.array(mses)))


def gaussian_psnrs(noisy: Iterable, *against: Any) -> np.ndarray:
    """`psnrs` by width and image, for Gaussian filters of the finite pixels."""

    def filtered(y: np.ndarray, width: float) -> np.ndarray:
        both = np.stack([np.nan_to_num(y), np.isfinite(y)])
        sums, weights = ndimage.gaussian_filter(both, width, axes=(1, 2))
        return sums / np.maximum(weights, 1e-9)

    widths = np.geomspace(0.3, 5, 30)
    return np.array([psnrs([filtered(y, each) for y in noisy], *against) for each in widths])


def edges(truth: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The fifth of the counted pixels where the truth is steepest. The rest count as flat."""
    slope = ndimage.gaussian_gradient_magnitude(np.linalg.norm(truth, axis=-1), 1.0)[..., None]
    slope = np.broadcast_to(slope, truth.shape)
    return slope > np.quantile(slope[counted], 0.8)


def interval_scores(
    estimates: Sequence,
    margins: Sequence,
    truths: Sequence,
    floors: Sequence | None = None,
    counted: np.ndarray | bool = True,
) -> dict[str, float]:
    """Coverage over the counted pixels, over edges and over flat regions, and the mean width.

    A reference's own noise, of variance `floors`, is added to the margins that must cover it.
    """
    parts = []
    for estimate, margin, truth, floor in zip(
        estimates, margins, truths, floors or [0] * len(truths), strict=True
    ):
        estimate, margin, truth = np.atleast_3d(estimate, margin, truth)
        where = np.broadcast_to(counted, truth.shape)
        covered = (estimate - truth) ** 2 <= margin**2 + special.ndtri((1 + LEVEL) / 2) ** 2 * floor
        parts.append((covered[where], edges(truth, where)[where], 2 * margin[where]))
    covered, on_edge, width = map(np.concatenate, zip(*parts, strict=True))
    return {
        "coverage_90": covered.mean(),
        "coverage_90_edges": covered[on_edge].mean(),
        "coverage_90_flat": covered[~on_edge].mean(),
        "width_90": width.mean(),
    }


def coverage(
    results: Sequence[Result],
    truths: Sequence,
    floors: Sequence | None = None,
    counted: np.ndarray | bool = True,
) -> dict[str, float]:
    """The scores of the calibrated intervals, and of each image's MSE estimate and bound."""
    centres, margins = (
        [(r.upper + r.lower) / 2 for r in results],
        [(r.upper - r.lower) / 2 for r in results],
    )
    mses = np.array(
        [np.mean((r.image - truth) ** 2) for r, truth in zip(results, truths, strict=True)]
    )
    mses -= np.array([np.mean(floor) for floor in floors or [0]])
    return interval_scores(centres, margins, truths, floors, counted) | {
        "ball_coverage_90": np.mean(mses <= [result.mse_bound for result in results]),
        "mse_error_db": np.median(10 * np.log10([result.mse for result in results] / mses)),
    }


def draw(path: Path, truth: np.ndarray, measured: np.ndarray, result: Result) -> None:
    """The truth, the input and the result, with the true and the estimated error."""
    figure, (axes,) = panels(1, 5, (2.8, 2.8 * len(truth) / truth.shape[1]))
    images = {"reference": truth, "input": measured, "reconstruction": result.image}
    top = np.quantile(result.error, 0.999)
    for each, (title, image) in zip(axes, images.items(), strict=False):
        image = np.linalg.norm(image, axis=-1) if image.shape[-1] == 2 else image
        picture(each, image, title, vmin=0, vmax=np.quantile(np.linalg.norm(truth, axis=-1), 0.999))
    for each, title, image in zip(
        axes[3:],
        ("|true error|", "estimated error"),
        (abs(result.image - truth), result.error),
        strict=True,
    ):
        picture(each, image, title, cmap="magma", vmin=0, vmax=top)
    embed(figure, path)
