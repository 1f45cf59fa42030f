"""How each side is timed, how their results are compared, and what a case reports."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from experiments.common import Scores
from experiments.speed.timing import timed

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
LAYOUTS = False, True


class Side(NamedTuple):
    """One library's work, its result, and the figures so far."""

    work: Callable[[], Any]
    result: Any
    figures: dict[str, float]


def ours(program: Callable[..., Any], *arguments: Any) -> Side:
    """A program after its first call, which compiles it."""
    arguments = jax.device_put(arguments)

    def work() -> Any:
        return jax.block_until_ready(program(*arguments))

    seconds, result = timed(work)
    return Side(work, result, {"first_call_seconds": seconds})


def shortest(works: Sequence[Callable[[], Any]], rounds: int) -> list[float]:
    """The shortest time of each. They take turns, since a shared machine's speed drifts."""
    return np.min([[timed(work).seconds for work in works] for _ in range(rounds)], 0).tolist()


def race(*sides: Side, rounds: int = 9) -> list[dict[str, float]]:
    """Each side's figures, with its `seconds`."""
    times = shortest([side.work for side in sides], rounds)
    return [{"seconds": time} | side.figures for side, time in zip(sides, times, strict=True)]


def best_setting(
    make: Callable[..., Callable[[], Any]], **choices: Sequence[Any]
) -> dict[str, Any]:
    """The choices and `threads` at which `make(**choices)()` is quickest. It sets the threads."""

    def prepared(threads: int, **chosen: Any) -> Callable[[], Any]:
        work = make(**chosen)

        def run() -> Any:
            torch.set_num_threads(threads)
            return work()

        return run

    grid = {**choices, "threads": sorted({1, CORES})}
    settings = [dict(zip(grid, each, strict=True)) for each in itertools.product(*grid.values())]
    best = settings[np.argmin(shortest([prepared(**each) for each in settings], 3))]
    torch.set_num_threads(best["threads"])
    return best


def theirs(make: Callable[..., Callable[[], Any]], **choices: Sequence[Any]) -> Side:
    """The work that `make` returns, at its best setting."""
    best = best_setting(make, **choices)
    work = make(**{name: best[name] for name in choices})
    return Side(work, work(), best)


def disagreement(what: str, found: Any, expected: Any, tolerance: float) -> float:
    """The relative distance between two trees of arrays. Beyond `tolerance` it is an error."""
    a, b = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])
        for tree in (found, expected)
    )
    distance = float(np.linalg.norm(a - b) / np.linalg.norm(b))
    if not distance <= tolerance:
        raise AssertionError(f"the two sides' {what} differ by {distance:.3g}, over {tolerance}")
    return distance


def flops(work: Callable[[], Any]) -> int:
    """The operations in PyTorch's products and convolutions, counted as if done directly."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


@functools.cache
def matmul_rate() -> float:
    """Operations a second in a large matrix product, by whichever library is quicker."""
    matrix = np.ones((1536, 1536), np.float32)
    sides = (
        ours(jax.jit(jax.numpy.matmul), matrix, matrix),
        theirs(lambda: lambda: torch.from_numpy(matrix) @ torch.from_numpy(matrix)),
    )
    return 2 * len(matrix) ** 3 / min(figures["seconds"] for figures in race(*sides))


def scores(
    ssluq: dict[str, float],
    deepinv: dict[str, float],
    distance: float,
    work: tuple[float, float] | None = None,
) -> Scores:
    """Both sides' figures. `work` is the `flops` of each, where convolutions dominate."""
    speedup = deepinv["seconds"] / ssluq["seconds"]
    table = {"ssluq": {"speedup": speedup, **ssluq, "disagreement": distance}, "deepinv": deepinv}
    if work:
        for figures, operations in zip(table.values(), work, strict=True):
            figures["matmul_share"] = operations / figures["seconds"] / matmul_rate()
        table["machine"] = {"matmul_gflops": matmul_rate() / 1e9, "cores": CORES}
    return {
        side: {name: float(value) for name, value in figures.items()}
        for side, figures in table.items()
    }
