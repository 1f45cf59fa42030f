"""Annealed Langevin dynamics (Song and Ermon, arXiv 1907.05600; Jalal et al., 2108.01368)."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ssluq import require, settings
from ssluq.observation import Observation
from ssluq.score.prior import Levels, Score

# The last level, as a share of the finest detail that the measurements resolve.
_RESOLUTION = 0.2


class _Problem(NamedTuple):
    """What a chain follows, where it starts, and its last level."""

    score: Score
    likelihood: Callable[[jax.Array, jax.Array], ArrayLike]
    start: jax.Array
    last: ArrayLike


class _State(NamedTuple):
    """A chain between two updates, with the move and the draw of noise that led there."""

    position: jax.Array
    move: jax.Array
    noise: jax.Array
    denoised: jax.Array


@dataclasses.dataclass(frozen=True)
class Langevin(settings.Static):
    """x ← x + αₜ(Aᵀ(y − Ax)/(σₙ² + γₜ²) + s(x; σₜ)) + √(2βαₜ) η, with momentum.

    σₜ falls geometrically, αₜ = εσₜ², and γₜ raises the noise σₙ to ‖A‖σₜ. Both terms then have
    a curvature of at most 1/σₜ², so one ε is stable on any problem, and nothing is left to tune.
    A chain takes `steps` · `repeats` passes of the score, and one more to denoise its end.

    Attributes:
      levels: Where the score is known, from `score.levels`.
      steps: The number of levels.
      repeats: The updates at each level.
      step_size: ε, as a share of the largest step that is stable: 1 + momentum.
      momentum: The share of each move that carries into the next. It speeds up the slow
        directions by 1 / (1 − momentum). Chains that give samples take less on a short schedule.
        A nearly linear score bears 0.8, but an image network can then start to oscillate.
      temperature: β. Only at 1 are the chains samples; near 0 they find a mode.
    """

    levels: Levels = (2.0**-7, 4.0)
    steps: int = 149
    repeats: int = 1
    step_size: float = 0.55
    momentum: float = 0.6
    temperature: float = 1.0

    def prior(self, key: jax.Array, score: Score, shape: Sequence[int], chains: int) -> jax.Array:
        """Independent samples of the prior, along the first axis."""
        problem = _Problem(score, lambda *_: 0.0, jnp.zeros(shape), self.levels[0])
        return self._samples(key, problem, chains)

    def posterior(
        self, key: jax.Array, score: Score, observation: Observation, chains: int
    ) -> jax.Array:
        """Independent samples of x given y, along the first axis."""
        samples = self._samples(key, self._given(score, observation), chains)
        return samples * observation.operator.field_of_view

    def mean(
        self, key: jax.Array, score: Score, observation: Observation, pairs: int = 1
    ) -> jax.Array:
        """The posterior mean, from pairs of chains with opposite noise, which mostly cancels.

        They keep their full momentum. On a short schedule that leaves no room for noise, and
        they find the mode, which for a Gaussian posterior is the same.
        """
        keys, signs = jax.random.split(key, pairs).repeat(2), jnp.tile(jnp.array([1, -1]), pairs)
        chain = functools.partial(self._chain, self._given(score, observation), self.momentum)
        return jax.vmap(chain)(keys, signs).mean(0) * observation.operator.field_of_view

    def _samples(self, key: jax.Array, problem: _Problem, chains: int) -> jax.Array:
        # Momentum is memory, and a chain must forget each level well before it reaches the next.
        momentum = jnp.minimum(self.momentum, self._fall(problem) ** 8)
        chain = functools.partial(self._chain, problem, momentum)
        return jax.vmap(chain)(jax.random.split(key, chains), jnp.ones(chains))

    def _fall(self, problem: _Problem) -> jax.Array:
        """The factor by which σ² falls in an update."""
        return jnp.divide(problem.last, self.levels[1]) ** (2 / (self.steps * self.repeats))

    def _given(self, score: Score, observation: Observation) -> _Problem:
        A, y = observation.operator, observation.checked().y
        norm = A.norm
        variance = jnp.maximum(observation.noise.variance(y), observation.noise_variance / 4)

        def likelihood(x: jax.Array, sigma: jax.Array) -> jax.Array:
            return A.adjoint((y - A(x)) / jnp.maximum(variance, jnp.square(norm * sigma)))

        low, high = self.levels
        resolved = jnp.sqrt(observation.noise_variance) / norm
        # Measurements that resolve nothing leave the prior, which needs its own low levels.
        last = jnp.clip(_RESOLUTION * resolved, low, (low * high) ** 0.5 / 2)
        return _Problem(score, likelihood, A.adjoint(y) / jnp.square(norm), last)

    def _chain(
        self, problem: _Problem, momentum: ArrayLike, key: jax.Array, sign: jax.Array
    ) -> jax.Array:
        score, likelihood, start, last = problem
        # Noise left over from higher levels takes the place of some fresh noise. Otherwise x is
        # noisier than the network is told, and the excess freezes in as detail.
        fresh = self.temperature * jnp.maximum(self._fall(problem) - momentum, 0)
        epsilon = self.step_size * (1 + momentum)
        sigmas = jnp.geomspace(self.levels[1], last, self.steps).repeat(self.repeats)

        def draw(index: ArrayLike) -> jax.Array:
            eta = jax.random.normal(jax.random.fold_in(key, index), start.shape, start.dtype)
            return sign * eta

        def update(state: _State, moment: tuple) -> tuple[_State, None]:
            x, (index, sigma) = state.position, moment
            alpha, eta = epsilon * sigma**2, draw(index + 2)
            s = require.real("the score", score(x, sigma), x.shape)
            # Sharing each draw between two updates makes a Gaussian's variance exact at any
            # step size (Grønbech-Jensen and Farago, arXiv 1212.1244).
            kick = jnp.sqrt(alpha * fresh / 2) * (state.noise + eta)
            move = momentum * state.move + alpha * (likelihood(x, sigma) + s) + kick
            return _State(x + move, move, eta, denoised=x + sigma**2 * s), None

        # The extra turn denoises the end of the chain, with no second copy of the network.
        moments = jnp.arange(len(sigmas) + 1), jnp.append(sigmas, last)
        spread = sigmas[0] * jnp.sqrt(fresh / (1 - momentum))
        state = _State(start + spread * draw(0), jnp.zeros_like(start), draw(1), denoised=start)
        # A derivative through the chain, as SURE takes, then stores no step's activations.
        return jax.lax.scan(jax.checkpoint(update, prevent_cse=False), state, moments)[0].denoised
