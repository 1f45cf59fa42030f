"""What a Cartesian multi-coil scan says about itself: its mask, its noise and its coil maps.

`kspace` is one slice, complex (H, W, coils), with unmeasured entries at zero and the centred
orthonormal convention fftshift(fft2(ifftshift(x), norm="ortho")). All of this is host-side numpy.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from ssluq.errors import InputError

_QUIET_SHARE = 0.2  # Of the field of view; a head scan leaves at least this much air.
_NOISE_FLOOR = 1e-7  # Of the mean sample power; keeps noiseless data finite.
_MIN_CALIBRATION = 8


class Whitened(NamedTuple):
    """A scan whose noise is independent across coils, with sigma = 1 per real component.

    Attributes:
      kspace: The input times `matrix`, (H, W, rank).
      matrix: (coils, rank). Apply it to coil maps as `maps @ matrix`. The rank is the number of
        coils, unless some are dead or are combinations of others.
      uncertainty: Relative standard error of the unit variance; 1 if no noise was found.
    """

    kspace: np.ndarray
    matrix: np.ndarray
    uncertainty: float


def sampling_mask(kspace: np.ndarray) -> np.ndarray:
    """The measured positions, bool (H, W): those where any coil is non-zero."""
    mask = np.any(kspace != 0, axis=-1)
    # With few integer-valued coils all can be zero by chance. Such holes lie in full lines.
    if np.array_equal(kspace, np.round(kspace)):
        acquired = np.outer(mask.any(axis=1), mask.any(axis=0))
        if mask.sum() > 0.97 * acquired.sum():
            return acquired
    return mask


def noise_covariance(kspace: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The covariance E[n nᴴ] of one complex sample across coils, from the scan itself."""
    return quiet_covariance(kspace, mask)[0]


def whiten(kspace: np.ndarray, mask: np.ndarray) -> Whitened:
    """Mixes the coils so that the noise is white, with sigma = 1 per real component."""
    covariance, uncertainty = quiet_covariance(kspace, mask)
    samples = kspace[mask].astype(np.complex128)
    power, basis = np.linalg.eigh(samples.T @ samples.conj() / len(samples))
    live = power > 1e-10 * power[-1]
    basis = np.eye(len(live)) if live.all() else basis[:, live]
    variances, axes = np.linalg.eigh(basis.conj().T @ covariance @ basis)
    floor = _NOISE_FLOOR * power.mean()
    if variances[0] < floor:
        uncertainty = 1.0
    # The symmetric root keeps each new coil as near as possible to an old one.
    root = axes * np.sqrt(2 / np.maximum(variances, floor)) @ axes.conj().T
    matrix = (basis @ root).conj().astype(np.result_type(kspace, np.complex64))
    return Whitened(kspace * mask[..., None] @ matrix, matrix, uncertainty)


def quiet_covariance(kspace: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, float]:
    """The noise covariance, and the relative standard error of its overall level.

    Outer k-space still holds the object's edges, but in the image domain those are confined to
    some pixels. One half of outer k-space shows where they are, and the other half, whose noise
    is independent of that choice, is measured elsewhere.
    """
    coils = kspace.shape[-1]
    rows, columns = np.meshgrid(
        *(np.arange(n) / n - (n // 2) / n for n in mask.shape), indexing="ij"
    )
    radius = np.hypot(rows, columns)
    if mask.sum() < 32 * coils:
        raise InputError(f"{mask.sum()} k-space samples are too few to estimate the noise from.")
    # Splitting along the readout gives both halves the same lines, and so the same aliasing.
    readout = rows if mask.any(axis=1).mean() >= mask.any(axis=0).mean() else columns
    taper = mask * np.clip(4 * (radius / np.median(radius[mask]) - 0.75), 0, 1)
    for axis in (rows, columns):  # A sharp window would ring the edges across the whole image.
        taper *= np.sin(np.pi / 2 * np.clip(8 * (0.5 - np.abs(axis)), 0, 1)) ** 2
    windows = [
        taper * np.sin(np.pi / 2 * np.clip(8 * side * readout, 0, 1)) ** 2 for side in (1, -1)
    ]
    images = [fft.ifft2(kspace * w[..., None], axes=(0, 1), norm="ortho") for w in windows]

    sums = np.zeros((2, coils, coils), complex)
    weight = count = 0.0
    size = int(_QUIET_SHARE * mask.size)
    for window, image, other in zip(windows, images, images[::-1], strict=True):
        energy = ndimage.gaussian_filter(np.sum(np.abs(other) ** 2, axis=-1), 3.0, mode="wrap")
        quietest = np.argsort(energy, axis=None)[: 2 * size]
        pixels = image.reshape(-1, coils)[quietest].reshape(2, size, coils).astype(complex)
        sums += pixels.mT @ pixels.conj()
        weight += size * np.mean(window**2)
        count += _QUIET_SHARE * np.sum(window**2)
    quiet, next_quiet = sums / weight
    # Signal left in the quietest pixels is about as large as its growth to the next quietest.
    leak = (
        np.trace(np.linalg.pinv(quiet, 1e-10, hermitian=True) @ (next_quiet - quiet)).real / coils
    )
    uncertainty = np.sqrt(1 / (count * coils) + (coils / count) ** 2 + leak**2)
    return quiet, float(min(uncertainty, 1.0))


def espirit(
    kspace: np.ndarray,
    mask: np.ndarray,
    *,
    calibration: int = 24,
    threshold: float = 0.02,
    crop: float = 0.8,
) -> np.ndarray:
    """Coil maps (H, W, coils) by ESPIRiT (Uecker et al., Magn. Reson. Med. 71, 2014).

    Patches of the calibration region span a subspace. Projecting every patch onto it is a
    convolution, so at each pixel it is a matrix across coils, and the maps are its eigenvector
    of eigenvalue one. They have unit norm, and their phase is relative to the principal coil.

    Args:
      kspace: Complex (H, W, coils).
      mask: The measured positions, bool (H, W).
      calibration: The largest side of the calibration region.
      threshold: Singular values below this share of the largest count as noise.
      crop: Maps are zero where the eigenvalue is below this.

    Raises:
      InputError: If the centre of k-space is not fully sampled.
    """
    height, width, coils = kspace.shape
    if coils == 1:
        return np.ones(kspace.shape, np.complex64)
    region = kspace[_calibration_region(mask, calibration)].astype(np.complex128)
    taps = _projection_taps(region, threshold)
    lags = np.arange(len(taps)) - len(taps) // 2
    down, across = (
        np.exp(2j * np.pi * np.outer(np.arange(n) - n // 2, lags) / n).astype(np.complex64)
        for n in (height, width)
    )
    samples = region.reshape(-1, coils)
    principal = np.linalg.eigh(samples.T @ samples.conj())[1][:, -1:].astype(np.complex64)

    maps = np.zeros(kspace.shape, np.complex64)
    for row, phases in enumerate(down):  # Row by row, since H · W · coils² can be gigabytes.
        matrices = np.tensordot(across, np.tensordot(phases, taps, 1), 1)
        # Power iteration from the principal coil also fixes the phase: uᴴGⁿu is positive.
        vectors = principal
        for _ in range(40):
            vectors = matrices @ vectors
            eigenvalues = np.linalg.norm(vectors, axis=1, keepdims=True)
            vectors /= np.maximum(eigenvalues, 1e-20)
        maps[row] = (vectors * (eigenvalues > crop))[..., 0]
    return maps


def _calibration_region(mask: np.ndarray, cap: int) -> tuple[slice, slice]:
    """The largest fully sampled centred rectangle with sides of at most `cap`."""
    spans = [
        [
            slice(start, start + side)
            for side in range(_MIN_CALIBRATION, min(cap, n) + 1)
            for start in {n // 2 - side // 2, n // 2 - (side - 1) // 2}
            if start + side <= n
        ]
        for n in mask.shape
    ]
    full = [(down, across) for down in spans[0] for across in spans[1] if mask[down, across].all()]
    if not full:
        raise InputError(
            f"Coil maps need a fully sampled centre of {_MIN_CALIBRATION} × {_MIN_CALIBRATION} "
            "or more in k-space, and this scan has none: supply the maps."
        )
    return max(full, key=lambda region: mask[region].size)


def _projection_taps(region: np.ndarray, threshold: float) -> np.ndarray:
    """The k-space convolution that projects onto the signal subspace: (lag, lag, coils, coils)."""
    coils = region.shape[-1]
    # The subspace needs more patch positions along each axis than a patch has entries along it.
    side = min(6, min(region.shape[:2]) // 2 - 1)
    patches = sliding_window_view(region, (side, side), axis=(0, 1)).reshape(-1, coils * side**2)
    _, singular, basis = np.linalg.svd(patches, full_matrices=False)
    basis = basis[singular > threshold * singular[0]]
    projector = (basis.T @ basis.conj()).reshape(coils, side, side, coils, side, side)
    taps = np.zeros((2 * side - 1, 2 * side - 1, coils, coils), np.complex64)
    for i, j in np.ndindex(side, side):
        taps[i : i + side, j : j + side] += projector[:, i, j, :, ::-1, ::-1].transpose(2, 3, 0, 1)
    return taps / side**2
