"""Estimates the noise of several files, together as far as they agree."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ssluq.errors import blaming
from ssluq.noise.estimation import channel, surface
from ssluq.noise.estimation.blocks import (
    ACROSS,
    DOWN,
    MIN_BLOCKS,
    SIDE,
    Blocks,
    Sample,
    pool,
    sample,
)
from ssluq.noise.estimation.channel import ChannelFit
from ssluq.noise.estimation.given import Given
from ssluq.noise.estimation.result import Fits, NoiseFit, assemble

_ROUNDS = 4


def estimate(
    images: np.ndarray,
    support: np.ndarray | None = None,
    sigma: float | None = None,
    *,
    gain: float | None = None,
    offset: float | None = None,
) -> NoiseFit:
    """Estimates the noise that `images` share.

    Args:
      images: (N, H, W, C), in any units. Complex data has two real channels.
      support: The measured entries: bool, (H, W) or shaped like `images`.
      sigma, gain, offset: Known terms of the variance gain · (x − offset) + sigma². Sigma alone
        means Gaussian noise. They are used unless the data contradict them.

    Raises:
      InputError: If the images are constant, noise-free or too small, and `sigma` is not given.
    """
    return estimate_each([images], [support], sigma, gain=gain, offset=offset)[0]


def estimate_each(
    files: Sequence[np.ndarray],
    supports: Sequence[np.ndarray | None] | None = None,
    sigma: float | None = None,
    names: Sequence[str] | None = None,
    *,
    gain: float | None = None,
    offset: float | None = None,
) -> list[NoiseFit]:
    """Estimates the noise of each file, as `estimate` does, sharing what the files have in common.

    Files that agree get one pooled model, and the others their own. Errors use the files' `names`.
    """
    given = Given(sigma, gain, offset)
    given.check()
    names = names or [f"File {i + 1} of {len(files)}" for i in range(len(files))]
    samples = []
    for name, images, support in zip(names, files, supports or [None] * len(files), strict=True):
        with blaming(name):
            samples.append(sample(np.asarray(images), support))
    results = {}
    for count in {len(file.channels) for file in samples}:
        alike = {i: file for i, file in enumerate(samples) if len(file.channels) == count}
        members, pooled = _agreeing(alike)
        others = [i for i in alike if i not in members]
        # NumPy lets go of the interpreter for most of a fit.
        with ThreadPoolExecutor(os.process_cpu_count()) as threads:
            own = dict(zip(others, threads.map(_fit, ([alike[i]] for i in others)), strict=True))
        for i, file in alike.items():
            with blaming(names[i]):
                fits = own.get(i, pooled)
                results[i] = assemble(
                    members.get(i, file), fits, given, len(members) if i in members else 1
                )
    return [results[i] for i in range(len(files))]


def _fit(files: Sequence[Sample]) -> Fits:
    lowest = np.min([file.lowest for file in files], axis=0)
    is_unclipped = all(file.clip_range[0] is None for file in files)
    rayleigh = np.median([file.rayleigh for file in files], axis=0)
    channels = [pool(parts) for parts in zip(*(file.channels for file in files), strict=True)]

    def fitted(blocks: Blocks, which: int | slice) -> ChannelFit | None:
        return channel.fit(
            blocks,
            is_positive=lowest[which].min() >= 0 and is_unclipped,
            is_one_file=len(files) == 1,
            rayleigh=rayleigh[which].min(),
        )

    # The channels of one sensor share its noise, and the least textured then speaks for all.
    if len(channels) > 1 and min(map(len, channels)) >= MIN_BLOCKS and not rayleigh.any():
        shared = fitted(pool(channels), slice(None))
        if max(_disagreement(blocks, shared) for blocks in channels) < 1:
            return [shared] * len(channels)
    return [fitted(blocks, c) for c, blocks in enumerate(channels)]


def _agreeing(files: dict[int, Sample]) -> tuple[dict[int, Sample], Fits]:
    """The files that share one noise, in one unit; and its fit. They must be most of the files."""
    typical = float(np.median([file.unit for file in files.values()]))
    # Files on wholly different scales cannot share a noise, and their squares could overflow.
    near = {i: file for i, file in files.items() if 1e-4 < file.unit / typical < 1e4}
    members = {i: file.in_unit(typical) for i, file in near.items() if any(map(len, file.channels))}
    for _ in range(_ROUNDS):
        if len(members) <= max(1, len(files) / 2):
            break
        pooled = _fit(list(members.values()))
        scores = {i: max(map(_disagreement, file.channels, pooled)) for i, file in members.items()}
        if max(scores.values()) < 1:
            return members, pooled
        # A few unlike files pull the fit away from all the rest, so only the worst go at once.
        limit = max(1.0, 2 * float(np.median(list(scores.values()))))
        if max(scores.values()) < limit:
            break
        members = {i: file for i, file in members.items() if scores[i] < limit}
    return {}, []


def _disagreement(blocks: Blocks, pooled: ChannelFit | None) -> float:
    """What a file would gain from a noise of its own, over what chance and texture explain.

    It is a score test of the variance's level and its trends, and of the nearest correlations.
    """
    if pooled is None or len(blocks) < MIN_BLOCKS:
        return 0.0 if pooled or len(blocks) < MIN_BLOCKS else np.inf
    pooled = pooled.lenient or pooled
    readings, variance = pooled.read(blocks), pooled.surface.at(blocks)
    weight = readings.weight / 2 * (variance / (variance + 0.05 * variance.mean())) ** 2
    excess, texture = readings.variance / variance - 1, np.average(readings.texture, weights=weight)
    # In a file that is textured all over, a higher level is most likely texture.
    excess -= np.clip(np.average(excess, weights=weight), 0, 4 * texture**2)
    frames = np.eye(4)[4 * blocks.frame // (blocks.frame.max() + 1)]
    trends = np.column_stack([frames, blocks.level, blocks.place, blocks.place**2])
    root = np.sqrt(weight)
    explained = trends @ np.linalg.lstsq(trends * root[:, None], excess * root)[0]
    dispersion = max(weight @ (excess - explained) ** 2 / len(blocks), 1)
    in_variance = (
        weight @ explained**2 / (45 * dispersion + surface.CONFOUNDING * texture * len(blocks))
    )

    whole = readings.weights * blocks.whole[:, None]
    totals = whole.sum(0) + 1e-9
    spectrum = (whole * readings.ratios).sum(0) / totals
    waves = np.cos(np.pi * np.stack([DOWN, ACROSS]) / SIDE)
    waves -= np.average(waves, 1, totals, keepdims=True)
    gain = np.sum((waves @ (totals * spectrum)) ** 2 / (4 * waves**2 @ totals))
    return float(
        max(in_variance, gain / (15 * dispersion + 2 * channel.SHORT_GRAIN * texture * len(blocks)))
    )
