"""Every tool, method and command, small and at ten times the usual size, cold and warm.

Times are CPU seconds, so the commands can run beside the rest. It needs Linux, for peak memory.
"""

import functools
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.common import Scores, Setting
from experiments.speed import usage
from experiments.speed.timing import in_new_process
from ssluq import Batch, data, jacobian, methods, networks, noise, operators, score, training, uq
from ssluq.compiling import quick_jit

# The usual image has 128 × 128 pixels, a training crop 48 × 48, a file 512 × 512 and a signal 32.
_TOOL_SIDES, _CROP_SIDES, _FILE_SIDES, _LENGTHS = (48, 404), (16, 152), (96, 1620), (16, 320)
_NETWORK = networks.Denoiser(networks.ResNet(4, 0))
_SAMPLER = score.Langevin(steps=20)


def _on_first(tool: Callable[..., Any]) -> Callable[..., Any]:
    return lambda key, model, batch: tool(key, model, batch[0])


_TOOLS: dict[str, Any] = {
    "sure": _on_first(uq.sure),
    "higher_order_sure": _on_first(uq.higher_order_sure),
    "tweedie": _on_first(uq.tweedie),
    "third_moment": _on_first(uq.third_moment),
    "principal_components": _on_first(uq.principal_components),
    "bootstrap": _on_first(uq.bootstrap),
    "bootstrap_interval": _on_first(lambda *arguments: uq.bootstrap(*arguments).interval()),
    "calibrated": lambda key, model, batch: uq.calibrated(key, model, batch).interval(),
    "sure_conformal": functools.partial(uq.sure_conformal, level=0.5),
    "split_conformal": lambda _, __, batch: uq.split_conformal(batch[0].y, abs(batch[1].y)),
    "jacobian_diagonal": _on_first(
        lambda key, model, each: jacobian.diagonal(key, lambda y: model.net(each.with_y(y)), each.y)
    ),
    "langevin": _on_first(
        lambda key, model, each: _SAMPLER.posterior(key, score.learned(model.net), each, 4)
    ),
}


def _batch(side: int, sigma: float) -> Batch:
    ys = np.random.default_rng(0).normal(0, sigma, (2, side, side, 1)).astype(np.float32)
    return Batch.of(ys, operators.identity(ys.shape[1:]), noise.Gaussian(sigma))


def _tool(tool: Callable[..., Any], side: int) -> Callable[[float], Any]:
    key, program = jax.random.key(0), quick_jit(tool)
    model = training.Model(methods.SURE(), _init(key, _batch(8, 0.1)))
    return lambda sigma: jax.block_until_ready(program(key, model, _batch(side, sigma)))


@quick_jit
def _init(key: jax.Array, batch: Batch) -> networks.Net:
    net = networks.Net.init(key, _NETWORK, batch[0])
    return jax.tree.map(lambda weights: weights + 0.01, net)


def _method(method: methods.Method, side: int) -> Callable[[float], Any]:
    trainer = training.Trainer(method, _NETWORK, batch_size=4)

    def train(sigma: float) -> Any:
        batch = _batch(side, sigma)
        targets: dict = {"signal": [batch.stacked.y], "second": [batch]}
        arguments: tuple = trainer, batch, *targets.get(method.needs.target, [])
        return jax.block_until_ready(training.train(jax.random.key(0), *arguments, steps=10))

    return train


def _twice(run: Callable[[bool], dict[str, float]]) -> dict[str, float]:
    states = {"cold": False, "warm": True}
    return {
        f"{state}_{name}": value
        for state, warm in states.items()
        for name, value in run(warm).items()
    }


def _library(setting: Setting) -> Scores:
    """A warm call has another noise level, and must not compile anything."""
    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append(event) if "backend_compile" in event else None
    )

    def measure(work: Callable[[float], Any]) -> dict[str, float]:
        def once(warm: bool) -> dict[str, float]:
            compilations.clear()
            figures = usage.of(lambda: work(0.2 if warm else 0.1))
            return figures | {"compilations": len(compilations)}

        return _twice(once)

    scores = {}
    groups: list[tuple] = [
        ("tool", _TOOLS, _tool, _TOOL_SIDES),
        ("method", methods.BY_NAME, _method, _CROP_SIDES),
    ]
    for kind, items, prepare, sides in groups:
        for name, item in list(items.items())[: 1 if setting.quick else None]:
            for side in sides[: 1 if setting.quick else None]:
                scores[f"{kind} {name} {side}"] = measure(prepare(item, side))
    return scores


def _commands(setting: Setting, folder: Path) -> Scores:
    """A cold run has an empty compilation cache. A warm one is a new process that finds it full."""
    commands = {"--help": ["--help"]}
    for length, side in list(zip(_LENGTHS, _FILE_SIDES, strict=True))[: 1 if setting.quick else 2]:
        grid = "--methods=ssdu", "--operators=gaussian", "--sigmas=0.1", "--trials=1"
        commands[f"study {length}"] = ["study", *grid, f"--sizes={length}", "--workdir={}"]
        np.save(image := folder / f"{side}.npy", data.noisy_cells(setting.seed, side))
        options = f"--input={image}", "--minutes=0", "--output={}"
        commands[f"reconstruct {side}"] = ["reconstruct", *options]

    def measure(name: str, arguments: list[str]) -> dict[str, float]:
        def once(warm: bool) -> dict[str, float]:
            filled = [each.replace("{}", str(folder / f"{name} {warm}")) for each in arguments]
            return in_new_process(usage.of_command, filled, folder / name).result

        return _twice(once)

    return {f"command {name}": measure(name, arguments) for name, arguments in commands.items()}


def run(setting: Setting) -> Scores:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        commands = pool.submit(_commands, setting, Path(folder))
        return _library(setting) | commands.result()
