"""From the mean of y, which a denoiser finds, to x. They differ under clipped or Rician noise."""

import jax
import jax.numpy as jnp
import numpy as np

from ssluq.compiling import quick_jit
from ssluq.linalg import divide
from ssluq.noise import Noise, Rician
from ssluq.noise.models import layer

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()


@quick_jit
def signal(
    noise: Noise, mean: jax.Array, spread: jax.Array, margin: jax.Array, one_sided: float
) -> jax.Array:
    """x, how far its interval reaches below and above it, and its error, stacked."""
    below = margin
    if rician := layer(noise, Rician):
        # An empty pixel can be missed on one side only. This is near Feldman and Cousins' interval.
        room = divide(rician.headroom(mean), margin)
        below *= jnp.interp(room, jnp.array([one_sided, 2]), jnp.array([one_sided, 1]))
    steps = jnp.stack([0 * mean, -below, margin, *(node * spread for node in _NODES)])
    image, lower, upper, *nodes = jax.lax.map(noise.signal, mean + steps)
    variance = sum(w * (x - image) ** 2 for w, x in zip(_NODE_WEIGHTS, nodes, strict=True))
    if rician:
        # The nodes at zero stand for empty pixels, whose real weight the frame itself shows.
        assumed = sum(w * (x <= rician.zero) for w, x in zip(_NODE_WEIGHTS, nodes, strict=True))
        extra = _weight_of_zero(divide(rician.headroom(mean), spread)) - assumed
        variance = divide(variance + extra * (image - rician.zero) ** 2, 1 + extra)
    # Many true values lie just at the end of the range, which rounding must not leave out.
    reaches = (jnp.maximum(each, 0) + 1e-5 for each in (image - lower, upper - image))
    return jnp.stack([image, *reaches, jnp.sqrt(jnp.maximum(variance, 0))])


def _weight_of_zero(heights: jax.Array) -> jax.Array:
    """ρφ(d), for estimates d standard errors over zero, under a flat prior with a mass ρ at zero.

    Their density is then proportional to ρφ(d) + Φ(d), so two counts give ρ: Φ integrates to 0.4
    below zero, and to 2.6 from there to 3.
    """
    below, above = jnp.sum(heights < 0), jnp.sum((heights > 0) & (heights < 3))
    mass = 2 * (2.2 * below / jnp.maximum(above - below, 0.1 * below + 1) - 0.4)
    return jnp.maximum(mass, 0) * jax.scipy.stats.norm.pdf(heights)
