"""Checks what the user says of the noise against what the data show."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from ssluq.errors import InputError
from ssluq.noise.estimation.blocks import Blocks
from ssluq.noise.estimation.channel import ChannelFit
from ssluq.noise.estimation.surface import Surface

_STANDARD_ERRORS, _UNSEEN_TEXTURE = 3, 0.03
# No calibration is better than this, in the mean variance and in its shape.
_LEVEL_SLACK, _SHAPE_SLACK = 0.01, 0.1


class Given(NamedTuple):
    """Any of the terms of gain · (x − offset) + sigma². Sigma alone means Gaussian noise."""

    sigma: float | None = None
    gain: float | None = None
    offset: float | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in self)

    def __str__(self) -> str:
        named = self._asdict().items()
        return " and ".join(f"{name} of {value:.3g}" for name, value in named if value is not None)

    def check(self) -> None:
        for name, value in self._asdict().items():
            least = -math.inf if name == "offset" else 0
            if value is not None and not least < value < math.inf:
                kind = "finite" if least else "positive and finite"
                raise InputError(f"{name} must be {kind}, not {value}")

    @property
    def refusal(self) -> str:
        return f"The data contradict the given {self}, so the noise was estimated instead."

    @property
    def is_whole(self) -> bool:
        """Whether it leaves nothing to estimate."""
        return self.sigma is not None and (self.gain is None) == (self.offset is None)

    def completed(self, fit: ChannelFit | None, blocks: Blocks, unit: float) -> Surface:
        """The given line in multiples of `unit`, with what it leaves open taken from the fit."""
        sigma, gain, offset = (None if value is None else value / unit for value in self)
        if fit is None or self.is_whole:
            return Surface(np.array([(sigma or 0) ** 2, gain or 0]), offset or 0)
        level, variance = blocks.level.mean(), fit.surface.at(blocks).mean()
        if gain is None:
            assert offset is not None
            steepest = max(variance - (sigma or 0) ** 2, 0) / max(level - offset, 1e-12)
            gain = steepest if sigma else min(fit.surface.gain, steepest)
        if offset is None:
            return Surface(np.array([variance, gain]), level)
        read_noise = max(variance - gain * (level - offset), 0) if sigma is None else sigma**2
        return Surface(np.array([read_noise, gain]), offset)


def is_contradicted(ratio: float, uncertainty: float) -> bool:
    """Whether a given variance, at this `ratio` to an estimate, lies beyond its relative error."""
    return bool(abs(np.log(ratio)) > _LEVEL_SLACK + _STANDARD_ERRORS * uncertainty)


def checked(given: Surface, fit: ChannelFit, blocks: Blocks) -> ChannelFit | None:
    """The fit with the given variances, or None if the data contradict them."""
    stated, found = given.at(blocks), fit.surface.at(blocks)
    ratio = stated.mean() / found.mean()
    misshapen = np.std(stated / stated.mean() - found / found.mean())
    # Texture can only raise the estimate, so it excuses a lower value and not a higher one.
    error = fit.sampling_error if ratio > 1 else fit.uncertainty + _UNSEEN_TEXTURE
    if is_contradicted(ratio, error):
        return None
    if misshapen > _SHAPE_SLACK + _STANDARD_ERRORS * fit.uncertainty:
        return None
    return dataclasses.replace(fit, surface=given)
