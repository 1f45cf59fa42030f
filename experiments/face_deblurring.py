"""Motion deblurring of faces, trained from two blurred copies of each. No test kernel is known.

    python -m experiments.face_deblurring --data_dir=DIR --workdir=runs/faces

Each network trains for at most 25 minutes. docs/paired.md has the expected figures.
"""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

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
from ssluq.noise import Gaussian
from ssluq.report import embed, panels, picture
from ssluq.training import Model, Task, Trainer, held_out

STEPS, MINUTES, TEST_PEOPLE, HELD_PEOPLE = 7000, 25, 5, 2
# Networks work on (x − MEAN) · GAIN.
MEAN, GAIN = 0.45, 4.0
NOISE, SHAKE = Gaussian(GAIN * 2 / 255), operators.CameraShake()


@quick_jit
def _blur(key: jax.Array, faces: jax.Array, kernels: jax.Array) -> Batch:
    def one(key: jax.Array, x: jax.Array, kernel: jax.Array) -> Observation:
        return Observation.simulate(key, x, SHAKE.operator(kernel, x.shape), NOISE)

    return Batch(jax.vmap(one)(jax.random.split(key, len(faces)), faces, kernels))


def _shaken(key: jax.Array, faces: np.ndarray) -> Batch:
    kernel_key, noise_key = jax.random.split(key)
    kernels = jax.vmap(SHAKE.draw)(jax.random.split(kernel_key, len(faces)))
    return jax.device_get(_blur(noise_key, faces, kernels))


def _kernels(batch: Batch) -> np.ndarray:
    return np.asarray(batch.stacked.operator.kernel)  # type: ignore[attr-defined]


def _without_kernels(batch: Batch) -> Batch:
    return jax.device_get(
        Batch.of(batch.stacked.y, operators.identity(batch.stacked.y.shape[1:]), NOISE)
    )


@quick_jit
def _with_fitted_kernels(unknown: Batch) -> Batch:
    """The pairs, with the kernels that their two images imply."""
    ys = unknown.stacked.y
    pairs = ys.reshape(2, -1, *ys.shape[1:]).swapaxes(0, 1)
    kernels = jax.lax.map(lambda pair: operators.kernels_of_pair(pair, NOISE.sigma), pairs)
    observe = jax.vmap(lambda y, kernel: Observation(y, SHAKE.operator(kernel, y.shape), NOISE))
    return Batch(observe(ys, jnp.concatenate(kernels.swapaxes(0, 1))))


def _mirrored(examples: object, flags: np.ndarray) -> object:
    """Faces are about symmetric, so a mirror image with its mirrored kernel is as good a one."""
    return jax.tree.map(
        lambda leaf: (
            np.where(flags[:, None, None], leaf[..., ::-1], leaf) if leaf.ndim == 3 else leaf
        ),
        examples,
    )


@dataclasses.dataclass(frozen=True)
class FreshlyBlurred(methods.Supervised):
    """The baseline. It blurs each clean face anew at every step, and scores the absolute error."""

    def loss(
        self, net: networks.Net, key: jax.Array, observation: Observation, clean: jax.Array
    ) -> jax.Array:  # type: ignore[override]
        kernel_key, noise_key = jax.random.split(key)
        operator = SHAKE.operator(SHAKE.draw(kernel_key), clean.shape)
        return jnp.mean(
            jnp.abs(net(Observation.simulate(noise_key, clean, operator, NOISE)) - clean)
        )


def _train(
    setting: common.Setting,
    name: str,
    method: methods.Method,
    both: Batch,
    clean: np.ndarray | None = None,
) -> Model:
    """`both` holds the first copies, then the second. Only the baseline is given `clean`."""
    count, held = len(both) // 2, 10 * HELD_PEOPLE

    def draw(random: np.random.Generator, low: int = held, high: int = count) -> tuple:
        chosen = random.integers(low, high, trainer.batch_size)
        own, flags = random.integers(2, size=(2, len(chosen)))
        target = both.take(chosen + count * (1 - own)) if clean is None else clean[chosen]
        return _mirrored((both.take(chosen + count * own), target), flags)  # type: ignore[return-value]

    network = networks.BlindDeblurrer(
        *setting.size(((8, 8),), ((32, 48, 64),), ((96, 128, 192, 256), 3, 2))
    )
    trainer = Trainer(method, network, 4e-3, setting.size(2, 4, 32), orthogonalise=True)
    fixed = np.random.default_rng(setting.seed)
    validate = held_out(method, [draw(fixed, 0, held) for _ in range(setting.size(1, 16, 16))])
    return setting.train(setting.workdir / name, trainer, Task(draw, validate), STEPS, MINUTES)


@quick_jit
def _deblur(net: networks.Net, ys: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.lax.map(net.estimate, ys)


@quick_jit
def _quality(estimates: jax.Array, truths: jax.Array) -> tuple[jax.Array, jax.Array]:
    estimates, truths = estimates / GAIN + MEAN, truths / GAIN + MEAN
    return metrics.psnr(jax.vmap(metrics.mse)(estimates, truths)), jax.vmap(metrics.ssim)(
        estimates, truths
    )


@quick_jit
def _margins(net: networks.Net, firsts: Batch, seconds: Batch, estimates: jax.Array) -> tuple:
    """90% margins for the test estimates, from held-out pairs; and the share vouched for."""
    calibration = uq.calibrate(
        jax.random.key(0), lambda _, each: net(each), firsts, seconds=seconds
    )
    # A test kernel is unknown, so a typical one stands in for it.
    bars = jax.lax.map(
        lambda x: calibration.error_bars(firsts[0], x).interval(scoring.LEVEL)[1] - x, estimates
    )
    return bars, calibration.vouched


def faces(setting: common.Setting) -> common.Scores:
    stored = io.read_array(setting.data_dir / "faces.npz").astype(np.float32)
    people = (np.random.default_rng(setting.seed).permutation(stored) / 255 - MEAN) * GAIN
    test, clean = (x.reshape(-1, *x.shape[2:]) for x in np.split(people, [TEST_PEOPLE]))
    keys = jax.random.split(jax.random.key(setting.seed), 4)
    both = _shaken(keys[0], np.concatenate([clean, clean]))
    share = float(
        quick_jit(diversity.measured_share)(keys[1], both.take(slice(setting.size(4, 32, 32))))
    )
    if share < diversity.FULL and not setting.quick:
        raise InputError(f"the kernels measure only {share:.0%} of a face's directions")

    settings = {"self_weight": 1.0, "absolute": True, "both": False, "family": SHAKE}
    paired, blind = methods.Paired(**settings), methods.BlindPaired(**settings)  # type: ignore[arg-type]
    unknown = _without_kernels(both)
    fitted = jax.device_get(_with_fitted_kernels(unknown))
    models = {
        "supervised": _train(setting, "supervised", FreshlyBlurred(), both, clean),
        "paired": _train(setting, "paired", paired, both),
        "paired_no_proxy": _train(
            setting, "paired_no_proxy", dataclasses.replace(paired, family=None), both
        ),
        "paired_blind": _train(
            setting, "paired_blind", dataclasses.replace(blind, fitted=True, anchor=0.0), fitted
        ),
        # As in the paper, but the self loss would oversharpen through the network's smooth kernels.
        "paired_blind_network": _train(
            setting, "paired_blind_network", dataclasses.replace(blind, self_weight=0.0), unknown
        ),
    }

    truths = np.tile(test[: setting.size(4, None, None)], (8, 1, 1))
    tests = {
        "": _shaken(keys[2], truths),
        "_measured_kernels": _blur(
            keys[3], truths, _measured_kernels(setting).repeat(len(truths) // 8, 0)
        ),
    }
    scores: common.Scores = {name: {} for name in ("blurred", *models)}
    scores["paired"]["diversity"] = share
    held = np.arange(10 * HELD_PEOPLE)
    firsts, seconds = np.append(held, held + len(clean)), np.append(held + len(clean), held)
    for suffix, batch in tests.items():
        outputs = {name: _deblur(model.net, batch.stacked.y) for name, model in models.items()}
        images = {"blurred": batch.stacked.y} | {name: x for name, (x, _) in outputs.items()}
        for name, estimates in images.items():
            psnr, ssim = _quality(estimates, truths)
            scores[name] |= {
                f"psnr{suffix}": psnr.mean(),
                f"psnr{suffix}_std": psnr.std(),
                f"ssim{suffix}": ssim.mean(),
            }
        for name, known in (("paired", both), ("paired_blind", fitted)):
            margins, vouched = _margins(
                models[name].net, known.take(firsts), known.take(seconds), images[name]
            )
            scaled = jax.device_get([x / GAIN for x in (images[name], margins, truths)])
            covered = scoring.interval_scores(*scaled)
            scores[name] |= {f"{metric}{suffix}": value for metric, value in covered.items()} | {
                "vouched": vouched
            }
        kernels = {
            "true kernel": _kernels(batch),
            "estimated kernel": outputs["paired_blind"][1],
        }
        _draw(setting.workdir / f"faces{suffix}.png", {"truth": truths} | images, kernels)
    pair = {"first copy": both.stacked.y[: len(clean)], "second copy": both.stacked.y[len(clean) :]}
    kernels = {
        f"{name} kernel {copy + 1}": _kernels(batch)[copy * len(clean) :]
        for copy in (0, 1)
        for name, batch in (("true", both), ("fitted", fitted))
    }
    _draw(setting.workdir / "training_pairs.png", pair, kernels)
    return scores


def _measured_kernels(setting: common.Setting) -> np.ndarray:
    """Levin's eight kernels, each moved by whole pixels to put its centre of mass in the middle."""
    kernels = []
    for index in range(1, 9):
        kernel = io.read_array(setting.data_dir / "levin09.npz", f"k{index}")
        kernel = np.pad(kernel / kernel.sum(), SHAKE.size)
        top, left = (
            np.sum(np.indices(kernel.shape) * kernel, (1, 2)).round().astype(int) - SHAKE.size // 2
        )
        kernels.append(kernel[top : top + SHAKE.size, left : left + SHAKE.size])
    return np.stack(kernels) / np.sum(kernels, (1, 2), keepdims=True)


def _draw(path: Path, images: dict, kernels: dict) -> None:
    figure, grid = panels(4, len(images) + len(kernels), (1.6, 1.95))
    count = len(next(iter(images.values())))
    for number, row in enumerate(grid):
        index = number * (count // 4 + count // 32) % count
        for each, (name, stack) in zip(row, (images | kernels).items(), strict=True):
            limits = {} if name in kernels else {"vmin": -MEAN * GAIN, "vmax": (1 - MEAN) * GAIN}
            picture(each, np.asarray(stack[index]), "" if number else name, **limits)
    embed(figure, path)


def _caveat(*_: object) -> None:
    print(
        "\npaired_blind is calibrated through kernels fitted to its own pairs. It cannot vouch\n"
        "for a blur or shift that both copies share, since that leaves no residual in a pair."
    )


if __name__ == "__main__":
    common.main({"faces": faces}, scalable=True, report=_caveat)
