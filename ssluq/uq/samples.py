"""Intervals from draws of the signal, or of an estimate's error."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.special import logit
from jax.typing import ArrayLike
from scipy import special

from ssluq import require
from ssluq.errors import InputError
from ssluq.uq.conformal import conformal_quantile

# They span the levels that float32 can tell from 1.
_LOG_ODDS = np.linspace(-17, 17, 681)


class ErrorSamples(struct.PyTreeNode):
    """An `estimate` x̂, and draws of its whole error x̂ − x along the first axis of `errors`.

    An interval at `level` needs level / (1 − level) draws. With fewer it is infinite.
    """

    estimate: jax.Array
    errors: jax.Array

    def interval(self, level: ArrayLike = 0.9) -> tuple[jax.Array, jax.Array]:
        """An interval for each entry of x."""
        margin = conformal_quantile(jnp.abs(self.errors), level)
        return self.estimate - margin, self.estimate + margin

    def mse_bound(self, level: ArrayLike = 0.9) -> jax.Array:
        """The error ball for the whole signal, as a bound on ‖x̂ − x‖²/n."""
        return conformal_quantile(jax.vmap(jnp.mean)(self.errors**2), level)

    def of(self, function: Callable[[jax.Array], jax.Array]) -> "ErrorSamples":
        """The estimate of `function(x)`, such as a region's mean, and the draws of its error."""
        estimate = function(self.estimate)
        return ErrorSamples(estimate, estimate - jax.vmap(function)(self.estimate - self.errors))


class Samples(struct.PyTreeNode):
    """Independent draws of x given y, along the first axis. They are as right as their prior."""

    draws: jax.Array

    @property
    def mean(self) -> jax.Array:
        return require.real("draws", self.draws).mean(0)

    @property
    def spread(self) -> jax.Array:
        """Each entry's posterior standard deviation."""
        if len(self.draws) < 2:
            raise InputError(f"a spread needs two or more draws, not {len(self.draws)}")
        return require.real("draws", self.draws).std(0, ddof=1)

    def interval(self, level: ArrayLike = 0.9) -> tuple[jax.Array, jax.Array]:
        """Student's interval for one more draw of each entry. Two samples are enough for it."""
        require.level(level)
        t = _student(level, len(self.draws) - 1)
        margin = t * self.spread * jnp.sqrt(1 + 1 / len(self.draws))
        return self.mean - margin, self.mean + margin


def _student(level: ArrayLike, freedom: int) -> jax.Array:
    """The quantile of |t|. JAX has none, so SciPy's is tabled where it is nearly a line."""
    table = np.log(-special.stdtrit(freedom, special.expit(-_LOG_ODDS) / 2))
    return jnp.exp(jnp.interp(logit(1.0 * level), _LOG_ODDS, table, -jnp.inf, jnp.inf))
