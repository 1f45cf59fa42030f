"""SURE-Score on 16 × 64 CDL-C channels, estimated from 38 pilots.

    python -m experiments.sure_score_mimo --workdir=runs/sure_score_mimo

Each network trains for at most 15 minutes. BM3D needs its package: pip install ".[experiments]".
docs/sure_score.md has the expected figures.
"""

import dataclasses
import functools
import importlib.util
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from absl import logging
from tqdm.auto import tqdm

from experiments import common, priors
from ssluq import Batch, data, methods, networks, operators, score
from ssluq.compiling import quick_jit
from ssluq.noise import Gaussian
from ssluq.report import embed, panels, picture
from ssluq.training import Model, Trainer

PILOT_SNRS, LONG_SNRS = range(-10, 31, 5), (0, 10, 20, 30)
CHANNELS, TESTED, STEPS, LEVELS, BM3D_CHANNELS = 10_000, 40, 600, 74, 200


def _complex(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x, np.float32).view(np.complex64)[..., 0]


def _real(z: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(z[..., None], np.complex64).view(np.float32)


class Prior(NamedTuple):
    """A score network on C = LᴴHR, where L and R are the principal axes of its training data.

    A small network cannot learn in minutes how narrow the channels' spectrum is. Along these
    axes it is a variance for each entry, and white noise neither moves them nor is changed by them.
    """

    net: networks.Net
    left: np.ndarray
    right: np.ndarray


def _prior(
    setting: common.Setting, folder: Path, method: methods.Method, signals: np.ndarray, sigma: float
) -> Prior:
    h = _complex(signals)
    columns, rows = h.swapaxes(1, 2).reshape(-1, h.shape[1]), h.reshape(-1, h.shape[2])
    left, right = (np.linalg.eigh(a)[1] for a in (columns.T @ columns.conj(), rows.conj().T @ rows))
    body = networks.UNet(*setting.size(((8,),), ((12,),), ((64, 96), 3)))
    trainer = Trainer(
        method, networks.ScoreNetwork(body, per_entry=True), 6e-3, setting.size(2, 16, 64)
    )
    model = priors.train(setting, folder, trainer, _real(left.conj().T @ h @ right), sigma, STEPS)
    return Prior(model.net, left, right)


def _denoised(setting: common.Setting, name: str, ys: np.ndarray, sigma: float) -> np.ndarray:
    """The training set after one of the paper's three denoisers."""
    if name == "bm3d":
        import bm3d

        # BM3D is slow, so a default run denoises a part of the channels, stacked into tall images.
        some = ys[: setting.size(8, BM3D_CHANNELS, None)]
        stacks = some.reshape(-1, 8 * ys.shape[1], *ys.shape[2:])
        parts = [
            [bm3d.bm3d(stack[..., part], sigma) for part in (0, 1)] for stack in tqdm(stacks, name)
        ]
        return np.moveaxis(np.array(parts), 1, -1).reshape(some.shape)
    method = {"noise2score": methods.Noise2Score(), "noise2self": methods.Noise2Self(parts=4)}[name]
    network = networks.Denoiser(networks.UNet(setting.size((8,), (16, 24), (64, 96, 128))))
    trainer = Trainer(method, network, 5e-3, setting.size(2, 8, 64), orthogonalise=True)
    model = priors.train(setting, setting.workdir / name, trainer, ys, sigma, STEPS)
    batch = Batch.of(
        ys[: setting.size(None, CHANNELS // 4, None)],
        operators.identity(ys.shape[1:]),
        Gaussian(sigma),
    )
    return np.asarray(_apply(model, batch))


@quick_jit
def _apply(model: Model, batch: Batch) -> jax.Array:
    return batch.map(model, jax.random.key(0))


@functools.partial(quick_jit, static_argnums=0)
def _means(sampler: score.Langevin, net: networks.Net, batch: Batch) -> jax.Array:
    def estimate(key: jax.Array, observation: object) -> jax.Array:
        if sampler.temperature == 1:
            return sampler.mean(key, score.learned(net), observation)  # type: ignore[arg-type]
        return sampler.posterior(key, score.learned(net), observation, 1)[0]  # type: ignore[arg-type]

    return batch.map(estimate, jax.random.key(0))


class Test(NamedTuple):
    """Test channels, the pilots, and noise of unit variance in each real component."""

    channels: np.ndarray
    pilots: np.ndarray
    noise: np.ndarray

    def measured(self, snr: int) -> tuple[np.ndarray, float]:
        sigma = priors.sigma_at(snr, len(self.pilots))
        return self.channels @ self.pilots + sigma * self.noise, sigma

    def nmse_db(self, estimates: np.ndarray) -> float:
        errors, powers = (
            np.mean(np.abs(x) ** 2, (1, 2)) for x in (estimates - self.channels, self.channels)
        )
        return float(10 * np.log10(np.mean(errors / powers)))

    def sampled(self, prior: Prior, sampler: score.Langevin, snr: int) -> float:
        ys, sigma = self.measured(snr)
        operator = operators.pilots(prior.right.conj().T @ self.pilots, len(prior.left))
        batch = Batch.of(_real(prior.left.conj().T @ ys), operator, Gaussian(sigma))
        return self.nmse_db(
            prior.left @ _complex(_means(sampler, prior.net, batch)) @ prior.right.conj().T
        )

    def lmmse(self, signals: np.ndarray, sigma: float) -> dict[str, float]:
        """With the covariance of `signals`, less that of their noise."""
        rows = _complex(signals).reshape(len(signals), -1)
        values, vectors = np.linalg.eigh(rows.T @ rows.conj() / len(rows))
        # Noise alone spreads a sample's eigenvalues up to this edge (Marchenko and Pastur).
        edge = 2 * sigma**2 * (1 + np.sqrt(rows.shape[1] / len(rows))) ** 2
        kept = values > max(edge, 1e-6)
        root = vectors[:, kept] * np.sqrt(values[kept] - 2 * sigma**2)
        measured = (root.T.reshape(-1, *self.channels.shape[1:]) @ self.pilots).reshape(
            kept.sum(), -1
        )
        gram, scores = measured.conj() @ measured.T.astype(complex), {}
        for snr in PILOT_SNRS:
            ys, noise = self.measured(snr)
            weights = np.linalg.solve(
                gram + 2 * noise**2 * np.eye(len(gram)), measured.conj() @ ys.reshape(len(ys), -1).T
            )
            scores[f"nmse_db_at_{snr}"] = self.nmse_db(
                (root @ weights).T.reshape(self.channels.shape)
            )
        return scores


def run(snr: int, setting: common.Setting) -> common.Scores:
    channel_key, pilot_key = jax.random.split(jax.random.key(setting.seed))
    tested, sigma = setting.size(2, TESTED, 1000), priors.sigma_at(snr)
    keys = jax.random.split(channel_key, tested + setting.size(100, CHANNELS, CHANNELS))
    truths, clean = np.split(
        np.asarray(jax.lax.map(data.cdl_channel, keys, batch_size=20)), [tested]
    )
    pilots = np.asarray(data.qpsk(pilot_key))
    noise = priors.with_noise(
        (setting.seed, 99), np.zeros((tested, 16, pilots.shape[1], 2), np.float32), 1.0
    )
    test, ys = (
        Test(_complex(truths), pilots, _complex(noise)),
        priors.with_noise((setting.seed, snr), clean, sigma),
    )

    sampler = score.Langevin(score.levels(ys), setting.size(3, LEVELS, 149), momentum=0.8)
    matching, here = methods.ScoreMatching(sampler), setting.workdir
    arms = {"naive": _prior(setting, here / "naive", matching, ys, sigma)}
    for name in ("noise2score", "bm3d", "noise2self"):
        if name == "bm3d" and not importlib.util.find_spec("bm3d"):
            logging.warning("The bm3d package is not installed, so its arm is left out.")
            continue
        arms[f"{name}_naive"] = _prior(
            setting, here / f"{name}_naive", matching, _denoised(setting, name, ys, sigma), 0.0
        )
    for name, method in {
        "sure_score": methods.SureScore(sampler),
        "sure_score_through": methods.SureScore(sampler, through=True),
        "sure_score_unbiased": methods.SureScore(sampler, unbiased=True),
    }.items():
        arms[name] = _prior(setting, here / name, method, ys, sigma)
    shared = here.parent / "supervised_{}_{}".format(*sampler.levels)
    arms["supervised"] = _prior(setting, shared, matching, clean, 0.0)

    scores = {
        name: {f"nmse_db_at_{at}": test.sampled(prior, sampler, at) for at in PILOT_SNRS}
        for name, prior in tqdm(arms.items(), "estimating", unit="arm")
    }
    scores |= {"lmmse_noisy": test.lmmse(ys, sigma), "lmmse_clean": test.lmmse(clean, 0.0)}
    _draw_curves(here / "curves.png", scores)
    _draw_samples(
        here / "samples.png",
        truths,
        {name: arms[name] for name in ("naive", "sure_score", "supervised")},
        sampler,
    )

    # The predecessor's schedule costs 46 times as much, so both run on a few channels.
    few = Test(test.channels[: tested // 5 or 1], pilots, test.noise[: tested // 5 or 1])
    long = dataclasses.replace(
        sampler, steps=setting.size(5, 2311, 2311), repeats=3, momentum=0.0, temperature=0.01
    )
    for name, each, passes in (
        ("long", long, 3 * long.steps + 1),
        ("short", sampler, 2 * (sampler.steps + 1)),
    ):
        errors = {f"nmse_db_at_{at}": few.sampled(arms["sure_score"], each, at) for at in LONG_SNRS}
        scores[f"sure_score_{name}_schedule"] = errors | {"network_passes": passes}
    return scores


def _draw_curves(path: Path, scores: common.Scores) -> None:
    figure, ((axes,),) = panels(1, 1, (7.5, 4.5))
    for name, errors in scores.items():
        axes.plot(
            PILOT_SNRS, list(errors.values()), "--" if "lmmse" in name else "o-", label=name, ms=3
        )
    axes.set(xlabel="pilot SNR (dB)", ylabel="NMSE (dB)")
    figure.legend(loc="outside right center", frameon=False)
    embed(figure, path)


@functools.partial(quick_jit, static_argnums=(0, 1))
def _samples(sampler: score.Langevin, shape: tuple[int, ...], net: networks.Net) -> jax.Array:
    return sampler.prior(jax.random.key(0), score.learned(net), shape, 4)


def _draw_samples(
    path: Path, truths: np.ndarray, arms: dict[str, Prior], sampler: score.Langevin
) -> None:
    rows = {"true channels": _complex(truths)} | {
        name: left @ _complex(_samples(sampler, truths.shape[1:], net)) @ right.conj().T
        for name, (net, left, right) in arms.items()
    }
    figure, grid = panels(len(rows), 4, (2.8, 0.95))
    for row, (name, channels) in zip(grid, rows.items(), strict=True):
        for each, channel in zip(row, channels, strict=False):
            picture(each, np.abs(channel), f"{name}, |H|", cmap="viridis", vmin=0, vmax=2.5)
    embed(figure, path)


if __name__ == "__main__":
    cases = {name: functools.partial(run, snr) for name, snr in priors.TRAINING_SNRS.items()}
    common.main(cases, scalable=True)
