"""Block compressive sensing, trained from two measurements of each image of Train400.

    python -m experiments.compressive_sensing --data_dir=DIR --workdir=runs/sensing

Each of the six networks trains for at most 25 minutes. docs/paired.md has the expected figures.
"""

import functools
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from experiments import common, scoring
from ssluq import (
    Batch,
    InputError,
    Observation,
    diversity,
    io,
    methods,
    metrics,
    networks,
    operators,
    uq,
)
from ssluq.compiling import quick_jit
from ssluq.groups import Flips, Rotations
from ssluq.methods import through
from ssluq.noise import Gaussian
from ssluq.operators import Blocks
from ssluq.report import embed, panels, picture
from ssluq.training import Model, Task, Trainer, held_out

SIDE, WINDOW, MINUTES = 33, 4, 25
# By the number of measurements a block: with fewer, there is less to learn.
STEPS = {10: 1000, 43: 2000, 109: 3000}
NOISELESS, TURNS = Gaussian(0.0), Flips() * Rotations()
# Networks work on (x − MEAN) · GAIN.
MEAN, GAIN = 0.45, 4.0
PUBLISHED = pd.DataFrame(
    {
        "paper: ISTA-Net+": [17.34, 21.31, 26.64, 19.14, 22.17, 25.33],
        "paper: supervised": [17.88, 22.61, 26.74, 19.74, 22.94, 25.57],
        "paper: paired": [17.84, 22.20, 26.33, 19.67, 22.78, 25.40],
    },
    pd.MultiIndex.from_product([["set11_psnr", "bsd68_psnr"], ["ratio_1", "ratio_4", "ratio_10"]]),
).T


class Pairs:
    """Each image measured twice: on the plain grid, and on one with a shift that it keeps."""

    def __init__(self, random: np.random.Generator, images: np.ndarray, operator: Blocks) -> None:
        self.shifts = random.integers(1, SIDE, (len(images), 2), np.int32)
        plain = operator.resized(images.shape[1:])
        shifted = jax.vmap(lambda x, shift: operator.resized(x.shape, shift)(x))
        stack = jax.numpy.asarray(images)
        self.ys = jax.device_get((jax.vmap(plain)(stack), shifted(stack, self.shifts)))
        self.window = operator.resized((WINDOW * SIDE,) * 2)

    def draw(
        self, random: np.random.Generator, index: int
    ) -> tuple[Observation, Observation, tuple]:
        """A window of either grid, the other's blocks inside it, and its place in the image."""
        own, shift = random.integers(2), self.shifts[index]
        top, left = corner = random.integers(np.array(self.ys[own].shape[1:3]) - WINDOW + 1)
        y = self.ys[own][index, top:, left:][:WINDOW, :WINDOW]
        inside = self.ys[1 - own][index, top + own :, left + own :][: WINDOW - 1, : WINDOW - 1]
        other = self.window.resized(self.window.shape, SIDE - shift if own else shift)
        place = tuple(slice(at, at + WINDOW * SIDE) for at in SIDE * corner + own * shift)
        return Observation(y, self.window, NOISELESS), Observation(inside, other, NOISELESS), place

    def batches(self, random: np.random.Generator, indices: list[int]) -> tuple[Batch, Batch]:
        firsts, seconds, _ = zip(*(self.draw(random, index) for index in indices), strict=True)
        return Batch.stack(firsts), Batch.stack(seconds)


class TurnedSupervised(methods.Supervised):
    """The baseline, with the same symmetries as the paired method."""

    def loss(
        self, net: networks.Net, key: jax.Array, observation: Observation, clean: jax.Array
    ) -> jax.Array:  # type: ignore[override]
        return metrics.mse(through(TURNS, net, key, observation), clean)


def _train(
    setting: common.Setting, name: str, pairs: Pairs, clean: np.ndarray | None, held: int
) -> Model:
    """The first `held` images validate. Only the supervised baseline is given `clean`."""

    def draw(random: np.random.Generator, low: int = held, high: int = len(pairs.shifts)) -> tuple:
        indices = random.integers(low, high, trainer.batch_size).tolist()
        if clean is None:
            return pairs.batches(random, indices)
        firsts, _, places = zip(*(pairs.draw(random, index) for index in indices), strict=True)
        return Batch.stack(firsts), np.stack(
            [clean[i][p] for i, p in zip(indices, places, strict=True)]
        )

    # The network agrees with y exactly, so the self loss is zero.
    method = methods.Paired(group=TURNS, both=False) if clean is None else TurnedSupervised()
    network = networks.Cascade(*setting.size((8, 1), (32, 8), (96, 20)))
    # A window holds 20 to 200 times fewer targets for pairs than for the baseline.
    batch_size = setting.size(1, 2, 16) * (3 if clean is None else 1)
    trainer = Trainer(method, network, 4e-3, batch_size, orthogonalise=True)
    fixed = np.random.default_rng(setting.seed)
    validate = held_out(method, [draw(fixed, 0, held) for _ in range(max(held // batch_size, 1))])
    return setting.train(
        setting.workdir / name,
        trainer,
        Task(draw, validate),
        STEPS[len(pairs.window.phi)],
        MINUTES,
    )


_estimate = quick_jit(lambda model, observation: model(jax.random.key(0), observation))
_error_bars = quick_jit(uq.Calibration.error_bars)


def _test(model: Model, operator: Blocks, image: np.ndarray) -> tuple[Observation, jax.Array]:
    """The published protocol: pad with zeros to whole blocks, and measure each block."""
    padded = np.pad(image, [(0, -size % SIDE) for size in image.shape])
    operator = operator.resized(padded.shape)
    observation = Observation(operator((padded - MEAN) * GAIN), operator, NOISELESS)
    return observation, _estimate(model, observation)


def run(percent: int, setting: common.Setting) -> common.Scores:
    def grey(folder: str) -> list[np.ndarray]:
        return [image.mean(-1) / 255 for image in setting.images(folder).values()]

    clean = (np.stack(grey("train400")) - MEAN) * GAIN
    phi = io.read_array(setting.data_dir / f"cs_phi/phi_0_{percent:02}_1089.mat")
    operator, random = (
        operators.block_sensing(phi, clean.shape[1:]),
        np.random.default_rng(setting.seed),
    )
    pairs, held, key = Pairs(random, clean, operator), max(len(clean) // 20, 2), jax.random.key(0)
    share = _diversity(operator, pairs.shifts)
    if share < diversity.FULL and not setting.quick:
        raise InputError(f"the shifted grids measure only {share:.0%} of a block's directions")
    models = {
        "paired": _train(setting, "paired", pairs, None, held),
        "supervised": _train(setting, "supervised", pairs, clean, held),
    }

    firsts, seconds = pairs.batches(random, 2 * list(range(held)))
    calibration = quick_jit(functools.partial(uq.calibrate, seconds=seconds))(
        key, models["paired"], firsts
    )
    scores: common.Scores = {name: {} for name in models}
    scores["calibrated"] = {"vouched": float(calibration.vouched)}
    scores["paired"]["diversity"] = share
    for folder in ("set11", "bsd68"):
        truths, shown = grey(folder)[: setting.size(1, None, None)], {}
        for name, model in models.items():
            estimates, margins = [], []
            for truth in truths:
                observation, estimate = _test(model, operator, truth)
                crop = slice(len(truth)), slice(truth.shape[1])
                estimates.append(np.asarray(estimate)[crop] / GAIN + MEAN)
                if name == "paired":
                    upper = _error_bars(calibration, observation, estimate).interval(scoring.LEVEL)[
                        1
                    ]
                    margins.append(np.asarray(upper - estimate)[crop] / GAIN)
            psnrs = scoring.psnrs(estimates, truths, [0] * len(truths), peak=1)
            scores[name] |= {f"{folder}_psnr": np.mean(psnrs), f"{folder}_psnr_std": np.std(psnrs)}
            shown[f"{name}, {psnrs[0]:.2f} dB"] = estimates[0]
            if margins:
                covered = scoring.interval_scores(estimates, margins, truths)
                scores["calibrated"] |= {f"{folder}_{metric}": v for metric, v in covered.items()}
                margin = margins[0]
        _draw(setting.workdir / f"{folder}.png", {"truth": truths[0]} | shown, margin)
    return scores


class _OnOneBlock(operators.Operator):
    """What a shifted grid measures of the middle one of nine plain blocks."""

    shifted: Blocks

    def measure(self, x: jax.Array) -> jax.Array:
        return self.shifted(jax.numpy.pad(x, SIDE))


def _diversity(operator: Blocks, shifts: np.ndarray) -> float:
    """The share of a plain block's directions that the training set's shifted grids measure."""
    grids = [operator.resized((3 * SIDE,) * 2, shift) for shift in shifts]
    blank = jax.numpy.zeros(grids[0].output_shape)
    family = [
        Observation(blank, _OnOneBlock(grid, shape=(SIDE, SIDE)), NOISELESS) for grid in grids
    ]
    return float(quick_jit(diversity.measured_share)(jax.random.key(0), Batch.stack(family)))


def _draw(path: Path, images: dict[str, np.ndarray], margin: np.ndarray) -> None:
    figure, (axes,) = panels(1, len(images) + 1, (3.0, 3.0 * len(margin) / margin.shape[1]))
    for each, (title, image) in zip(axes, images.items(), strict=False):
        picture(each, image, title, vmin=0, vmax=1)
    figure.colorbar(
        picture(axes[-1], margin, "paired: 90% margin", cmap="magma", vmin=0), shrink=0.8
    )
    embed(figure, path)


def _beside_the_paper(_: Path, table: pd.DataFrame) -> None:
    ours = table.pivot(index="method", columns=["metric", "case"], values="value")
    ours = ours.reindex(index=["supervised", "paired"], columns=PUBLISHED.columns)
    print(f"\n{pd.concat([PUBLISHED, ours]).to_string(float_format='{:.2f}'.format)}")
    print(
        "The paper's networks train on 100,000 images on a GPU; these on 380, on a CPU by default."
    )


if __name__ == "__main__":
    cases = {f"ratio_{percent}": functools.partial(run, percent) for percent in (1, 4, 10)}
    common.main(cases, scalable=True, report=_beside_the_paper)
