"""Measures offsets that whole rows or columns share."""

import numpy as np
from scipy import ndimage

_MOST_PIXELS = 2**22
_SIGNIFICANCE = 4.0
_NEAR = 1.0 * (np.abs(np.arange(-7, 8)) > 2)


def variances(channel: np.ndarray, measured: np.ndarray, unit: float) -> np.ndarray:
    """The variance of the rows' offsets and of the columns', or 0, in `unit`s, of (N, H, W)."""
    frames = slice(None, None, channel.size // _MOST_PIXELS + 1)
    values = np.where(measured[frames], channel[frames] / unit, np.nan)
    # Frames that repeat a scene are no new evidence, but their differences hold no scene.
    return np.array(
        [
            _of_rows(each, len(each)) or _of_rows(np.diff(each, axis=0) / np.sqrt(2), 2)
            for each in (values, values.swapaxes(1, 2))
        ]
    )


def _of_rows(values: np.ndarray, repeats: int) -> float:
    """A stripe makes a row stand out from its two neighbours alike on the left and the right.

    So do a horizon and the lines of a building, but not in the quiet parts of the image.
    """
    values = values[:, : _MOST_PIXELS // values.shape[2]]
    half = values.shape[2] // 2
    if half < 8 or values.shape[1] < 16 or not len(values):
        return 0.0
    # For white offsets, this second difference has their variance.
    bends = np.diff(values[..., : 2 * half], 2, axis=1).reshape(-1, 2, half) / np.sqrt(6)
    counts = np.isfinite(bends).sum(2)
    enough = counts.min(1) >= half / 2
    if enough.sum() < 14:
        return 0.0
    bends = bends[enough]
    limit = 3 * np.sqrt(np.nanmean(bends**2))
    means = np.nanmean(np.clip(bends, -limit, limit), 2)
    # Rows count by how quiet those near them are, which leaves out the ones that share their terms.
    around = ndimage.correlate1d(means.mean(1) ** 2, _NEAR / _NEAR.sum(), mode="wrap")
    quiet = np.quantile(around, 0.4) + 1e-30
    weights = (quiet / np.maximum(around, quiet)) ** 2
    limit = 5 * np.median(np.abs(means))
    left, right = np.clip(means, -limit, limit).T
    shared, *squares = np.average([left * right, left**2, right**2], 1, weights)
    # Neighbouring rows share their terms, which about halves the number of independent ones.
    error = np.sqrt(2 * repeats * np.prod(squares) * np.sum((weights / weights.sum()) ** 2))
    return float(shared) if shared > _SIGNIFICANCE * error else 0.0
