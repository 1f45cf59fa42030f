"""Joins two sets of measurements of the same images."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from ssluq import diversity, problems
from ssluq.compiling import quick_jit
from ssluq.errors import InputError
from ssluq.groups import Group
from ssluq.io import arrays
from ssluq.observation import Batch
from ssluq.problems.scans import Scan
from ssluq.problems.tiling import WHOLE

_OPERATORS_TRIED, _ENTRIES, _SIDE = 32, 2**20, 48
_measured_share = quick_jit(diversity.measured_share)


def match(firsts: Sequence[Path], seconds: Sequence[Path]) -> list[Path]:
    """For each first file, the second one of the same name, whatever its suffix."""
    by_name = {arrays.stem(path): path for path in seconds}
    names = {arrays.stem(path) for path in firsts}
    for paths, others, side in ((firsts, by_name, "second"), (seconds, names, "first")):
        for path in paths:
            if arrays.stem(path) not in others:
                raise InputError(f"{path}: has no file of the same name among the {side} set")
    return [by_name[arrays.stem(path)] for path in firsts]


def paired(firsts: Sequence[Scan], seconds: Sequence[Scan]) -> list[Scan]:
    """Each first scan with its second: the same images in the same units, with new noise."""
    for first, second in zip(firsts, seconds, strict=True):
        a, b = ((len(scan.ys), *scan.image_shape) for scan in (first, second))
        if (first.kind, a) != (second.kind, b):
            raise InputError(
                f"{second.name}: gives images of shape {b} by {second.kind}, but {first.name} "
                f"gives {a} by {first.kind}"
            )
        if first.digest == second.digest:
            raise InputError(f"{second.name}: is a copy of {first.name}, not a new measurement")
    return [
        dataclasses.replace(first, second=second)
        for first, second in zip(firsts, seconds, strict=True)
    ]


def measured_share(scans: Sequence[Scan], group: Group) -> float:
    """The share of an image's directions that the second operators test, with the symmetries."""
    scan, problem = scans[0], problems.BY_NAME[scans[0].kind]
    if problem.denoises:
        return 1.0
    window = WHOLE if problem.footprint == "image" else (slice(_SIDE + 2 * scan.border),) * 2
    first, second = scan.observation(0, window), scan.second_observation(0, window)
    leaves = (jax.tree.leaves(each.operator) for each in (first, second))
    is_same = all(np.array_equal(*pair) for pair in zip(*leaves, strict=False))
    # A blur weakens directions rather than missing them, so its repeat is still a test.
    if is_same and problem.footprint != "neighbourhood":
        raise InputError(
            f"{scan.name}: both sets have one operator, so neither tests what the other misses. "
            "Give the second its own, or average the two and leave out --second"
        )
    count = int(np.clip(_ENTRIES // second.y.size, _OPERATORS_TRIED // 4, _OPERATORS_TRIED))
    return float(_measured_share(jax.random.key(0), Batch.stack([second] * count), group))
