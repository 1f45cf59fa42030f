"""Scores candidates on one frame, by how much more they err than our own result x̂.

With δ a candidate's difference from x̂, and the correction B of `uq.debiased`, that excess is

    ‖δ‖² − 2⟨δ, B(y − Ax̂)⟩ + 2⟨δ, Bε⟩ + 2⟨δ, (I − BA)(x̂ − x)⟩.

The third term is Stein's, and is zero if y is a second capture. The last is in directions that A
barely sees: there a share β of δ is taken to be right, as hidden measurements show. For denoising
this is the difference of two SUREs, in which a doubtful noise level nearly cancels.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssluq import problems
from ssluq.compiling import quick_jit
from ssluq.errors import InputError
from ssluq.estimators import STEP
from ssluq.observation import Observation
from ssluq.reconstruction import Result
from ssluq.uq.debiased import Correction, measured

PROBES = 4
_DRAWS, _BLOCKS = 24, 16
_SPLITS, _HIDDEN_SHARE = 4, 0.08
# Untested, β is near 0 if x̂ is the posterior mean, but could favour a candidate: its deviation.
_UNTESTED = 0.3

Reconstructor = Callable[[dict[str, Any]], np.ndarray]


class Score(NamedTuple):
    """A candidate's `image`, and its mean squared error less our own.

    Attributes:
      luck, doubt: Independent parts of the error of that `excess`, which are alike for all the
        candidates, so that they cancel between like ones. Those of `doubt` recur in every frame.
    """

    image: np.ndarray
    excess: float
    luck: np.ndarray
    doubt: np.ndarray


class Judge:
    """What one frame's candidates share: our result, and the probes with its response to them."""

    def __init__(self, ours: Result, second: Observation | None) -> None:
        self.ours, self.readout, self.frame = ours, ours.readout, ours.readout.frame
        self.problem, self.is_paired = problems.BY_NAME[self.frame.scan.kind], second is not None
        self.observation, self.key = self.readout.observation, jax.random.key(self.frame.seed)
        self.key = jax.random.fold_in(self.key, self.frame.index)
        self.correction = Correction(second or self.observation, self.readout.errors)
        self.shown = self.readout.forward(self.correction.of(self.readout.estimate))
        self.counted = np.ones(ours.image.shape, bool)
        if self.problem.denoises and ours.image.shape == self.observation.y.shape:
            self.counted = np.asarray(self.observation.operator.support)

    def score(self, reconstructor: Reconstructor) -> Score:
        """It is called once, `PROBES` times more with no second capture, and on any splits."""
        image = self._run(reconstructor)
        delta = np.where(self.counted, image - self.ours.image, 0)
        stein, probing = self._stein(reconstructor, image)
        unseen, guessing = self._unseen(reconstructor, delta)
        excess = np.vdot(delta, delta - 2 * self.shown) + 2 * (stein + unseen)
        luck = np.append(self._projected(delta, self._noises), probing)
        doubt = np.append(guessing, stein * float(self.observation.noise.uncertainty))  # type: ignore[arg-type]
        count = self.counted.sum()
        return Score(image, excess / count, 2 * luck / count, 2 * doubt / count)

    def _run(
        self, reconstructor: Reconstructor, change: Any = 0.0, hidden: Any = False
    ) -> np.ndarray:
        where = self.frame.scan, self.frame.index
        returned = reconstructor(self.problem.arguments(*where, change, hidden))
        image = self.problem.as_result(*where, returned, self.ours.image)
        if not np.isfinite(image[self.counted]).all():
            raise InputError("returned NaN or infinite values")
        return image

    def _keys(self, purpose: int, count: int) -> jax.Array:
        return jax.random.split(jax.random.fold_in(self.key, purpose), count)

    def _projected(self, delta: np.ndarray, field: Callable[[jax.Array], np.ndarray]) -> np.ndarray:
        """Parts whose squares sum to the variance of ⟨δ, field⟩."""
        sums = [np.vdot(delta, self.readout.forward(field(key))) for key in self._keys(0, _DRAWS)]
        return np.array(sums) / np.sqrt(_DRAWS)

    def _noises(self, key: jax.Array) -> np.ndarray:
        return self.correction(_noise(key, self.correction.observation, self.readout.estimate))

    @functools.cached_property
    def _probes(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Draws η of the noise, each with Bη and our own response."""
        forward, estimate = self.readout.forward, self.readout.estimate
        draws = [np.asarray(_noise(k, self.observation, estimate)) for k in self._keys(1, PROBES)]
        return [(η, forward(self.correction(η)), forward(self.readout.response(η))) for η in draws]

    def _stein(self, reconstructor: Reconstructor, image: np.ndarray) -> tuple[float, np.ndarray]:
        """E⟨δ, Bε⟩, and the parts of its error."""
        if self.is_paired:
            return 0.0, np.zeros(0)
        sums = []
        for noise, shown, own in self._probes:
            slope = (self._run(reconstructor, STEP * noise) - image) / STEP - own
            terms = np.where(self.counted, slope * shown, 0)
            sums.append([block.sum() for block in np.array_split(terms.ravel(), _BLOCKS)])
        means = np.mean(sums, 0)
        # Half of one probe's variance is that of ⟨δ, Bε⟩ itself, through δ's dependence on ε.
        return means.sum(), np.ravel(sums - means) * np.sqrt((1 / 2 + 1 / PROBES) / (PROBES - 1))

    def _unseen(self, reconstructor: Reconstructor, delta: np.ndarray) -> tuple[float, np.ndarray]:
        """⟨δ, (I − BA)(x̂ − x)⟩, and the parts of its error."""
        if self.problem.denoises:
            return 0.0, np.zeros(0)

        def missed(x: np.ndarray) -> np.ndarray:
            return x - self.correction.seen(x)

        def white(key: jax.Array) -> np.ndarray:
            return missed(np.asarray(jax.random.normal(key, self.readout.estimate.shape)))

        energy = max(np.vdot(delta, self.readout.forward(missed(self.readout.backward(delta)))), 0)
        share, deviation = self._right_share(reconstructor)
        parts = self._projected(delta, white)
        return -share * energy, deviation * energy * parts / (np.linalg.norm(parts) + 1e-300)

    @functools.cached_property
    def _splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Hidden entries, each with our estimate from the rest. A blur's would test nothing new."""
        if self.is_paired or self.problem.footprint == "neighbourhood":
            return []
        A = self.observation.operator.restrict(self.frame.counted)
        masks = (A.split(key, _HIDDEN_SHARE) & A.support for key in self._keys(2, _SPLITS))
        return [(mask, self.readout.without(mask)) for mask in map(np.asarray, masks)]

    def _right_share(self, reconstructor: Reconstructor) -> tuple[float, float]:
        """β and its deviation, by regressing our hidden residuals on the candidate's difference."""
        A, readout, products = self.observation.operator, self.readout, [np.zeros((2, 1))]
        together = tuple(axis for axis, size in enumerate(A.split_shape) if size == 1)
        for hidden, estimate in self._splits:
            moved = readout.backward(self._run(reconstructor, hidden=hidden) - self.ours.image)
            apart = hidden * np.float64(measured(A, readout.estimate + moved - estimate))
            residual = self.observation.y - np.float64(measured(A, estimate))
            products.append(
                np.array([(apart * each).sum(together).ravel() for each in (residual, apart)])
            )
        agreed, squares = np.concatenate(products, 1)
        if not squares.any():
            return 0.0, _UNTESTED
        share = agreed.sum() / squares.sum()
        variance = np.sum((agreed - share * squares) ** 2) / squares.sum() ** 2
        weight = _UNTESTED**2 / (_UNTESTED**2 + variance)
        return weight * share, np.sqrt(weight * variance)


@quick_jit
def _noise(key: jax.Array, observation: Observation, estimate: jax.Array) -> jax.Array:
    """Gaussian steps, which dither a function that rounds, of the size in Stein's identity."""
    y, A, noise = observation.y, observation.operator, observation.noise
    std = jnp.sqrt(jnp.maximum(noise.stein_weight(y, A(estimate)), 0))
    return A.masked(std * noise.colour(jax.random.normal(key, y.shape)))
