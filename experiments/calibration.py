"""Calibrated intervals on real images, with the raw bootstrap beside them.

    python -m experiments.calibration --data_dir=DIR --workdir=runs/calibration

Each case trains on the very measurements that it reconstructs, for 2 minutes (microscopy: 5).
docs/calibration.md has the expected figures.
"""

import math
from collections.abc import Sequence

import jax
import numpy as np

from experiments import common, mri_scan, scoring
from ssluq import Batch, io, noise, operators, reconstruction, uq
from ssluq.reconstruction import Scan, TrainedModel

SIGMA = 0.05
# With 19 samples the 90% interval is an exact order statistic.
BOOTSTRAP_SAMPLES = 19


@jax.jit
def _bootstrap(key: jax.Array, *arguments: object) -> tuple[jax.Array, ...]:
    result = uq.bootstrap(key, *arguments, samples=BOOTSTRAP_SAMPLES)  # type: ignore[arg-type]
    return (
        result.estimate,
        result.interval(scoring.LEVEL)[1] - result.estimate,
        result.mse_bound(scoring.LEVEL),
    )


def _compare(
    setting: common.Setting,
    model: TrainedModel,
    scans: Sequence[Scan],
    truths: Sequence,
    floors: Sequence | None = None,
    counted: np.ndarray | bool = True,
) -> common.Scores:
    """Scores the first frames, one for each of `truths`."""
    frames = [(scan, frame) for scan in scans for frame in range(len(scan.ys))][: len(truths)]
    calibration = reconstruction.calibrate(model, scans, setting.seed)
    results = [
        reconstruction.reconstruct(model, calibration, *frame, level=scoring.LEVEL)
        for frame in frames
    ]
    scan, observation = scans[0], scans[0].observation(0)
    start = (
        observation.operator.backprojection(0.0)(observation.y) * scan.units.scale
        + scan.units.offset
    )
    scoring.draw(setting.workdir / "example.png", truths[0], np.asarray(start), results[0])

    # The bootstrap costs twenty passes an image, so it is scored on an even sample of them.
    some = slice(None, None, math.ceil(len(truths) / np.clip(2**21 // truths[0].size, 1, 125)))
    sampled, sampled_floors = truths[some], floors and floors[some]
    estimates, margins, within = [], [], []
    for index, ((scan, frame), truth) in enumerate(zip(frames[some], sampled, strict=True)):
        estimator, (scale, offset) = model.blend(model.holdout.weights(scan, frame)), scan.units
        estimate, margin, bound = jax.device_get(
            _bootstrap(jax.random.key(index), estimator, scan.observation(frame), model.group)
        )
        estimates.append(estimate * scale + offset)
        margins.append(margin * scale)
        within.append(
            np.mean((estimates[-1] - truth) ** 2)
            - np.mean(sampled_floors[index] if sampled_floors else 0)
            <= bound * np.mean(scale**2)
        )
    return {
        "calibrated": scoring.coverage(results, truths, floors, counted)
        | {"vouched": float(calibration.vouched)},
        "bootstrap": scoring.interval_scores(estimates, margins, sampled, sampled_floors, counted)
        | {"ball_coverage_90": float(np.mean(within))},
    }


def mnist_sensing(setting: common.Setting) -> common.Scores:
    """256 Gaussian measurements of each of 5,000 digits, of which 500 are scored."""
    digits = io.read_images(setting.data_dir / "mnist.npz", kind="signals").images / 255
    operator_key, noise_key = jax.random.split(jax.random.key(setting.seed))
    operator = operators.gaussian(operator_key, 256, digits.shape[1:])
    ys = Batch.simulate(noise_key, digits, operator, noise.Gaussian(SIGMA)).stacked.y
    scans = reconstruction.operator_scans({"digits": ys}, operator, SIGMA)
    return _compare(
        setting, setting.model(scans, 2), scans, list(digits[: 20 if setting.quick else 500])
    )


def bsd68_inpainting(setting: common.Setting) -> common.Scores:
    """Each image loses its own random half of the pixels. The noise level is estimated."""
    upright = [
        image if len(image) < image.shape[1] else image.swapaxes(0, 1)
        for image in setting.images("bsd68").values()
    ]
    images, random = np.stack(upright) / 255, np.random.default_rng(setting.seed)
    mask = random.random(images.shape) < 0.5
    ys = mask * (images + SIGMA * random.normal(size=images.shape))
    scans = reconstruction.image_scans({"bsd68": ys}, mask=mask)
    return _compare(setting, setting.model(scans, 2), scans, list(images))


def microscopy(setting: common.Setting) -> common.Scores:
    noisy, truths, floors = scoring.microscopy_pairs(setting)
    scans = reconstruction.image_scans(noisy)
    return _compare(setting, setting.model(scans, 5), scans, truths, floors)


def mri(setting: common.Setting) -> common.Scores:
    """Real and imaginary parts, wherever a coil is sensitive, against the fully sampled scan."""
    full, mask = mri_scan.undersampled(setting)
    kspace = full * mask[..., None]
    scans = [reconstruction.mri_scan("brain", kspace)]
    maps = operators.espirit(kspace, mask)
    # The reference has noise of its own in the lines that the reconstruction never saw.
    covariance = operators.noise_covariance(full, np.ones_like(mask))
    floor = (
        np.einsum("yxc,cd,yxd->yx", maps.conj(), covariance, maps).real[..., None]
        / 2
        * (1 - mask.mean())
    )
    model = setting.model(scans, mri_scan.MINUTES)
    return _compare(
        setting,
        model,
        scans,
        [mri_scan.combined(full, maps)],
        [floor],
        np.expand_dims(maps.any(-1), -1),
    )


if __name__ == "__main__":
    common.main(
        {
            "mnist_sensing": mnist_sensing,
            "bsd68_inpainting": bsd68_inpainting,
            "microscopy": microscopy,
            "mri": mri,
        }
    )
