"""How much of a new structure a reconstruction would keep: PET's recovery coefficient."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from numpy.typing import ArrayLike

from ssluq.observation import Estimator, Observation
from ssluq.uq.estimator import checked
from ssluq.uq.regions.functionals import Functionals
from ssluq.uq.regions.probing import quadratic_forms

# A network passes little of a change beyond this many pixels, and each product costs a pass.
_REACH, _PRODUCTS = 4, 4


def recovery(
    key: jax.Array, estimator: Estimator, observation: Observation, functionals: Functionals
) -> np.ndarray:
    """For each functional w, the share ⟨w, JAw⟩ / ⟨w, w⟩ of a faint structure w that survives."""
    estimator = checked(estimator)

    @jax.jit
    def respond(observation: Observation, structure: jax.Array) -> jax.Array:
        return response(key, estimator, observation, observation.operator(structure))

    return kept_share(functionals, functools.partial(respond, observation.checked()))


def response(
    key: jax.Array, estimator: Estimator, observation: Observation, change: jax.Array
) -> jax.Array:
    """The estimate's derivative along this change of the measurements."""
    return jax.jvp(lambda y: estimator(key, observation.with_y(y)), (observation.y,), (change,))[1]


def kept_share(functionals: Functionals, respond: Callable[[np.ndarray], ArrayLike]) -> np.ndarray:
    """`recovery`, given the estimate's response to a change in the signal."""
    kept = quadratic_forms(functionals, respond, _REACH, _PRODUCTS, is_capped=True)
    return kept / (functionals.squared_norms + 1e-300)
