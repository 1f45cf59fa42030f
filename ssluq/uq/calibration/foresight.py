"""Error bars whose local scale is the one that the starting network foresees.

It learned the size of its errors from their true values on generated scenes, so it knows where
detail is lost or aliases, as no regression on a reconstruction can.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from ssluq.linalg import divide
from ssluq.networks import Net
from ssluq.observation import Observation
from ssluq.uq.calibration import draws, extrapolation, quantiles
from ssluq.uq.calibration.bars import Calibration, Diagnostics
from ssluq.uq.calibration.replicates import Evidence

# Errors over their foreseen size are close to logistic: Gaussians whose width is not quite known.
_QUANTILES = special.logit((1 + quantiles.LEVELS) / 2) * math.sqrt(3) / math.pi
_VARIANCE_OVER_SQUARED_MEAN = math.pi**2 / 3 / math.log(4) ** 2
# The standard deviation of the logarithm of an image's true MSE over the foreseen one.
_STRAY = 0.25


class Foresight(Calibration):
    """A `Calibration` that takes its scale from a `net`, at the cost of one pass."""

    net: Net

    @classmethod
    def of(cls, net: Net) -> "Foresight":
        """The errors as they are on generated scenes."""
        values = {
            "weights": [],
            "odds": 0.5,
            "gains": np.multiply([1, 1, 0], _VARIANCE_OVER_SQUARED_MEAN),
            "floors": np.zeros(3),
            "quantiles": np.tile(_QUANTILES, (3, 1)),
            "ball": np.exp(_STRAY * special.ndtri(quantiles.LEVELS)),
            "doubt": _STRAY,
            "spectrum": [],
        }
        arrays = {name: jax.device_put(np.array(each, np.float32)) for name, each in values.items()}
        diagnostics = jax.device_put([np.array(each, np.float32) for each in (1, [1, 1], 0, 1)])
        return cls(**arrays, diagnostics=Diagnostics(*diagnostics), net=net)

    def matched(self, calibration: Calibration, evidence: Evidence) -> "Foresight":
        """With the total error, and the doubts, of a `calibration` fitted to this `evidence`."""
        counted = extrapolation.counted(evidence.observations, evidence.seconds)

        def totals(_: jax.Array, observation: Observation, estimate: jax.Array) -> jax.Array:
            # The floor is kept as it is, so only what grows with the scale is matched.
            growing = calibration.replace(floors=0 * calibration.floors)
            variances = counted[..., None] * growing.variances(observation, estimate)
            squares = counted * self.scale(observation, estimate) ** 2
            return jnp.array([variances[..., :2].sum(), variances[..., 2].sum(), squares.sum()])

        estimates = evidence.real.estimates[:, 0]
        sums = evidence.observations.map(totals, jax.random.key(0), estimates).sum(0)
        tested, unidentified = divide(sums[:2], sums[2])
        kept = "floors", "ball", "doubt", "diagnostics"
        return self.replace(
            gains=jnp.array([tested, tested, unidentified]),
            **{name: getattr(calibration, name) for name in kept},
        )

    def scale(self, observation: Observation, estimate: jax.Array) -> jax.Array:
        return self.net.with_spread(observation)[1]

    def _spectrum(self, key: jax.Array, observation: Observation, estimate: jax.Array) -> jax.Array:
        y = observation.noise.sample(jax.random.fold_in(key, 2), observation.operator(estimate))
        replicate, scale = self.net.with_spread(observation.with_y(y))
        return draws.spectrum(divide(replicate - estimate, scale)[jnp.newaxis])
