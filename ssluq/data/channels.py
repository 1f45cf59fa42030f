"""MIMO channels from the clustered delay line (CDL) models of 3GPP TR 38.901, §7.7.1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssluq.errors import check_name
from ssluq.operators import to_real


class _Profile(NamedTuple):
    """Angles are zeniths in degrees, of departure and then of arrival.

    Attributes:
      spreads: The angular spread within a cluster.
      direct: Whether the first cluster is the line of sight, a single ray.
      clusters: Each one's power in dB, and its two angles.
    """

    spreads: tuple[float, float]
    direct: bool
    clusters: tuple[tuple[float, float, float], ...]


# fmt: off
_PROFILES = {
    "A": _Profile((3.0, 3.0), False, (
        (-13.4, 50.2, 125.4), (0.0, 93.2, 91.3), (-2.2, 93.2, 91.3), (-4.0, 93.2, 91.3),
        (-6.0, 122.0, 94.0), (-8.2, 122.0, 94.0), (-9.9, 122.0, 94.0), (-10.5, 150.2, 47.1),
        (-7.5, 55.2, 56.0), (-15.9, 26.4, 30.1), (-6.6, 126.4, 58.8), (-16.7, 171.6, 26.0),
        (-12.4, 151.4, 49.2), (-15.2, 157.2, 143.1), (-10.8, 47.2, 117.4), (-11.3, 40.4, 122.7),
        (-12.7, 43.3, 123.2), (-16.2, 161.8, 32.6), (-18.3, 10.8, 27.2), (-18.9, 16.7, 15.2),
        (-16.6, 171.7, 146.0), (-19.9, 22.7, 150.7), (-29.7, 144.9, 156.1),
    )),
    "B": _Profile((3.0, 7.0), False, (
        (0.0, 105.8, 78.9), (-2.2, 105.8, 78.9), (-4.0, 105.8, 78.9), (-3.2, 115.3, 63.3),
        (-9.8, 119.3, 59.9), (-1.2, 103.2, 67.5), (-3.4, 103.2, 67.5), (-5.2, 103.2, 67.5),
        (-7.6, 118.2, 82.6), (-3.0, 102.0, 66.3), (-8.9, 100.4, 61.6), (-9.0, 98.3, 58.0),
        (-4.8, 103.4, 78.2), (-5.7, 102.5, 82.0), (-7.5, 101.4, 62.4), (-1.9, 103.0, 78.0),
        (-7.6, 100.0, 60.9), (-12.2, 115.2, 82.9), (-9.8, 100.5, 60.8), (-11.4, 119.6, 57.3),
        (-14.9, 118.7, 59.9), (-9.2, 117.8, 60.1), (-11.3, 115.7, 62.3),
    )),
    "C": _Profile((3.0, 7.0), False, (
        (-4.4, 97.2, 87.6), (-1.2, 98.6, 72.1), (-3.5, 98.6, 72.1), (-5.2, 98.6, 72.1),
        (-2.5, 100.6, 70.1), (0.0, 99.2, 75.3), (-2.2, 99.2, 75.3), (-3.9, 99.2, 75.3),
        (-7.4, 105.2, 67.4), (-7.1, 95.3, 63.8), (-10.7, 106.1, 71.4), (-11.1, 93.5, 60.5),
        (-5.1, 103.7, 90.6), (-6.8, 104.2, 60.1), (-8.7, 93.0, 61.0), (-13.2, 104.2, 100.7),
        (-13.9, 94.9, 62.3), (-13.9, 93.1, 66.7), (-15.8, 92.2, 52.9), (-17.1, 106.7, 61.8),
        (-16, 93.0, 51.9), (-15.7, 92.9, 61.7), (-21.6, 105.2, 58.0), (-22.8, 107.8, 57.0),
    )),
    "D": _Profile((3.0, 3.0), True, (
        (-0.2, 98.5, 81.5), (-13.5, 98.5, 81.5), (-18.8, 85.5, 86.9), (-21.0, 85.5, 86.9),
        (-22.8, 85.5, 86.9), (-17.9, 97.5, 79.4), (-20.1, 97.5, 79.4), (-21.9, 97.5, 79.4),
        (-22.9, 98.5, 78.2), (-27.8, 88.4, 73.6), (-23.6, 91.3, 78.3), (-24.8, 103.8, 87.0),
        (-30.0, 80.3, 70.6), (-27.7, 86.5, 72.9),
    )),
}
# fmt: on
_HALF = np.array([0.0447, 0.1413, 0.2492, 0.3715, 0.5129, 0.6797, 0.8844, 1.1481, 1.5195, 2.1551])
_OFFSETS = np.concatenate([_HALF, -_HALF])


def cdl_channel(
    key: jax.Array, profile: str = "C", receivers: int = 16, transmitters: int = 64
) -> jax.Array:
    """One narrowband channel (receivers, transmitters, 2), whose entries have unit mean power.

    Both arrays are vertical, with half a wavelength between antennas.
    """
    check_name("CDL profile", profile, _PROFILES)
    spreads, direct, clusters = _PROFILES[profile]
    decibels, *centres = np.transpose(clusters)
    powers = np.outer(10 ** (decibels / 10), np.full(len(_OFFSETS), 1 / len(_OFFSETS)))
    offsets = np.tile(_OFFSETS, (len(clusters), 1))
    if direct:
        powers[0], offsets[0] = powers[0].sum() * (np.arange(len(_OFFSETS)) == 0), 0

    def steering(side: int, antennas: int) -> jax.Array:
        zeniths = np.radians(centres[side][:, None] + spreads[side] * offsets)
        return jnp.asarray(np.exp(1j * np.pi * np.cos(zeniths)[..., None] * np.arange(antennas)))

    phase_key, pairing_key = jax.random.split(key)
    phases = jnp.exp(2j * jnp.pi * jax.random.uniform(phase_key, powers.shape))
    pairing = jnp.argsort(jax.random.uniform(pairing_key, powers.shape))
    arrivals = jnp.take_along_axis(steering(1, receivers), pairing[..., None], 1)
    gains = np.sqrt(powers / powers.sum()) * phases
    return to_real(jnp.einsum("cr,cri,crj->ij", gains, arrivals, steering(0, transmitters)))


def qpsk(key: jax.Array, transmitters: int = 64, pilots: int = 38) -> jax.Array:
    """Random pilot symbols of unit modulus, for `operators.pilots`."""
    return jnp.exp(0.5j * jnp.pi * (jax.random.randint(key, (transmitters, pilots), 0, 4) + 0.5))
