"""The correlations that are fitted: white noise through a filter with both mirror symmetries.

Such a filter is its 4 × 4 quadrant of `taps`, from the centre outwards. That spans blur, binning,
streaks, sharpening, interpolation and demosaicing.
"""

import numpy as np
from scipy import signal

from ssluq.noise.estimation.blocks import DCT, SIDE

QUADRANT = 4
WHITE = np.pad([[1.0]], (0, QUADRANT - 1))
REACH = np.indices(WHITE.shape).sum(0)  # Each tap's steps from the centre.

_MIRROR = np.abs(np.arange(1 - QUADRANT, QUADRANT))
_FREQUENCIES = 2 * SIDE  # Enough that no lag of a block wraps onto one of the filter.
_WAVES = np.exp(-2j * np.pi * np.outer(range(_FREQUENCIES), range(SIDE)) / _FREQUENCIES)
# The filter's response along one axis, and how much of each frequency a DCT coefficient holds.
_RESPONSE = _WAVES[:, :QUADRANT].real * [1, 2, 2, 2]
_LEAKAGE = np.abs(DCT @ _WAVES.T) ** 2 / _FREQUENCIES

# The variance of each 1-D DCT coefficient, as a linear map of the correlation at lags 0 to 7.
_LAGS_TO_DCT = np.array([np.correlate(row, row, "full")[SIDE - 1 :] for row in DCT])
_LAGS_TO_DCT[:, 1:] *= 2


def dct_spectrum(taps: np.ndarray) -> np.ndarray:
    """The variance of the 64 DCT coefficients of a block of this noise, at unit variance."""
    power = (_RESPONSE @ taps @ _RESPONSE.T) ** 2
    return (_LEAKAGE @ power @ _LEAKAGE.T).ravel() / power.mean()


def kernel(taps: np.ndarray) -> np.ndarray:
    """The whole 7 × 7 filter, of unit norm."""
    whole = taps[np.ix_(_MIRROR, _MIRROR)]
    return whole / np.linalg.norm(whole)


def bell(nearest: float) -> np.ndarray:
    """The taps along one axis of the Gaussian blur that correlates neighbours by `nearest`."""
    widths = np.linspace(0.2, 1.5, 66)[:, None]
    lines = np.exp(-((_MIRROR / widths) ** 2) / 2)
    correlations = np.sum(lines[:, 1:] * lines[:, :-1], 1) / np.sum(lines**2, 1)
    width = np.interp(nearest, correlations, widths[:, 0])
    return np.exp(-((np.arange(QUADRANT) / width) ** 2) / 2)


def correlation(taps: np.ndarray) -> np.ndarray:
    """The correlation at lags 0 to 6 down and across."""
    return signal.correlate2d(kernel(taps), kernel(taps))[len(_MIRROR) - 1 :, len(_MIRROR) - 1 :]


def autocorrelation(spectrum: np.ndarray) -> np.ndarray:
    """Inverts `dct_spectrum`, giving the correlation at lags −4 to 4, (9, 9)."""
    inverse = np.linalg.inv(_LAGS_TO_DCT)[np.abs(np.arange(-4, 5))]
    lags = inverse @ spectrum.reshape(SIDE, SIDE) @ inverse.T
    return lags / lags[4, 4]
