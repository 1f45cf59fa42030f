"""Takes the camera's offset and noise out of a measured point spread function."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, stats

from ssluq.problems.checks import check_kernel

# A smaller kernel has no room for a background beside its peak.
_SMALLEST_SIDE = 7
# In standard deviations: noise passes it at one pixel in 150,000.
_SIGNIFICANT = 4.5
# In pixels. Wings too faint to show in one pixel are sought at this scale.
_WING_WIDTH = 2.0


def clean_psf(kernel: ArrayLike) -> tuple[np.ndarray, str]:
    """The kernel without its background, scaled to sum to one, and a sentence if it had one.

    Left in, an offset acts as a box blur that can outweigh the peak. A kernel whose edge is
    neither a plateau nor noise is taken as exact, and only scaled. Shape and centre are kept.
    """
    kernel = np.asarray(kernel)
    check_kernel(kernel)
    kernel, words = kernel.astype(float), ""
    if min(kernel.shape) >= _SMALLEST_SIDE:
        offset, sigma = _background(kernel)
        light = _significant(kernel - offset, sigma)
        if (offset or sigma) and light.sum() > 0:
            kernel = light
            noise = f" and background noise of {sigma:.3g}" if sigma else ""
            words = f"The kernel lost an offset of {offset:.4g}{noise}, and was scaled to sum to 1."
    return (kernel / kernel.sum()).astype(np.float32), words


def _background(kernel: np.ndarray) -> tuple[float, float]:
    """The offset and the noise level, or zeros if the kernel's edge is part of the blur."""
    edge = np.concatenate([kernel[0], kernel[-1], kernel[1:-1, 0], kernel[1:-1, -1]])
    rows, columns = (np.linspace(-1, 1, size) for size in kernel.shape)
    radius = np.hypot(rows[:, None], columns)
    corners = kernel[radius >= np.quantile(radius, 0.8)]
    level = float(np.median(corners))
    scatter = float(stats.median_abs_deviation(corners, scale="normal"))
    if 0 < scatter < 4 * _noise_ceiling(kernel):
        # Medians of whole counts are coarse, so they only set the outliers aside.
        usual = corners[np.abs(corners - level) < _SIGNIFICANT * scatter]
        return float(usual.mean()), float(usual.std())
    # Along the edge, a blur's own tail varies by much of its height or of the peak's.
    variation = np.ptp(np.quantile(edge, [0.1, 0.9]))
    is_plateau = variation < min(level / 4, (kernel.max() - level) / 10)
    return (float(corners.min()) if is_plateau else 0.0), 0.0


def _noise_ceiling(kernel: np.ndarray) -> float:
    """About the most noise that the kernel can hold: noise has full rank, and no symmetry."""
    singular_values = np.linalg.svd(kernel, compute_uv=False)
    # The lower quartile of a square noise matrix's singular values is 0.4 σ √n.
    by_rank = np.quantile(singular_values, 0.25) / (0.4 * np.sqrt(max(kernel.shape)))
    return float(min(by_rank, np.std(kernel - kernel[::-1, ::-1])))


def _significant(values: np.ndarray, sigma: float) -> np.ndarray:
    """The values that stand out of the noise, alone or with their neighbours. The rest are zero."""
    limit = _SIGNIFICANT * sigma
    # Clipping stops the peak from lending its significance to its surroundings.
    local = ndimage.gaussian_filter(values.clip(-limit, limit), _WING_WIDTH, mode="constant")
    is_wing = local > limit / (2 * np.sqrt(np.pi) * _WING_WIDTH)
    return np.where(np.abs(values) > limit, values, is_wing * np.maximum(values, 0))
