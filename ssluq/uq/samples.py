"""Intervals from posterior samples. They are as right as the prior that the samples came from."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.special import logit
from jax.typing import ArrayLike
from scipy import special

from ssluq import require
from ssluq.errors import InputError

# They span the levels that float32 can tell from 1.
_LOG_ODDS = np.linspace(-17, 17, 681)


class Samples(struct.PyTreeNode):
    """Independent draws of x given y, along the first axis of `draws`."""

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
