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
from ssluq.uq.calibration import draws, extrapolation, quantiles, spread
from ssluq.uq.calibration.bars import Calibration, Diagnostics
from ssluq.uq.calibration.replicates import Evidence

# Errors over their foreseen size are close to logistic: Gaussians whose width is not quite known.
_QUANTILES = special.logit((1 + quantiles.LEVELS) / 2) * math.sqrt(3) / math.pi
_VARIANCE_OVER_SQUARED_MEAN = math.pi**2 / 3 / math.log(4) ** 2
# The standard deviation of the logarithm of an image's true MSE over the foreseen one:
# in denoising, and through an operator.
_STRAY, _INVERSE_STRAY = 0.25, 0.5


class Foresight(Calibration):
    """A `Calibration` that takes its scale from a `net`, at the cost of one pass.

    Attributes:
      noise_gain: What makes the noise level as large as the foreseen spread, on average.
    """

    net: Net
    noise_gain: jax.Array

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
            "noise_gain": 0.0,
        }
        arrays = {name: jax.device_put(np.array(each, np.float32)) for name, each in values.items()}
        diagnostics = jax.device_put([np.array(each, np.float32) for each in (1, [1, 1], 0, 1)])
        return cls(**arrays, diagnostics=Diagnostics(*diagnostics), net=net)

    def matched(self, calibration: Calibration, evidence: Evidence) -> "Foresight":
        """Joined with a `calibration` that was fitted to this `evidence`.

        In how large the error is, the two count by their precision. In where it lies they count
        equally, and so does the noise level: detail too faint to show can be anywhere.
        """
        counted = extrapolation.counted(evidence.observations, evidence.seconds)

        def totals(_: jax.Array, observation: Observation, estimate: jax.Array) -> jax.Array:
            s = counted * calibration.scale(observation, estimate)
            foreseen = counted * self.scale(observation, estimate)
            tested = calibration.replace(floors=jnp.zeros(3)).variances_at(observation, s)[..., :2]
            level = (foreseen > 0) * spread.noise_level(observation, estimate)
            return jnp.array([tested.sum(), *(jnp.sum(each**2) for each in (s, level, foreseen))])

        estimates = evidence.real.estimates[:, 0]
        sums = evidence.observations.map(totals, jax.random.key(0), estimates).sum(0)
        tested, regressed, noisy = divide(sums[:3], sums[3])
        # As under Student's t, the further apart they are, the less the foreseen one counts.
        stray = (2 * _INVERSE_STRAY**2 + jnp.log(tested / self.gains[0] + 1e-9) ** 2) / 3
        say = stray / (stray + jnp.log1p(calibration.doubt**2))
        gain = tested**say * self.gains[0] ** (1 - say)
        kept = "floors", "ball", "doubt", "spectrum", "diagnostics"
        return self.replace(
            weights=divide(calibration.weights, jnp.sqrt(regressed)),
            noise_gain=divide(1.0, jnp.sqrt(noisy)),
            gains=jnp.array([gain, gain, regressed * calibration.gains[2]]),
            **{name: getattr(calibration, name) for name in kept},
        )

    def scale(self, observation: Observation, estimate: jax.Array) -> jax.Array:
        return self.joined(observation, estimate, self.net.with_spread(observation)[1])

    def joined(self, observation: Observation, estimate: jax.Array, own: jax.Array) -> jax.Array:
        """s, from the net's `own` spread in a pass that was already made."""
        if not self.weights.size:
            return own
        regressed = Calibration.scale(self, observation, estimate)
        level = self.noise_gain * spread.noise_level(observation, estimate)
        return jnp.sqrt((own**2 + regressed**2 + level**2) / 3)

    def _spectrum(self, key: jax.Array, observation: Observation, estimate: jax.Array) -> jax.Array:
        y = observation.noise.sample(jax.random.fold_in(key, 2), observation.operator(estimate))
        replicate, scale = self.net.with_spread(observation.with_y(y))
        return draws.spectrum(divide(replicate - estimate, scale)[jnp.newaxis])
