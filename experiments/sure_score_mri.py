"""SURE-Score on brain slices: denoising, and posterior sampling at 5× with several coils.

    python -m experiments.sure_score_mri --data_dir=DIR --workdir=runs/sure_score_mri

Each network trains for at most 15 minutes. docs/sure_score.md has the expected figures.
"""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from experiments import common, priors, scoring
from ssluq import Observation, data, io, methods, metrics, networks, operators, score, uq
from ssluq.compiling import quick_jit
from ssluq.noise import Gaussian
from ssluq.report import embed, panels, picture
from ssluq.training import Model, Trainer

STEPS, CROP, SKEW = 1500, 40, 0.5
VALIDATION_SUBJECTS, COILS, ACCELERATION, CENTRAL_LINES, SCAN_SNR = 4, 8, 5, 8, 20
LEVELS, CHAINS = 39, 6


def _slices(setting: common.Setting) -> tuple[np.ndarray, np.ndarray]:
    """Complex training slices, and 100 validation slices of other subjects, of unit mean power."""
    volumes = io.read_array(setting.data_dir / "mri/brain_slices.npz").astype(np.float32)
    volumes = volumes[np.random.default_rng(setting.seed).permutation(len(volumes))]
    volumes /= np.sqrt(np.mean(volumes[VALIDATION_SUBJECTS:] ** 2))
    magnitudes = volumes.reshape(-1, *volumes.shape[2:])
    keys = jax.random.split(jax.random.key(setting.seed), len(magnitudes))
    images = np.asarray(jax.jit(jax.vmap(data.with_phase))(keys, magnitudes))
    validation, training = np.split(images, [VALIDATION_SUBJECTS * volumes.shape[1]])
    return training, validation[
        np.linspace(0, len(validation) - 1, setting.size(2, 100, 100)).astype(int)
    ]


@quick_jit
def _scan(key: jax.Array, x: jax.Array) -> Observation:
    """A fifth of the lines: the central ones, and others at random that favour the centre."""
    map_key, line_key, noise_key = jax.random.split(key, 3)
    offsets = jnp.abs(jnp.arange(x.shape[1]) - (x.shape[1] - 1) / 2)
    priority = jax.random.gumbel(line_key, offsets.shape) - jnp.log(offsets)
    priority = jnp.where(offsets < CENTRAL_LINES / 2, jnp.inf, priority)
    mask = priority >= jnp.sort(priority)[-(x.shape[1] // ACCELERATION)]
    operator = operators.mri(data.coil_maps(map_key, x.shape[:2], COILS), mask)
    return Observation.simulate(noise_key, x, operator, Gaussian(priors.sigma_at(SCAN_SNR)))


@quick_jit
def _linear(observation: Observation) -> tuple[jax.Array, jax.Array]:
    """Zero filling, and SENSE with the damping of a white prior of the slices' power."""
    A, y = observation.operator, observation.y
    return A.adjoint(y), A.solve(y, 2 * observation.noise_variance, steps=30).x


@quick_jit
def _mean(model: Model, key: jax.Array, scan: Observation) -> jax.Array:
    return model(key, scan)


@quick_jit
def _samples(model: Model, key: jax.Array, scan: Observation) -> uq.Samples:
    assert isinstance(model.method, methods.ScoreMatching)
    return uq.Samples(model.method.sample(model.net, key, scan, CHAINS))


@quick_jit
def _denoise(net: networks.Net, y: jax.Array, sigma: float) -> jax.Array:
    return y + sigma**2 * score.learned(net)(y, sigma)


def _errors(name: str, estimates: list, truths: np.ndarray) -> dict[str, float]:
    errors = [metrics.nrmse(*pair) for pair in zip(estimates, truths, strict=True)]
    return {f"{name}_nrmse": float(np.mean(errors)), f"{name}_nrmse_std": float(np.std(errors))}


def run(snr: int, setting: common.Setting) -> common.Scores:
    (clean, truths), sigma = _slices(setting), priors.sigma_at(snr)
    training = priors.with_noise((setting.seed, snr, 0), clean, sigma)
    # The centre of k-space is measured, so chains need only the levels of local detail.
    patches = training[:, :, 8:-2].reshape(len(clean), 30, 4, 20, 4, 2).swapaxes(2, 3)
    sampler = score.Langevin(score.levels(patches.reshape(-1, 32)), setting.size(3, LEVELS, 299))
    body = networks.UNet(*setting.size(((8,),), ((24, 32),), ((96, 128, 192), 3)))
    network = networks.ImageScoreNetwork(body, smooth_phase=True)

    def train(folder: Path, method: methods.Method, signals: np.ndarray, sigma: float) -> Model:
        trainer = Trainer(method, network, 5e-3, setting.size(2, 6, 32), orthogonalise=True)
        return priors.train(setting, folder, trainer, signals, sigma, STEPS, CROP)

    matching = methods.ScoreMatching(sampler, SKEW)
    shared = setting.workdir.parent / "supervised_{}_{}".format(*sampler.levels)
    models = {
        "naive": train(setting.workdir / "naive", matching, training, sigma),
        "sure_score": train(
            setting.workdir / "sure_score", methods.SureScore(sampler, SKEW), training, sigma
        ),
        "supervised": train(shared, matching, clean, 0.0),
    }
    # As in the paper, with the prior left as it was learned.
    models["sure_score_narrow"] = Model(matching, models["sure_score"].net)

    keys = jax.random.split(jax.random.key(setting.seed + 1), len(truths))
    scans = [_scan(*each) for each in zip(keys, truths, strict=True)]
    keys = jax.random.split(jax.random.key(setting.seed + 2), len(truths))
    zero_filled, linear = zip(*map(_linear, scans), strict=True)
    scores = {
        "zero_filled": _errors("reconstruction", list(zero_filled), truths),
        "linear": _errors("reconstruction", list(linear), truths),
    }
    noisy_truths = priors.with_noise((setting.seed, snr, 1), truths, sigma)
    # SURE-Score spends half its effort on the data's own level. This baseline spends all of it.
    at_one_level = methods.ScoreMatching(score.Langevin((sigma, sigma)))
    net = train(setting.workdir / "supervised_denoiser", at_one_level, clean, 0.0).net
    denoised = [_denoise(net, y, sigma) for y in noisy_truths]
    scores["supervised_denoiser"] = _errors("denoising", denoised, truths)
    sampled, middle = slice(len(truths) // 20, None, 10), len(truths) // 20
    shown, spreads = {"linear": linear[middle]}, {}
    for name, model in models.items():
        denoised = [_denoise(model.net, y, sigma) for y in noisy_truths]
        examples = list(zip(keys, scans, strict=True))
        means = [np.asarray(_mean(model, *each)) for each in tqdm(examples, name, unit="slice")]
        samples = [_samples(model, *each) for each in examples[sampled]]
        centres, margins = zip(
            *((s.mean, s.interval(scoring.LEVEL)[1] - s.mean) for s in samples), strict=True
        )
        scores[name] = (
            _errors("denoising", denoised, truths)
            | _errors("reconstruction", means, truths)
            | scoring.interval_scores(
                jax.device_get(centres), jax.device_get(margins), list(truths[sampled])
            )
            | {"posterior_spread": float(np.sqrt(np.mean([s.spread**2 for s in samples])))}
        )
        shown[name], spreads[name] = means[middle], samples[0].spread
    _draw(setting.workdir / "reconstructions.png", truths[middle], scans[middle], shown, spreads)
    return scores


def _draw(path: Path, truth: np.ndarray, scan: Observation, images: dict, spreads: dict) -> None:
    """The paper's figure: the images, the mask and the differences. Then the posterior spread."""
    figure, (top, middle, bottom) = panels(3, len(images) + 1, (2.1, 2.7))

    def size(image: np.ndarray) -> np.ndarray:
        return np.hypot(image[..., 0], image[..., 1])

    peak = np.quantile(size(truth), 0.995)
    picture(top[0], size(truth), "truth", vmin=0, vmax=peak)
    picture(middle[0], np.asarray(scan.operator.support)[..., 0, 0], f"mask, {ACCELERATION}×")
    for each in bottom:
        each.axis("off")
    for column, (name, image) in enumerate(images.items(), 1):
        title = f"{name}\nNRMSE {metrics.nrmse(image, truth):.3f}"
        picture(top[column], size(image), title, vmin=0, vmax=peak)
        picture(middle[column], size(image - truth), "difference, 3×", vmin=0, vmax=peak / 3)
        if name in spreads:
            picture(
                bottom[column], size(spreads[name]), "posterior spread, 3×", vmin=0, vmax=peak / 3
            )
    embed(figure, path)


if __name__ == "__main__":
    cases = {name: functools.partial(run, snr) for name, snr in priors.TRAINING_SNRS.items()}
    common.main(cases, scalable=True)
