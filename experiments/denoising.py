"""Denoising with no clean images: natural images, real microscopy and correlated noise.

    python -m experiments.denoising --data_dir=DIR --workdir=runs/denoising

Each default case trains for 5 minutes. Those that end in `_starting` do not train. `bsd68_long`
(10 minutes), `scaling`, `bm3d` and `n2v` run only if named; the last two need the `benchmark`
extra and `peers.n2v`'s environment. docs/results.md has the expected figures.
"""

import dataclasses
import functools
import resource
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments import common, scoring
from experiments.peers import n2v as noise2void
from ssluq import data, noise, operators, reconstruction

SIGMA = 25.0


def _noisy(key: int, images: Mapping[str, np.ndarray], model: noise.Noise) -> dict[str, np.ndarray]:
    """One fixed draw of noise on each image."""
    sample, keys = jax.jit(model.sample), jax.random.split(jax.random.key(key), len(images))
    return {
        name: np.asarray(sample(k, image))
        for k, (name, image) in zip(keys, images.items(), strict=True)
    }


class _Set(NamedTuple):
    """Images by name, and their references. `floors` are the references' own noise variances."""

    noisy: dict[str, np.ndarray]
    truths: list[np.ndarray]
    floors: list

    @property
    def against(self) -> tuple:
        return self.truths, self.floors, scoring.peak(self.truths[0])


def _simulated(seed: int, clean: Mapping[str, np.ndarray], model: noise.Noise) -> _Set:
    return _Set(_noisy(seed, clean, model), list(clean.values()), [0] * len(clean))


def _real(setting: common.Setting) -> dict[str, _Set]:
    """The 16 widefield captures as one set, and each of the others alone."""
    sets = {}
    for name in setting.images("captures/noisy"):
        noisy, truth, floor = scoring.capture(setting, name)
        sets[name] = _Set({name: noisy}, [truth], [floor])
    return sets | {"microscopy": _Set(*scoring.microscopy_pairs(setting))}


def _scores(
    setting: common.Setting, images: _Set, minutes: float, training: Mapping | None = None
) -> common.Scores:
    """The model adapts to `training`, or else to the images themselves. No noise is given."""
    scans, against = reconstruction.image_scans(images.noisy), images.against
    own = reconstruction.image_scans(training) if training and minutes else scans
    results = scoring.reconstruct_all(setting.model(own, minutes), scans)
    noisy, (truths, floors, peak) = list(images.noisy.values()), against
    true = scoring.psnrs([result.image for result in results], *against)
    gaps = 10 * np.log10([peak**2 / result.mse for result in results]) - true
    stderrs = np.array([10 / np.log(10) * result.mse_stderr / result.mse for result in results])
    # The filter is given the truth, to choose one width for the set or one for each image.
    filtered = scoring.gaussian_psnrs(noisy, *against)
    untrained = scoring.psnrs([scoring.untrained(scan)[0] for scan in scans], *against)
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
        "untrained": {"psnr": untrained.mean()},
        "noisy": {"psnr": scoring.psnrs(noisy, *against).mean()},
    }


def bsd68(setting: common.Setting, minutes: float = 5) -> common.Scores:
    """Adapted to noisy Train400 and tested on BSD68."""
    training = _noisy(setting.seed, setting.images("train400"), noise.Gaussian(SIGMA))
    images = _simulated(setting.seed + 1, setting.images("bsd68"), noise.Gaussian(SIGMA))
    return _scores(setting, images, minutes, training)


def microscopy(setting: common.Setting, minutes: float = 5) -> common.Scores:
    return _scores(setting, _Set(*scoring.microscopy_pairs(setting)), minutes)


def correlated(setting: common.Setting, minutes: float = 5) -> common.Scores:
    """The microscopy references with simulated noise, blurred by a Gaussian of 0.7 pixels."""
    model = noise.Correlated(noise.Gaussian(15.0), operators.gaussian_kernel(0.7))
    images = _simulated(setting.seed, setting.images("microscopy/reference"), model)
    return _scores(setting, images, minutes)


def captures_starting(setting: common.Setting) -> common.Scores:
    """`experiments.field_trial` adapts to these."""
    return {
        f"{name}_{method}": scores
        for name, images in list(_real(setting).items())[:-1]
        for method, scores in _scores(
            dataclasses.replace(setting, workdir=setting.workdir / name), images, 0
        ).items()
    }


def bm3d(setting: common.Setting) -> common.Scores:
    """The truth fits its variance transform, and chooses σ and the inverse for each image."""
    from experiments.peers import block_matching  # Optional.

    def best(noisy: np.ndarray, truth: np.ndarray, floor: Any) -> float:
        results = block_matching.stabilised(noisy, truth, (0.9, 1.0, 1.15, 1.35))
        return max(scoring.psnrs([x], [truth], [floor], scoring.peak(truth))[0] for x in results)

    return {
        name: {"psnr": np.mean(list(map(best, noisy.values(), truths, floors)))}
        for name, (noisy, truths, floors) in _real(setting).items()
    }


def n2v(setting: common.Setting) -> common.Scores:
    scores = {}
    for name, images in _real(setting).items():
        results = noise2void.denoised(list(images.noisy.values()), setting.quick)
        scores[name] = {"psnr": scoring.psnrs(results, *images.against).mean()}
    return scores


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

    seconds("warm_up", (4, 4), minutes=0)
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
    cases: dict = {case.__name__: case for case in (bsd68, microscopy, correlated)}
    cases |= {f"{name}_starting": functools.partial(cases[name], minutes=0) for name in cases}
    cases["captures_starting"] = captures_starting
    named: dict = {case.__name__: case for case in (scaling, bm3d, n2v)}
    common.main(cases | named | {"bsd68_long": functools.partial(bsd68, minutes=10)}, list(cases))
