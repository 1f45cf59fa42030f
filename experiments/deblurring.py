"""Camera shake on photographs, and a microscope's blur under photon noise.

    python -m experiments.deblurring --data_dir=DIR --workdir=runs/deblurring

`shake` and `optics` adapt for 5 minutes, those that end in `_starting` do not, and those in
`_classical` tune a baseline on the truth. Each measurement is a window of a larger scene, and its
noise is estimated. docs/results.md has the expected figures.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import signal

from experiments import common, scoring
from experiments.peers import deconvolution
from ssluq import io, operators, reconstruction

SIGMA = 0.02
_WIDTHS, _PHOTONS = (1.5, 2.5), (30, 300)
_WEIGHTS, _PATIENCE = (0.0013, 0.0018, 0.0025, 0.0035, 0.005), 5


class _Trial(NamedTuple):
    """Images (H, W, 1). `peak` is for the PSNR."""

    y: np.ndarray
    kernel: np.ndarray
    truth: np.ndarray
    peak: float

    def psnr(self, image: np.ndarray) -> float:
        return float(scoring.psnrs([np.atleast_3d(image)], [self.truth], [0], self.peak)[0])


def _window(scene: np.ndarray, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of the blurred scene that needs nothing outside it, and the truth there."""
    down, across = np.array(kernel.shape) // 2
    blurred = signal.fftconvolve(scene, kernel[..., None], "valid")
    return blurred, scene[down:-down, across:-across]


def shake(setting: common.Setting) -> list[_Trial]:
    """BSD68 through Levin's eight kernels in turn, all padded to one size."""
    kernels = [io.read_array(f"{setting.data_dir}/levin09.npz:k{index}") for index in range(1, 9)]
    side, random, trials = max(map(len, kernels)), np.random.default_rng(setting.seed), []
    for image, kernel in zip(setting.images("bsd68").values(), itertools.cycle(kernels)):
        kernel = np.pad(kernel / kernel.sum(), (side - len(kernel)) // 2)
        upright = image if len(image) < image.shape[1] else image.swapaxes(0, 1)
        blurred, truth = _window(upright / 255, kernel)
        trials.append(_Trial(random.normal(blurred, SIGMA), kernel, truth, 1.0))
    return trials


def optics(setting: common.Setting) -> list[_Trial]:
    """The microscopy references through two Gaussian PSFs, at two peak counts of photons."""
    random, trials = np.random.default_rng(setting.seed), []
    conditions = itertools.cycle(itertools.product(_WIDTHS, _PHOTONS))
    images = setting.images("microscopy/reference").values()
    for image, (width, photons) in zip(images, conditions, strict=False):
        kernel = np.asarray(operators.gaussian_kernel(width))
        kernel = np.pad(kernel, (len(operators.gaussian_kernel(max(_WIDTHS))) - len(kernel)) // 2)
        blurred, truth = _window(image * (photons / image.max()), kernel)
        trials.append(_Trial(1.0 * random.poisson(blurred.clip(0)), kernel, truth, photons))
    return trials


def _ours(
    simulate: Callable[[common.Setting], list[_Trial]], minutes: float, setting: common.Setting
) -> common.Scores:
    trials = simulate(setting)[: 2 if setting.quick else None]
    scans = [
        reconstruction.image_scans({str(index): each.y}, kernel=each.kernel)[0]
        for index, each in enumerate(trials)
    ]
    model, truths = setting.model(scans, minutes), [each.truth for each in trials]
    # The images of one kernel, or of one kernel and exposure, are calibrated as one folder.
    folders = len({(each.kernel.tobytes(), each.peak) for each in trials})
    parts = [scoring.reconstruct_all(model, scans[first::folders]) for first in range(folders)]
    results = [parts[index % folders][index // folders] for index in range(len(scans))]
    scoring.draw(setting.workdir / "example.png", truths[0], trials[0].y, results[0])
    # The factor by which an image's intervals could shrink, and still cover as they claim.
    excess = 1 / np.array(
        [
            np.quantile(2 * abs(each.image - truth) / (each.upper - each.lower), scoring.LEVEL)
            for each, truth in zip(results, truths, strict=True)
        ]
    )
    covered = [
        scoring.coverage([r], [x])["coverage_90"] for r, x in zip(results, truths, strict=True)
    ]
    images = {
        "ssluq": [each.image for each in results],
        "untrained": [scoring.untrained(scan)[0] for scan in scans],
        "blurred": [each.y for each in trials],
    }
    return {
        name: {"psnr": float(np.mean(list(map(_Trial.psnr, trials, each))))}
        for name, each in images.items()
    } | {
        "calibrated": scoring.coverage(results, truths)
        | {"least_coverage_90": min(covered), "most_coverage_90": max(covered)}
        | {"median_width_over_needed": np.median(excess), "most_width_over_needed": excess.max()}
    }


def shake_classical(setting: common.Setting) -> common.Scores:
    """The truth chooses the weight for each image."""
    steps = 2 if setting.quick else 50
    psnrs = [
        max(
            each.psnr(deconvolution.total_variation(each.y[..., 0], each.kernel, weight, steps))
            for weight in _WEIGHTS
        )
        for each in shake(setting)
    ]
    return {"total_variation": {"psnr": np.mean(psnrs)}}


def optics_classical(setting: common.Setting) -> common.Scores:
    """The truth stops each image's iteration."""

    def best(trial: _Trial) -> float:
        psnrs: list[float] = []
        for image in deconvolution.richardson_lucy(trial.y[..., 0], trial.kernel):
            psnrs.append(trial.psnr(image))
            if len(psnrs) > np.argmax(psnrs) + _PATIENCE:
                break
        return max(psnrs)

    return {"richardson_lucy": {"psnr": np.mean(list(map(best, optics(setting))))}}


if __name__ == "__main__":
    cases: dict = {case.__name__: case for case in (shake_classical, optics_classical)}
    for each in shake, optics:
        cases[f"{each.__name__}_starting"] = functools.partial(_ours, each, 0)
        cases[each.__name__] = functools.partial(_ours, each, 5)
    common.main(cases)
