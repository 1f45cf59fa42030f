"""Gives deblurred images the fine detail that their spectrum's measured decay predicts.

A reconstruction lacks what the blur removed, so its bootstrap copies would be too easy, and no
test on the measurements could tell. The power that the blur passes is therefore fitted by
S(ω) = a ω⁻ᵇ exp(−cω²), a scene's power law seen through optics, and followed to Nyquist.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssluq.grid import Grid
from ssluq.linalg import LinearMap, divide
from ssluq.observation import Batch, Observation
from ssluq.operators import Operator
from ssluq.operators.convolution import Blur
from ssluq.uq.calibration.fourier import filtered, power, smooth

_EXPONENTS = np.linspace(0, 5, 26)
# No image is sharper than its pixels, each of which averages over a variance of 1/12.
_VARIANCES = np.geomspace(1 / 12, 100, 240)
# In cycles a window. Lower frequencies show the scene's layout, and not its detail.
_LOWEST_RING = 3
# A ring shows the signal if that makes up this much of its power.
_VISIBLE_SHARE = 0.2
# Spectra within this factor of each other differ by the fit's own scatter, and are left alone.
_SLACK = 2
_SMALLEST_SIDE = 16


def applies(observations: Batch, seconds: Batch | None) -> bool:
    """Whether these are single blurred images, large enough to show their spectrum."""
    A = observations[0].operator
    if seconds or not isinstance(A, Blur) or A.grid.space != A.grid.extent:
        return False
    return min(A.grid.sizes(A.shape)) - 2 * _margin(A) >= _SMALLEST_SIDE * A.factor


def counted(observations: Batch, seconds: Batch | None) -> jax.Array:
    """The pixels whose errors count: for these images, not those at a window's edge."""
    is_blur = applies(observations, seconds)
    return jnp.asarray(taper(observations[0].operator) > 0 if is_blur else True)


def _margin(blur: Blur) -> int:
    return math.ceil(max(blur.kernel.shape) // 2 / blur.factor) * blur.factor


def taper(blur: Operator) -> np.ndarray:
    """A Tukey window of unit mean square, so that a window's edges leak no power.

    It is zero on the pixels whose light wraps around, which in a window go unmeasured.
    """
    assert isinstance(blur, Blur)

    def line(size: int) -> np.ndarray:
        depth = np.minimum(np.arange(size), np.arange(size)[::-1]) - _margin(blur) + 0.5
        return np.sin(np.pi / 2 * np.clip(8 * depth / size, 0, 1)) ** 2

    window = functools.reduce(np.multiply.outer, map(line, blur.grid.sizes(blur.shape)))
    return np.expand_dims(window / np.sqrt(np.mean(window**2)), blur.grid.channels)


class _Rings(NamedTuple):
    """Rings of frequency, one cycle a window wide. `labels` holds the ring of each frequency."""

    labels: np.ndarray
    step: float

    @classmethod
    def of(cls, shape: tuple[int, ...], grid: Grid) -> "_Rings":
        sizes, spacing = grid.sizes(shape), np.divide(grid.spacing, min(grid.spacing))
        frequencies = np.meshgrid(*map(np.fft.fftfreq, sizes, spacing), indexing="ij")
        side = min(sizes * spacing)
        return cls(
            np.rint(side * np.linalg.norm(frequencies, axis=0)).astype(int), 2 * np.pi / side
        )

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels.ravel())

    def mean(self, values: jax.Array) -> jax.Array:
        return divide(jnp.zeros(len(self.counts)).at[self.labels].add(values), self.counts)


class _Spectra(NamedTuple):
    """Mean powers in each ring. That of y is expected to be `response @ S + noise`."""

    measured: jax.Array
    noise: jax.Array
    response: jax.Array
    estimated: jax.Array


def _spectra(observation: Observation, estimate: jax.Array) -> _Spectra:
    A, noise, grid = observation.operator, observation.noise, observation.operator.grid
    assert isinstance(A, Blur)
    fine, coarse = _Rings.of(A.shape, grid), _Rings.of(A.output_shape, grid)
    coarse_taper = taper(A)[(slice(None, None, A.factor),) * grid.rank]

    def tapered_power(x: jax.Array, window: np.ndarray) -> jax.Array:
        return power(window * (x - jnp.sum(window * x, grid.extent) / window.sum()), grid)

    def transfer(function: LinearMap, shape: tuple[int, ...]) -> jax.Array:
        impulse = jnp.zeros(shape).at[(0,) * grid.rank].set(math.prod(grid.sizes(shape)) ** 0.5)
        return power(function(impulse), grid)

    # Holes would scatter the strong low frequencies over all the others.
    y = jnp.where(A.mask, observation.y, A.measure(estimate))
    variance = jnp.mean(coarse_taper**2 * A.support * noise.variance(y))
    # Decimation folds each fine frequency onto a coarse one.
    folds = [
        np.rint(np.fft.fftfreq(size) * A.factor * folded).astype(int) % folded
        for size, folded in zip(fine.labels.shape, coarse.labels.shape, strict=True)
    ]
    passed = transfer(A.replace(factor=1).measure, A.shape) / A.factor**grid.rank
    response = jnp.zeros((len(coarse.counts), len(fine.counts)))
    response = response.at[coarse.labels[np.ix_(*folds)], fine.labels].add(passed)
    return _Spectra(
        measured=coarse.mean(tapered_power(y, coarse_taper)),
        noise=jnp.maximum(variance, 0) * coarse.mean(transfer(noise.colour, y.shape)),
        response=divide(response, coarse.counts[:, None]),
        estimated=fine.mean(tapered_power(estimate, taper(A))),
    )


def _fit_law(spectra: _Spectra, omega: np.ndarray, weights: np.ndarray) -> jax.Array:
    """S in each ring, by Whittle's likelihood: a grid of b and c, with the best a for each."""
    omega = np.maximum(omega / omega[_LOWEST_RING], 1) * omega[_LOWEST_RING]
    b, c = (grid.reshape(-1, 1) for grid in np.meshgrid(_EXPONENTS, _VARIANCES))
    logs = -b * jnp.log(omega) - c * jnp.square(omega)
    laws = jnp.exp(logs - logs[:, :1])
    signals = laws @ spectra.response.T
    # Float32 leaves this much in every ring, even with no noise.
    noise = spectra.noise + 1e-10 * spectra.measured.max() + 1e-30

    def update(_: int, a: jax.Array) -> jax.Array:
        expected = a[:, None] * signals + noise
        share = a[:, None] * signals / expected
        return a * divide((share * spectra.measured / expected) @ weights, share @ weights)

    start = divide(spectra.measured @ weights, signals @ weights)
    a = jax.lax.fori_loop(0, 40, update, start)
    expected = a[:, None] * signals + noise
    best = jnp.nanargmin((jnp.log(expected) + spectra.measured / expected) @ weights)
    return a[best] * laws[best]


class SignalSpectrum(NamedTuple):
    """Powers in each ring of frequency, one cycle a window wide.

    Attributes:
      true: That of the images, by the fitted law.
      estimated: That of their reconstructions.
      ceiling: The mean square of all that is extrapolated, if the power fell no further.
    """

    true: jax.Array
    estimated: jax.Array
    ceiling: jax.Array


def signal_spectrum(observations: Batch, estimates: jax.Array) -> SignalSpectrum:
    """Fits the spectrum of the images behind blurred `observations`."""
    A = observations[0].operator
    each = observations.map(lambda _, *pair: _spectra(*pair), jax.random.key(0), estimates)
    spectra = _Spectra(*(powers.mean(0) for powers in each))
    fine, counts = _Rings.of(A.shape, A.grid), _Rings.of(A.output_shape, A.grid).counts
    weights = counts * (np.arange(len(counts)) >= _LOWEST_RING)
    law = _fit_law(spectra, fine.step * np.arange(len(fine.counts)), weights / weights.sum())
    expected = spectra.response @ law + spectra.noise
    shares = divide(spectra.response * law, expected[:, None])
    rings = np.arange(len(law))
    last = jnp.max(jnp.where(shares.max(0) > _VISIBLE_SHARE, rings, 0))
    ceiling = law[last] * jnp.sum((rings > last) * fine.counts) / fine.counts.sum()
    return SignalSpectrum(law, spectra.estimated, ceiling)


def complete(
    key: jax.Array, observations: Batch, estimates: jax.Array, misses: jax.Array
) -> jax.Array:
    """Stand-ins for the true images: the `estimates`, with the spectrum that the data imply.

    Power that they lack is added as random detail, where the `misses` of a plain bootstrap are
    large. Power that they should not have is their own artefacts, and is filtered out.
    """
    A = observations[0].operator
    grid, rings = A.grid, _Rings.of(A.shape, A.grid)
    wanted, present, _ = signal_spectrum(observations, estimates)

    def by_frequency(values: jax.Array) -> jax.Array:
        return values.at[:_LOWEST_RING].set(0)[rings.labels]

    lacking = by_frequency(jnp.maximum(wanted - _SLACK * present, 0))
    detail = filtered(jax.random.normal(key, estimates.shape), jnp.sqrt(lacking), grid)
    energy = jax.vmap(lambda miss: smooth((taper(A) > 0) * miss**2, grid, 1.5)[0])(misses)
    detail *= jnp.sqrt(divide(energy, jnp.mean(energy * taper(A) ** 2)))

    excess = by_frequency(jnp.maximum(1 - jnp.sqrt(divide(_SLACK * wanted, present)), 0))
    # A smooth response makes a short filter, which cannot ring far into black surroundings.
    artefacts = filtered(
        estimates, smooth(excess, Grid(grid.axes[: grid.rank]), min(excess.shape) / 25)[0], grid
    )
    signals = estimates - artefacts + detail
    # An estimate rings faintly around bright objects. A copy would take that for light, and emit
    # photons where the real image had none.
    black = observations.map(lambda _, each: _black_level(each), key)
    return jnp.where(jnp.minimum(signals, estimates) - black < jnp.sqrt(energy), black, signals)


def _black_level(observation: Observation) -> jax.Array:
    """The value at which the noise variance falls to zero. Gaussian noise has none."""
    y = observation.y
    variance, slope = jax.jvp(observation.noise.variance, (y,), (jnp.ones_like(y),))
    levels = jnp.where(slope > 0, y - divide(variance, slope), -jnp.inf)
    return levels.min(observation.operator.grid.extent, keepdims=True)
