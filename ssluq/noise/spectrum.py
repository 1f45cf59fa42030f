"""Separates the spectrum of the noise from that of the image.

Blocks are sorted into classes from flat to textured. The mean energy of DCT coefficient j in
class k is modelled as N_j + c_k q_j: noise that is the same in every class, and texture whose
strength c_k varies and whose spectrum q falls with frequency. Fitting this extrapolates to zero
texture across classes and across frequencies at once.
"""

import dataclasses

import numpy as np

from ssluq.noise import kernels
from ssluq.noise.blocks import ACROSS, DOWN, SIDE, Blocks

# Under stationary noise, coefficients of different parity are uncorrelated. Classing each parity
# by the other three therefore leaves its measured energy unbiased.
PARITY = 2 * (DOWN % 2) + ACROSS % 2
_BY_PARITY = np.eye(4, dtype=np.float32)[PARITY]
_CLASS_EDGES = np.array([0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92])
_MIN_CLASS_BLOCKS = 24

_FREQUENCY = np.maximum(np.hypot(DOWN, ACROSS), 1) / 4
_ANGLE = np.arctan2(DOWN, ACROSS)
# log q is linear in these: a power law, a roll-off from blur, and three kinds of orientation.
_TEXTURE_TERMS = np.stack(
    [
        -np.log(_FREQUENCY),
        1 - _FREQUENCY**2,
        np.cos(2 * _ANGLE),
        np.cos(4 * _ANGLE),
        DOWN * ACROSS == 0,
    ],
    axis=1,
)
_TEXTURE_TERMS -= (_TEXTURE_TERMS[1] + _TEXTURE_TERMS[SIDE]) / 2  # q is 1 at the lowest frequency.
_TEXTURE_PRIOR = np.array([2.5, 0.2, 0.0, 0.0, 0.0])
_TEXTURE_SPREAD = np.array([0.5, 0.3, 0.5, 0.3, 0.5])
_TEXTURE_RANGE = 4.0  # The rise of log c from the flattest class to the most textured.
_RUNG_SPREAD = 0.3
_NOISE_ERROR = 0.01  # How far the noise in one cell may be from N_j, relatively.
# How far one cell's texture may be from c_k q_j, relatively. Shading adds to the two slopes.
_TEXTURE_ERROR = np.where(DOWN + ACROSS == 1, 1.2, 0.4)


@dataclasses.dataclass(frozen=True)
class Table:
    """Mean energy by class and coefficient, in units of the assumed noise variance.

    Attributes:
      classes: The class of each parity of each block, (B, 4).
      energy: (K, 64).
      precision: The inverse of the relative sampling variance of `energy`.
    """

    classes: np.ndarray
    energy: np.ndarray
    precision: np.ndarray


def tabulate(blocks: Blocks, variance: np.ndarray, shape: np.ndarray) -> Table:
    """Classes the blocks, given each one's noise `variance` and the noise's kernel `shape`."""
    noise = kernels.dct_spectrum(shape) + 0.01
    contrast = (2 * _FREQUENCY) ** -3 / noise
    sensitivity = contrast / (1 + contrast)  # Look for texture where it stands out of the noise.

    def brightness(energy: np.ndarray, present: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each parity, the mean whitened energy of the other three."""
        others = weights[:, None] * (1 - _BY_PARITY)
        total = energy @ (others / noise[:, None]).astype(np.float32)
        return (total + 1e-30) / np.maximum(present @ others.astype(np.float32), 1e-6)

    own = brightness(blocks.energy, blocks.present, sensitivity)
    tilt = own / brightness(blocks.energy, blocks.present, 1 - sensitivity)
    around = brightness(blocks.around, blocks.around > 0, sensitivity) / variance[:, None]
    # Heavy-tailed noise raises all of a block's energies at once. So its own evidence of texture
    # is the tilt of its spectrum, and its brightness counts only when that is far out.
    glaring = np.maximum(own / variance[:, None] / 4, 1)
    texture = np.log(tilt) + 2 * np.log(np.maximum(around, 0.3)) + 4 * np.log(glaring)

    step = _MIN_CLASS_BLOCKS / len(blocks)
    edges = np.unique(np.ceil(_CLASS_EDGES / step) * step)
    classes = np.searchsorted(np.quantile(texture, edges[edges < 1 - step / 2]), texture)
    count = classes.max() + 1
    sums = np.zeros((3, count, len(PARITY)))
    for parity in range(4):
        member, columns = np.eye(count)[classes[:, parity]].T, parity == PARITY
        present = blocks.present[:, columns].astype(float)
        sums[0][:, columns] = member @ blocks.energy[:, columns]
        sums[1][:, columns] = member * variance @ present
        sums[2][:, columns] = member * variance**2 @ present
    energy, expected, squares = np.maximum(sums, 1e-300)
    filled = sums[1] > 0
    return Table(
        classes, np.where(filled, energy / expected, 1), filled * expected**2 / squares / 2
    )


@dataclasses.dataclass(frozen=True)
class Split:
    """A table explained as noise plus texture.

    Attributes:
      shape: The noise's kernel parameters (see `kernels`); empty for white noise.
      scale: The noise variance, in the table's units.
      total: The fitted energy of each cell, (K, 64).
      share: The part of `total` that is noise.
      precision: Of each cell, lowered by the doubt about its texture.
      error: The relative standard error of `scale`.
      misfit: Twice the negative log posterior, for comparing fits to one table.
    """

    shape: np.ndarray
    scale: float
    total: np.ndarray
    share: np.ndarray
    precision: np.ndarray
    error: float
    misfit: float


def deviance(table: Table, total: np.ndarray, precision: np.ndarray) -> float:
    """Twice the negative log-likelihood ratio of mean energies, which are gamma distributed."""
    ratio = np.maximum(table.energy / total, 1e-12)
    return float(2 * np.sum(precision * (ratio - 1 - np.log(ratio))))


def split(table: Table, shape: np.ndarray, *, fit_shape: bool = False, slack: float = 0.0) -> Split:
    """Fits noise plus texture to the table by Fisher scoring, from the kernel `shape`.

    `slack` is the error allowed in the noise's spectrum, as a share of its variance. It stops
    frequencies at which a borrowed `shape` has almost no noise from setting the scale.
    """
    count, terms = len(table.energy), len(_TEXTURE_PRIOR)
    free = len(shape) if fit_shape else 0
    spectrum = kernels.dct_spectrum(shape)
    filled = table.precision > 0
    first = np.flatnonzero(filled.any(axis=1))[0]
    loud = filled[first] & (spectrum >= min(0.99, spectrum[filled[first]].max()))
    scale = np.quantile((table.energy[first] / spectrum)[loud], 0.3) + 1e-12
    low = filled & (_FREQUENCY < 1)
    excess = np.maximum(table.energy - scale * spectrum, 0.05 * scale)
    strength = np.sum(low * np.log(excess / np.exp(_TEXTURE_TERMS @ _TEXTURE_PRIOR)), axis=1)
    strength /= np.maximum(low.sum(axis=1), 1)

    # The parameters are log scale, log c, the terms of log q, and the kernel's if they are free.
    theta = np.r_[np.log(scale), strength, _TEXTURE_PRIOR, shape[:free]]
    prior = np.r_[theta[: -free or None], kernels.PRIOR[:free]]
    spread = np.r_[5.0, np.full(count, 5.0), _TEXTURE_SPREAD, kernels.SPREAD[:free]]
    stiffness = np.diag(spread**-2)
    if len(shape) and count > 1:
        # Correlated noise looks like texture that is equally strong everywhere. Real texture is
        # not, so hold the classes to a rising ladder of strengths.
        rungs = slice(1, 1 + count)
        theta[rungs] = prior[rungs] = strength[-1] - 1 - _TEXTURE_RANGE * np.linspace(1, 0, count)
        rises = np.diff(np.eye(count), axis=0)
        stiffness[rungs, rungs] += rises.T @ rises / _RUNG_SPREAD**2
    design = np.zeros((count, len(PARITY), len(theta)))
    design[..., 1 : 1 + count] = np.eye(count)[:, None]
    design[..., 1 + count : 1 + count + terms] = _TEXTURE_TERMS

    # If c could not fall below zero, chance would only ever add texture, and the noise would come
    # out low. So under white noise it may, by a few standard errors.
    cell_error = np.maximum(table.precision.mean(axis=1, keepdims=True), 25) ** -0.5
    allowance = 0.0 if len(shape) else 2.5 * cell_error * scale

    def parts(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise = np.exp(theta[0]) * (kernels.dct_spectrum(theta[-free:]) if free else spectrum)
        texture = np.exp(design @ theta) * (1 - allowance * np.exp(-theta[1 : 1 + count, None]))
        return noise, np.maximum(texture, -0.7 * noise)

    def cost(theta: np.ndarray, precision: np.ndarray) -> float:
        penalty = (theta - prior) @ stiffness @ (theta - prior)
        return deviance(table, np.add(*parts(theta)), precision) + penalty

    for _ in range(40):
        noise, texture = parts(theta)
        total = noise + texture
        doubt = (_TEXTURE_ERROR * texture / total) ** 2 + _NOISE_ERROR**2
        doubt += (slack * np.exp(theta[0]) / total) ** 2
        precision = table.precision / (1 + table.precision * doubt)
        slopes = design * texture[..., None]
        slopes[..., 0] = noise
        slopes[..., 1 : 1 + count] = np.eye(count)[:, None] * np.exp(design @ theta)[..., None]
        if free:
            nudged = [kernels.dct_spectrum(row) for row in theta[-free:] + 1e-6 * np.eye(free)]
            slopes[..., -free:] = (np.exp(theta[0]) * np.array(nudged) - noise).T / 1e-6
        slopes = (slopes / total[..., None]).reshape(-1, len(theta))
        weighted = slopes.T * precision.ravel()
        information = weighted @ slopes + stiffness
        score = weighted @ (table.energy / total - 1).ravel() - stiffness @ (theta - prior)
        step = np.linalg.solve(information, score)
        if step @ score < 0.01:
            break
        step /= max(1, np.abs(step).max() / 1.5)
        before = cost(theta, precision)
        while cost(theta + step, precision) > before and np.abs(step).max() > 1e-6:
            step /= 2
        theta = theta + step
    error = float(np.sqrt(np.linalg.inv(information)[0, 0]))
    # Calling energy texture loosens the fit, and a likelihood charges for that.
    misfit = cost(theta, precision) + float(np.sum(np.log1p(table.precision * doubt)))
    shape = theta[-free:] if free else shape
    return Split(
        shape,
        float(np.exp(theta[0])),
        total,
        np.minimum(noise / total, 1),
        precision,
        error,
        misfit,
    )


def best_correlated(table: Table) -> Split:
    """The best fit of correlated noise, from several starts because the fit has local optima."""
    fits = [split(table, start, fit_shape=True) for start in kernels.STARTS]
    return min(fits, key=lambda fit: fit.misfit)


def measured_spectrum(table: Table, fit: Split) -> np.ndarray:
    """The noise's DCT spectrum as the flat classes show it, with their texture taken out."""
    weight = fit.precision * fit.share**2
    ratio = (np.sum(weight * table.energy / fit.total, axis=0) + 1e-9) / (weight.sum(axis=0) + 1e-9)
    return ratio * kernels.dct_spectrum(fit.shape)
