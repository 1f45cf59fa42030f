"""Fits the blocks' noise variances as a function of intensity, place and frame."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from ssluq.noise import rician
from ssluq.noise.estimation.blocks import ACROSS, DOWN, Blocks, some
from ssluq.noise.estimation.mixture import Readings

_PLACE_DEGREES = 2, 4, 6
_CHOOSING = 4096
# Texture varies with intensity and place too. Each block's share of it raises the evidence that a
# richer model needs by this much deviance.
CONFOUNDING = 2.0
_LEAST_CURVATURE = -0.3


@dataclasses.dataclass(frozen=True)
class Surface:
    """variance = curve(intensity) · exp(polynomial(place)) · a factor for the frame.

    Attributes:
      curve: One to three coefficients of a polynomial in intensity − `centre`, lowest first.
      is_rician: Whether the curve is instead Rice's, with σ² its one coefficient.
      places: The coefficients of a 2-D Legendre series.
      frames: One factor for each frame, or one for all.
    """

    curve: np.ndarray
    centre: float = 0.0
    is_rician: bool = False
    places: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((1, 1)))
    frames: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(1))

    @property
    def gain(self) -> float:
        return float(np.append(self.curve, 0)[1])

    def at_level(self, level: np.ndarray) -> np.ndarray:
        if self.is_rician:
            means = level / np.sqrt(np.abs(self.curve[0]) + 1e-300)
            return self.curve[0] * (2 - np.interp(means, rician.MEANS, rician.EXCESSES))
        return np.polyval(self.curve[::-1], level - self.centre)

    def factor(self, blocks: Blocks) -> np.ndarray:
        places = np.exp(legendre.legval2d(blocks.place[:, 0], blocks.place[:, 1], self.places))
        return places * self.frames[blocks.frame % len(self.frames)]

    def at(self, blocks: Blocks) -> np.ndarray:
        """Each block's variance, kept positive so that it can divide."""
        variance = self.at_level(blocks.level)
        return np.maximum(variance, 0.02 * np.median(np.abs(variance))) * self.factor(blocks)


def first_guess(blocks: Blocks) -> Surface:
    """A rough line through the quiet blocks of each intensity."""
    band = blocks.present * (DOWN + ACROSS)
    rough = np.sum(blocks.coefficients**2 * band, 1) / band.sum(1) / blocks.retained
    bins = np.array_split(np.argsort(blocks.level), np.clip(len(blocks) // 48, 1, 16))
    levels = np.array([blocks.level[b].mean() for b in bins])
    quiet = np.array([np.quantile(rough[b], 0.25) for b in bins])
    if len(bins) > 3 and np.ptp(levels) > 0:
        gain, intercept = np.polyfit(levels, quiet, 1, w=quiet.min() / quiet)
        if gain * levels.std() > 0.2 * quiet.mean():
            return Surface(np.array([intercept, gain]))
    return Surface(np.array([np.median(quiet)]))


class _Form(NamedTuple):
    """A family of surfaces: the curve's number of coefficients, and the degree in place."""

    terms: int
    is_rician: bool = False
    degree: int = 0
    is_speckle: bool = False

    @property
    def parameters(self) -> int:
        return self.terms + (self.degree + 1) * (self.degree + 2) // 2 - 1

    @property
    def extensions(self) -> int:
        """How many ways it has to mimic texture that a constant variance lacks."""
        return self.terms - 1 + self.is_rician + self.is_speckle + (self.degree > 0)


class _Trial(NamedTuple):
    theta: np.ndarray
    factor: np.ndarray
    variance: np.ndarray
    deviance: float


def choose(
    blocks: Blocks, readings: Readings, last: Surface, *, is_positive: bool, is_one_file: bool
) -> Surface:
    """The simplest surface that explains the readings.

    Args:
      last: The surface behind the readings.
      is_positive: Whether the values could be magnitudes.
      is_one_file: Whether place and frame mean the same for all blocks.
    """
    weight, few = readings.weight, some(len(blocks), _CHOOSING)
    measured = readings.variance / last.frames[blocks.frame % len(last.frames)]
    curves = [_Form(1), _Form(2), *[_Form(1, is_rician=True)] * int(is_positive)]
    degrees = _PLACE_DEGREES if is_one_file and len(blocks) >= 64 else ()
    forms = [*curves, _Form(3), *(c._replace(degree=degree) for c in curves for degree in degrees)]
    forms += [_Form(1, is_speckle=True)] * int(blocks.level.min() > 0)
    sample = blocks[few], measured[few], weight[few]
    deviances = {form: _fit(form, *sample)[1] for form in forms}
    # Heavy tails scatter the readings more than their weights say.
    dispersion = max(min(deviances.values()) / len(few), 1)
    confounding = CONFOUNDING * np.average(readings.texture, weights=weight)

    def cost(form: _Form) -> float:
        chance = dispersion * (3 * form.parameters + 6 * form.extensions)
        return deviances[form] + chance + confounding * len(few) * form.extensions

    surface, _ = _fit(min(forms, key=cost), blocks, measured, weight)
    if is_one_file:
        frames = _frames(blocks, readings, surface, dispersion, confounding * len(blocks))
        surface = dataclasses.replace(surface, frames=frames)
    # SURE subtracts the total variance, which then shares its sampling error with the residual.
    modelled = surface.at_level(blocks.level) * surface.factor(blocks)
    total = readings.quiet_weight @ readings.variance / (readings.quiet_weight @ modelled)
    return dataclasses.replace(surface, curve=surface.curve * total)


def _fit(
    form: _Form, blocks: Blocks, measured: np.ndarray, weight: np.ndarray
) -> tuple[Surface, float]:
    """The likeliest such surface for gamma readings, by Fisher scoring; and its deviance."""
    terms, is_rician, degree, is_speckle = form
    mean, centre = np.average([measured, blocks.level], 1, weight)
    # From the parameters to the curve's coefficients. Speckle's is the square of the intensity.
    units = np.diag(mean / (blocks.level.std() + 1e-30) ** np.arange(terms))
    if is_speckle:
        units = mean * np.array([[1, 2 / centre, 1 / centre**2]])
    orders = np.add.outer(*[np.arange(degree + 1)] * 2)
    free = (orders > 0) & (orders <= degree)
    down, across = blocks.place.T
    design = np.asfortranarray(legendre.legvander2d(down, across, [degree] * 2)[:, free.ravel()])
    # The prior keeps the polynomial tame where no block is, and the slack stops the darkest blocks
    # from ruling the fit.
    stiffness, slack = np.r_[np.full(terms, 1e-6), orders[free] ** 2], 0.05 * mean

    def curve_at(theta: np.ndarray) -> np.ndarray:
        return Surface(theta[:terms] @ units, centre, is_rician).at_level(blocks.level)

    def tried(theta: np.ndarray) -> _Trial:
        factor = np.exp(np.clip(design @ theta[terms:], -20, 20))
        variance = factor * curve_at(theta)
        ratio = (measured + slack) / np.maximum(variance + slack, 1e-3 * slack)
        deviance = weight @ (ratio - 1 - np.log(ratio)) + stiffness @ theta**2
        return _Trial(theta, factor, variance, deviance)

    best = tried(np.r_[1, np.zeros(len(stiffness) - 1)])
    for _ in range(12):
        theta, factor, variance, before = best
        nudges = theta + 1e-6 * np.eye(len(theta))[:terms]
        by_curve = [(factor * curve_at(each) - variance) / 1e-6 for each in nudges]
        slopes = np.vstack([*by_curve, variance * design.T])
        weighted = slopes * (weight / 2 / (np.maximum(variance, 0) + slack) ** 2)
        score = weighted @ (measured - variance) - stiffness * theta
        step = np.linalg.lstsq(weighted @ slopes.T + np.diag(stiffness), score)[0]
        trials = (tried(theta + step / 2**halvings) for halvings in range(8))
        best = next((each for each in trials if each.deviance < before), best)
        if before - best.deviance < 0.2:
            break
    curve, places = best.theta[:terms] @ units, np.zeros(free.shape)
    places[free] = best.theta[terms:]
    is_valid = curve[0] > 0 and (terms != 2 or curve[1] > 0) and curve[2:].sum() > _LEAST_CURVATURE
    return Surface(curve, centre, is_rician, places), best.deviance if is_valid else np.inf


def _frames(
    blocks: Blocks, readings: Readings, surface: Surface, dispersion: float, confounding: float
) -> np.ndarray:
    """Each frame's factor, drawn towards 1 as far as chance explains their differences."""
    model = surface.at(blocks)
    seen, expected, squares = (
        np.bincount(blocks.frame, readings.weight * each) + 1e-300
        for each in (readings.variance, model, model**2)
    )
    logs, precision = np.log(seen / expected), expected**2 / squares / (2 * dispersion)
    logs -= np.average(logs, weights=precision)
    excess = precision @ logs**2 - (len(logs) - 1)
    if excess < 5 * np.sqrt(2 * len(logs)) + confounding / dispersion:
        return np.ones(1)
    variance = excess / precision.sum()
    factors = np.exp(logs * variance / (variance + 1 / (precision + 1e-12)))
    return factors / factors.mean()
