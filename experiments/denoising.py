"""Denoising with no clean images: natural images, real microscopy and correlated noise.

    python -m experiments.denoising --data_dir=DIR --workdir=runs/denoising

Each default case trains for 5 minutes. `bsd68_long` (10 minutes) and `scaling` run only if named.
docs/results.md has the expected figures.
"""

import resource
import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from experiments import common, scoring
from ssluq import data, noise, operators, reconstruction

SIGMA = 25.0


def _noisy(key: int, images: Mapping[str, np.ndarray], model: noise.Noise) -> dict[str, np.ndarray]:
    """One fixed draw of noise on each image."""
    sample, keys = jax.jit(model.sample), jax.random.split(jax.random.key(key), len(images))
    return {
        name: np.asarray(sample(k, image))
        for k, (name, image) in zip(keys, images.items(), strict=True)
    }


def _scores(
    setting: common.Setting, results: list, noisy: list, truths: list, floors: list | None = None
) -> common.Scores:
    """PSNR against 255, with `floors`, the reference's own noise variances, taken off each MSE."""
    against = truths, floors or [0] * len(truths)
    true = scoring.psnrs([result.image for result in results], *against)
    gaps = 10 * np.log10([255**2 / result.mse for result in results]) - true
    stderrs = np.array([10 / np.log(10) * result.mse_stderr / result.mse for result in results])
    # The filter is given the truth, to choose one width for the set or one for each image.
    filtered = scoring.gaussian_psnrs(noisy, *against)
    scoring.draw(setting.workdir / "example.png", truths[0], noisy[0], results[0])
    return {
        "ssluq": {
            "psnr": true.mean(),
            "psnr_std": true.std(),
            "psnr_estimate_error": np.median(np.abs(gaps)),
            "psnr_estimate_bias": np.median(gaps),
            "within_two_stderr": np.mean(np.abs(gaps) <= 2 * stderrs),
        },
        "calibrated": scoring.coverage(results, truths, floors),
        "gaussian_filter": {
            "psnr": np.mean(filtered, axis=1).max(),
            "psnr_tuned_per_image": np.max(filtered, axis=0).mean(),
        },
        "noisy": {"psnr": scoring.psnrs(noisy, *against).mean()},
    }


def bsd68(setting: common.Setting, minutes: float = 5) -> common.Scores:
    """Trained on noisy Train400 and tested on BSD68. The noise level is estimated, not given."""
    clean = setting.images("bsd68")
    training = _noisy(setting.seed, setting.images("train400"), noise.Gaussian(SIGMA))
    noisy = _noisy(setting.seed + 1, clean, noise.Gaussian(SIGMA))
    model = setting.model(reconstruction.image_scans(training), minutes)
    results = scoring.reconstruct_all(model, reconstruction.image_scans(noisy))
    return _scores(setting, results, list(noisy.values()), list(clean.values()))


def microscopy(setting: common.Setting) -> common.Scores:
    """Real captures, reconstructed by the networks that train on them."""
    noisy, truths, floors = scoring.microscopy_pairs(setting)
    scans = reconstruction.image_scans(noisy)
    results = scoring.reconstruct_all(setting.model(scans, 5), scans)
    return _scores(setting, results, list(noisy.values()), truths, floors)


def correlated(setting: common.Setting) -> common.Scores:
    """The microscopy references with simulated noise, blurred by a Gaussian of 0.7 pixels."""
    clean = setting.images("microscopy/reference")
    noisy = _noisy(
        setting.seed, clean, noise.Correlated(noise.Gaussian(15.0), operators.gaussian_kernel(0.7))
    )
    scans = reconstruction.image_scans(noisy)
    results = scoring.reconstruct_all(setting.model(scans, 5), scans)
    return _scores(setting, results, list(noisy.values()), list(clean.values()))


def scaling(setting: common.Setting) -> common.Scores:
    """The whole command on a large image and a long stack, against a quarter of their pixels."""
    tile = data.noisy_cells(setting.seed, 64 if setting.quick else 512)
    random, scores = np.random.default_rng(setting.seed), {}

    def seconds(name: str, repeats: tuple[int, ...], **options: Any) -> float:
        path, images = setting.workdir / f"{name}.npy", np.tile(tile, repeats)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, images + 10 * random.standard_normal(images.shape, np.float32))
        del images
        start = time.process_time()
        reconstruction.run(reconstruction.Config(path, setting.workdir / name, **options))
        return time.process_time() - start

    seconds("warm_up", (4, 4), minutes=0.05)
    model = setting.workdir / "warm_up/model"
    for name, small, large in (("image", (4, 4), (8, 8)), ("stack", (50, 1, 1), (200, 1, 1))):
        seconds(f"{name}_cold", small[-2:], model=model)
        base, scaled = (seconds(f"{name}_{size[0]}", size, model=model) for size in (small, large))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        scores[name] = {
            "cpu_seconds": scaled,
            "time_ratio_at_4x_pixels": scaled / base,
            "peak_gb": peak,
        }
    return scores


if __name__ == "__main__":
    cases = {"bsd68": bsd68, "microscopy": microscopy, "correlated": correlated}
    common.main(
        cases | {"bsd68_long": lambda setting: bsd68(setting, 10), "scaling": scaling}, list(cases)
    )
