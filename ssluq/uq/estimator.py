"""What every tool asks of the estimator that it is given."""

import jax

from ssluq import require
from ssluq.observation import Estimator, Observation


def checked(estimator: Estimator) -> Estimator:
    """The same estimator, which refuses a malformed observation or a misshapen result."""

    def estimate(key: jax.Array, observation: Observation) -> jax.Array:
        image = estimator(key, observation.checked())
        return require.real("the estimator's result", image, observation.operator.shape)

    return estimate
