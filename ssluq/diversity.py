"""Whether a family of operators, taken together, measures every direction of a signal."""

import jax
import jax.numpy as jnp

from ssluq import linalg
from ssluq.groups import Group
from ssluq.observation import Batch, Observation

FULL = 0.98
"""From this share up, E[θᵀθ] counts as having full rank."""


@linalg.full_precision()
def measured_share(
    key: jax.Array,
    observations: Batch,
    group: Group = Group(),
    *,
    floor: float = 3e-3,
    probes: int = 2,
) -> jax.Array:
    """The rank of M = E[θᵀθ], as a share of the signal's size. No matrix is formed.

    θ runs over the operators of `observations`, each after a random element of `group`. They
    must be enough to span what the whole family does: some times n / m of them.

    Args:
      floor: Directions that M weighs much less than this, relative to its mean, do not count.
    """
    group_key, probe_key = jax.random.split(key)

    def metric(x: jax.Array) -> jax.Array:
        def term(key: jax.Array, observation: Observation) -> jax.Array:
            return observation.operator.after(group, key).normal(x)

        return observations.map(term, group_key).mean(0)

    def missed(signs: jax.Array) -> jax.Array:
        # δ(M + δ)⁻¹ is near 1 on the null space of M, and near 0 elsewhere.
        delta = floor * jnp.mean(signs * metric(signs))
        solved = linalg.conjugate_gradient(lambda x: metric(x) + delta * x, signs, tolerance=1e-2)
        return jnp.where(delta > 0, jnp.mean((delta * solved.x) ** 2), 1)

    shape = observations.stacked.operator.shape
    return 1 - jax.vmap(missed)(jax.random.rademacher(probe_key, (probes, *shape), float)).mean()
