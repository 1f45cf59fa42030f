"""Separates noise from texture, by one likelihood for the DCT coefficients of all blocks.

Coefficient j of a block with noise variance v is normal with variance s · v · S_kj, where

    S_kj = N_j + ρ_k q_kj.

N is the noise's spectrum. Each block has an unknown class k: no texture, or one of strength ρ and
falling spectrum q. Its factor s has an inverse gamma law with ν degrees of freedom, which allows
for heavy tails and for error in v.

What tells the two apart is that texture's strength varies widely between blocks, and noise's does
not. The arrays are small and of many sizes, so this is NumPy: compiling would take longer.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize, special

from ssluq.noise.estimation import kernels
from ssluq.noise.estimation.blocks import ACROSS, DOWN, Blocks

_LOG_STRENGTHS = np.arange(-0.5, 11, 0.9)
# Sharp edges alias, so their spectra level off as the sine does. Those of optical images do not.
_SINES = np.sin(np.pi / 16 * np.stack([DOWN, ACROSS])) / np.sin(np.pi / 16)
_SPECTRA = np.stack(
    [np.maximum(np.hypot(*_SINES), 1) ** -slope for slope in (1.0, 2.0, 2.9)]
    + [np.maximum(np.hypot(DOWN, ACROSS), 1) ** -slope for slope in (2.8, 4.2)]
    + [np.maximum(np.hypot(a * _SINES[0], b * _SINES[1]), 1) ** -2.8 for a, b in ((3, 1), (1, 3))]
    + [((1 + DOWN**2) * (1 + ACROSS**2) / 2) ** -slope for slope in (1.1, 2.0)]
)
_TEXTURES = np.multiply.outer(np.exp(_LOG_STRENGTHS), _SPECTRA).reshape(-1, len(DOWN))
_TEXTURES = np.vstack([0 * DOWN, _TEXTURES])
# All of an image's spectra may be flatter or steeper than these, and roll off as its optics do.
_FREQUENCY = np.maximum(np.hypot(DOWN, ACROSS), 1) / 4
_BENDS = np.stack([np.log(_FREQUENCY) - np.log(0.75), 0.75**2 - _FREQUENCY**2])
_STRICT_FREEDOM = 30
# Added to data and model alike, so that frequencies with almost no noise cannot rule the fit.
_FLOOR = 0.02
_TOLERABLE_TEXTURE, _LEAST_TRUSTED = (0.06, 0.02), 0.15
# Texture too faint to have a class still adds a percent to the noise, mostly at low frequencies.
_FAINT = (0.9 / _FREQUENCY) ** 4


class Mixture(NamedTuple):
    """The parameters. Each is on a scale where any real value is valid.

    `strictness` is 0 or 1, and is not fitted. At 0, ν may be small, so that a block shows its noise
    however wrong v is. At 1, a block that is louder than v has texture, however flat its spectrum.
    Nor is `spread` fitted, which is the standard deviation of the texture's log strength.
    """

    log_scale: np.ndarray = np.zeros(())
    taps: np.ndarray = kernels.WHITE
    log_freedom: np.ndarray = np.array(1.5)
    flat_logit: np.ndarray = np.array(-1.0)
    log_strength: np.ndarray = np.array(2.0)
    bends: np.ndarray = np.zeros(2)
    spectrum_logits: np.ndarray = np.zeros(len(_SPECTRA))
    strictness: np.ndarray = np.zeros(())
    spread: np.ndarray = np.array(2.6)

    @property
    def freedom(self) -> float:
        return float(1 + _STRICT_FREEDOM * self.strictness + np.exp(self.log_freedom))

    @property
    def spectra(self) -> np.ndarray:
        """S, times the scale. Row 0 is the class with no texture."""
        noise = kernels.dct_spectrum(self.taps)
        texture = _TEXTURES * np.exp(self.bends @ _BENDS)
        return np.exp(self.log_scale) * (noise + texture) + _FLOOR

    @property
    def spectrum_shares(self) -> np.ndarray:
        weights = np.exp(self.spectrum_logits)
        weights[0] *= 1e-6 + self.strictness
        return weights / weights.sum()

    @property
    def log_prior(self) -> np.ndarray:
        """Strengths are log-normal, and those under the weakest count as none."""
        edges = np.append(_LOG_STRENGTHS - 0.45, _LOG_STRENGTHS[-1] + 0.45)
        above = special.ndtr((self.log_strength - edges) / self.spread)
        above *= special.expit(-self.flat_logit)
        # Lumping the tail into the strongest class would let even noise pass for texture.
        textured = np.outer(1e-5 - np.diff(above), self.spectrum_shares).ravel()
        return np.log(np.append(1 - above[0], textured))


class Readings(NamedTuple):
    """What each block says of the noise, given the mixture.

    Attributes:
      variance: Its noise variance, with the texture taken out.
      weight: The number of coefficients of pure noise that this is worth.
      quiet_weight: The same for the quietest places alone, which show the level with least bias.
      texture: The share of the energy behind it that was texture.
      weights: The weight of each coefficient, (B, 64).
      ratios: Each coefficient's energy over what is expected, (B, 64).
    """

    variance: np.ndarray
    weight: np.ndarray
    quiet_weight: np.ndarray
    texture: np.ndarray
    weights: np.ndarray
    ratios: np.ndarray


def _energies(blocks: Blocks, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients' energies in units of the variance, and which are present."""
    energy = np.minimum(blocks.coefficients**2 / (variance * blocks.retained)[:, None], 1e12)
    present = blocks.present.astype(np.float32)
    return (energy + _FLOOR).astype(np.float32) * present, present


def _posterior(mixture: Mixture, energy: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each block's log density under the multivariate t, and each class's chance, Σ E/Sν and
    the logarithm of one plus that.
    """
    spectra, freedom = mixture.spectra.astype(np.float32), mixture.freedom
    count, squares = present.sum(1, keepdims=True), energy @ (1 / freedom / spectra).T
    logs = np.log(1 + squares)
    joint = present @ (np.log(spectra) / -2).T
    joint -= (freedom + count) / 2 * logs
    joint += mixture.log_prior.astype(np.float32)
    top = joint.max(1, keepdims=True)
    joint -= top
    chances = np.exp(np.maximum(joint, -40, out=joint), out=joint)
    total, count = chances.sum(1, keepdims=True), count.astype(float)
    constant = special.gammaln((freedom + count) / 2) - special.gammaln(freedom / 2)
    return (
        np.log(total) + top + constant - count / 2 * np.log(freedom / 2),
        np.divide(chances, total, out=chances),
        squares,
        logs,
    )


def _gradient(
    mixture: Mixture, energy: np.ndarray, present: np.ndarray, free_taps: np.ndarray
) -> tuple[float, Mixture]:
    """The log-likelihood and its gradient, by Fisher's identity."""
    densities, chances, squares, logs = _posterior(mixture, energy, present)
    spectra, prior, freedom = mixture.spectra, mixture.log_prior, mixture.freedom
    count = present.sum(1, keepdims=True)
    precisions = chances * (1 + count / float(freedom)) / (1 + squares)
    by_spectra = (precisions.T @ energy / spectra - chances.T @ present) / spectra / 2
    by_freedom = special.digamma((freedom + count) / 2) - special.digamma(freedom / 2)
    by_freedom += (np.vecdot(precisions, squares) - np.vecdot(chances, logs))[:, None]
    totals = chances.sum(0)

    def slope(name: str, step: np.ndarray | float = 1.0) -> np.ndarray:
        moved = mixture._replace(**{name: getattr(mixture, name) + 1e-6 * step})
        if name in ("flat_logit", "log_strength", "spectrum_logits"):
            return totals @ (moved.log_prior - prior) / 1e-6
        return np.vdot(by_spectra, moved.spectra - spectra) / 1e-6

    taps = np.zeros(free_taps.shape)
    taps[free_taps] = [
        slope("taps", step)
        for step in np.eye(taps.size).reshape(-1, *taps.shape)[free_taps.ravel()]
    ]
    shares = totals[1:].reshape(-1, len(_SPECTRA)).sum(0)
    return float(densities.sum()), Mixture(
        slope("log_scale"),
        taps,
        np.exp(mixture.log_freedom) * np.sum(by_freedom - count / freedom) / 2,
        slope("flat_logit"),
        slope("log_strength"),
        np.array([slope("bends", step) for step in np.eye(2)]),
        shares - shares.sum() * mixture.spectrum_shares,
        np.zeros(()),
        np.zeros(()),
    )


def fit(
    start: Mixture, blocks: Blocks, variance: np.ndarray, free_taps: np.ndarray, iterations: int
) -> tuple[Mixture, float]:
    """The likeliest mixture from `start`, and its negative log posterior."""
    energy, present = _energies(blocks, variance)
    ends = np.cumsum([0, *map(np.size, start)])

    def flat(*parts: np.ndarray | float) -> np.ndarray:
        values = np.empty(ends[-1])
        for part, a, b in zip(parts, ends, ends[1:], strict=False):
            values[a:b] = np.ravel(part)
        return values

    def unflat(values: np.ndarray) -> Mixture:
        parts = zip(start, ends, ends[1:], strict=False)
        return Mixture(*(values[a:b].reshape(np.shape(like)) for like, a, b in parts))

    stiffness = flat(0, 4.0**kernels.REACH * (kernels.REACH > 1), 0.5, 0.25, 0.1, 4, 1, 0, 0)
    # Steps of about one standard error make the problem round enough for few iterations.
    steps = (len(blocks) * flat(6, 60, 0.1, 0.05, 0.1, 1, 0.05, 1, 1) + stiffness) ** -0.5
    steps *= flat(1, free_taps, 1, 1, 1, 1, 1, 0, 0)
    first, usual = flat(*start), flat(*Mixture())

    def objective(moves: np.ndarray) -> tuple[float, np.ndarray]:
        values = first + steps * moves
        value, slopes = _gradient(unflat(values), energy, present, free_taps)
        away = values - usual
        return stiffness @ away**2 / 2 - value, steps * (stiffness * away - flat(*slopes))

    best = optimize.minimize(
        objective,
        0 * steps,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(*np.outer([-8, 8], 1 / (steps + 1e-9))),
        options={"maxfun": iterations, "gtol": 0.3, "ftol": 0},
    )
    volume = present.sum(1) @ np.log(variance) / 2
    return unflat(first + steps * best.x), float(best.fun + volume)


def read(mixture: Mixture, blocks: Blocks, variance: np.ndarray) -> Readings:
    """Each block's reading, where `variance` is what the mixture's scale multiplies."""
    (energy, present), spectra = _energies(blocks, variance), mixture.spectra.astype(np.float32)
    chances, share = _posterior(mixture, energy, present)[1], spectra[0] / spectra
    inverse, weights = (present * (chances @ each) for each in (share**2 / spectra, share**2))
    # The floor is taken back out, so that it does not pull the reading towards the model.
    noise = kernels.dct_spectrum(mixture.taps) ** 2 + 1e-6
    worth = np.float32(noise / (noise + _FAINT))
    seen, expected = worth * inverse * (energy - _FLOOR), worth * (weights - _FLOOR * inverse)
    weight = expected.sum(1, dtype=float) + 1e-12
    texture = 1 - (present * (chances @ share**3)).sum(1) / (weights.sum(1) + 1e-12)
    # The model of texture is rough, and its error does not average out. So blocks in quiet places
    # count for more, as their neighbours show: a block's own noise must not choose its weight.
    around = ndimage.correlate1d(texture, np.array([1, 2, 0, 2, 1]) / 6, mode="wrap")
    shares = np.maximum(_TOLERABLE_TEXTURE, np.quantile(around, _LEAST_TRUSTED))
    trust, quiet = (1 / (1 + (around / share) ** 4) for share in shares)
    return Readings(
        np.exp(mixture.log_scale) * variance * np.maximum(seen.sum(1), 0) / weight,
        weight * blocks.retained * trust / trust.max(),
        weight * blocks.retained * quiet / quiet.max(),
        texture,
        expected,
        seen / (expected + 1e-12),
    )
