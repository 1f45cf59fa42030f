"""The family of correlations that is fitted: separably filtered noise plus white noise.

A `shape` is seven numbers: the three outer taps of a symmetric vertical filter whose centre tap
is one, the same for a horizontal filter, and the logit of the white share of the variance. That
spans blur, binning, streaks and sharpening. The empty shape is white noise.
"""

import numpy as np
import scipy

from ssluq.noise.blocks import DCT, SIDE

SIZE = 7
WHITE = np.zeros(0)
PRIOR = np.array([0.3, 0.0, 0.0, 0.3, 0.0, 0.0, -2.0])
SPREAD = np.array([0.5, 0.3, 0.05, 0.5, 0.3, 0.05, 3.0])
STARTS = np.array(
    [
        [0.2, 0.0, 0.0, 0.2, 0.0, 0.0, -1.0],
        [0.5, 0.05, 0.0, 0.5, 0.05, 0.0, -4.0],
        [0.8, 0.2, 0.0, 0.8, 0.2, 0.0, -1.0],
        [0.7, 0.25, 0.04, 0.7, 0.25, 0.04, -7.0],
        [0.0, 0.0, 0.0, 0.9, 0.5, 0.0, -2.0],
        [0.9, 0.5, 0.0, 0.0, 0.0, 0.0, -2.0],
    ]
)

# The variance of each 1-D DCT coefficient, as a linear map of the correlation at lags 0 to 7.
_LAGS_TO_DCT = np.array([np.correlate(row, row, "full")[SIDE - 1 :] for row in DCT])
_LAGS_TO_DCT[:, 1:] *= 2


def _filters(shape: np.ndarray) -> np.ndarray:
    outer = shape[:6].reshape(2, 3)
    taps = np.hstack([outer[:, ::-1], np.ones((2, 1)), outer])
    return taps / np.linalg.norm(taps, axis=1, keepdims=True)


def correlation(shape: np.ndarray) -> np.ndarray:
    """The correlation at lags 0 to 7 down and across, (8, 8)."""
    lags = np.zeros((SIDE, SIDE))
    if len(shape):
        down, across = (np.correlate(taps, taps, "full")[SIZE - 1 :] for taps in _filters(shape))
        lags[:SIZE, :SIZE] = scipy.special.expit(-shape[6]) * np.outer(down, across)
    lags[0, 0] = 1
    return lags


def dct_spectrum(shape: np.ndarray) -> np.ndarray:
    """The variance of the 64 DCT coefficients of a block of this noise, at unit variance."""
    return (_LAGS_TO_DCT @ correlation(shape) @ _LAGS_TO_DCT.T).ravel()


def autocorrelation(spectrum: np.ndarray) -> np.ndarray:
    """Inverts `dct_spectrum`, giving the correlation at lags −4 to 4, (9, 9)."""
    inverse = np.linalg.inv(_LAGS_TO_DCT)[np.abs(np.arange(-4, 5))]
    lags = inverse @ spectrum.reshape(SIDE, SIDE) @ inverse.T
    return lags / lags[4, 4]


def kernel(shape: np.ndarray) -> np.ndarray:
    """One 7 × 7 filter of unit norm whose output has, as nearly as it can, this correlation."""
    mirror = np.abs(np.arange(1 - SIZE, SIZE))
    target = correlation(shape)[np.ix_(mirror, mirror)]

    def misfit(taps: np.ndarray) -> np.ndarray:
        taps = taps.reshape(SIZE, SIZE)
        return (scipy.signal.correlate2d(taps, taps) - target).ravel()

    # The spectrum's root suits much white noise, and the filter itself suits spectra with zeros.
    root = np.fft.ifft2(np.sqrt(np.abs(np.fft.fft2(target)))).real
    starts = np.fft.fftshift(root)[3:-3, 3:-3], np.outer(*_filters(shape))
    fits = [scipy.optimize.least_squares(misfit, start.ravel(), max_nfev=15) for start in starts]
    taps = min(fits, key=lambda fit: fit.cost).x.reshape(SIZE, SIZE)
    return taps / np.linalg.norm(taps)
