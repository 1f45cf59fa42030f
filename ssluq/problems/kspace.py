"""Multi-coil k-space to a scan: its mask, coil maps and whitening."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ssluq import noise as noises
from ssluq import operators
from ssluq.errors import InputError, blaming
from ssluq.noise.estimation.given import Given, is_contradicted
from ssluq.operators import coils
from ssluq.operators.lines import Lines, as_kspace, as_lines
from ssluq.problems.checks import as_real, checked, fit_mask
from ssluq.problems.scans import GlobalScan, Scan, Units

# Measured heads have 0.86 or more along both axes; noise, or a radial scan's spokes, 0.15 or less.
_CLEAR_CONCENTRATION = 0.35


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class KspaceScan(GlobalScan):
    """Whitened k-space, with what it takes to give it back as the scanner had it.

    Attributes:
      masks, maps: The measured positions of each slice, and the coil maps before whitening.
      unmixing: From the whitened coils to the scanner's.
    """

    masks: np.ndarray
    maps: np.ndarray
    unmixing: np.ndarray

    def kspace(self, frame: int, values: np.ndarray) -> np.ndarray:
        """Values that are shaped like a frame of `ys`, as (H, W, whitened coils)."""
        operator, values = self.operators[frame], values[..., 0] + 1j * values[..., 1]
        return (
            as_kspace(values, operator, self.masks[frame])
            if isinstance(operator, Lines)
            else values
        )


def mri_scan(
    name: str,
    kspace: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    maps: ArrayLike | None = None,
    sigma: float | None = None,
) -> Scan:
    """A Cartesian multi-coil scan.

    Args:
      kspace: Complex and centred, (H, W, coils) or (slices, H, W, coils).
      mask: The measured positions, (H, W) or one value for each line. By default, the non-zeros.
      maps: Coil maps shaped like `kspace`. By default they are estimated by ESPIRiT.
      sigma: The level of white noise, per real component. By default, or if the data contradict
        it, the covariance across coils is estimated and whitened.
    """
    with blaming(name):
        slices = _slices(kspace)
        masks = _kspace_masks(slices, mask)
        if maps is None:
            maps = coil_maps(slices, masks)
        elif np.shape(maps) not in (slices.shape, slices.shape[1:], (1, *slices.shape[1:])):
            raise InputError(
                f"has shape {slices.shape[1:]}, but the maps have shape {np.shape(maps)}"
            )
        maps = given_maps = np.broadcast_to(maps, slices.shape)

    uncertainty, words = 0.0, f"Gaussian noise with the given sigma of {sigma}."
    middle, is_given, remarks = len(slices) // 2, sigma is not None, []
    if sigma is not None and _is_contradicted(sigma, slices[middle], masks[middle]):
        sigma, remarks = None, [Given(sigma).refusal]
    mixing = np.eye(slices.shape[-1])
    if sigma is None:
        _, mixing, uncertainty = coils.whiten(slices[middle], masks[middle])
        slices, maps = slices @ mixing, maps @ mixing
        words = (
            f"Gaussian noise, whitened across coils. Its variance is known to {uncertainty:.0%}."
        )
    # Scaling maps and data alike gives an operator of norm one, and keeps the image's units.
    # A power of two keeps squares in range and rounds nothing, so stored digests still match.
    unit = 2.0 ** int(np.frexp(np.abs(maps).max())[1])
    norm = unit * np.linalg.norm(maps / unit, axis=-1).max()
    slices, maps = slices * masks[..., None] / norm, (maps / norm).astype(np.complex64)
    energy = np.square(np.abs(slices), dtype=float).sum()
    size = np.sqrt(energy / max(np.any(maps, axis=-1).sum(), 1))
    pairs: list[Any]
    if (masks == masks[0]).all() and as_lines(slices[0], maps[0], masks[0]):
        pairs = [as_lines(*each) for each in zip(slices, maps, masks, strict=True)]
    else:
        pairs = [(y, operators.mri(*rest)) for y, *rest in zip(slices, maps, masks, strict=True)]
    ys, encodings = zip(*pairs, strict=True)
    return KspaceScan(
        name=name,
        kind="mri",
        masks=masks,
        maps=given_maps,
        unmixing=norm * np.linalg.pinv(mixing),
        ys=as_real(np.stack(ys)[..., None]),
        operators=encodings,
        noise=noises.Gaussian(np.float32((sigma or 1.0) / norm), uncertainty=uncertainty),
        units=Units(np.float32(size), np.float32(0)),
        noise_words=words,
        noise_is_given=is_given,
        remarks=tuple(remarks),
    )


def _is_contradicted(sigma: float, kspace: np.ndarray, mask: np.ndarray) -> bool:
    try:
        covariance, uncertainty = coils.quiet_covariance(kspace.astype(complex), mask)
    except InputError:  # Too few samples to say.
        return False
    # Where a scan has no empty background its signal passes for noise, so that is only a ceiling.
    ratio = 2 * sigma**2 / covariance.diagonal().real.mean()
    return ratio > 1 and is_contradicted(ratio, uncertainty)


def _slices(kspace: ArrayLike) -> np.ndarray:
    kspace = np.asarray(kspace)
    slices = checked(kspace[None] if kspace.ndim == 3 else kspace, 4)
    if not np.iscomplexobj(slices):
        raise InputError("is real, but k-space is complex")
    _check_centred_grid(slices)
    return slices


def _check_centred_grid(slices: np.ndarray) -> None:
    """On a centred Cartesian grid, power gathers in the middle of both axes.

    Every spoke or spiral arm meets the centre, so there it gathers along the readout alone.
    """
    power = sum(np.square(np.abs(each), dtype=float).sum(axis=-1) for each in slices)
    profiles = [np.sum(power, axis=axis) for axis in (1, 0)]
    least, most = sorted(map(_concentration, profiles))
    if most < _CLEAR_CONCENTRATION:  # Noise, or a few points, look alike on any trajectory.
        return
    if least < most / 3:
        raise InputError(
            "is not Cartesian k-space: its lines all have much the same power, as radial spokes "
            "and spiral arms do. Only Cartesian k-space is supported"
        )
    peak = tuple(int(profile.argmax()) for profile in profiles)
    shape = slices.shape[1:3]
    if any(abs(index - size // 2) > size / 4 for index, size in zip(peak, shape, strict=True)):
        raise InputError(
            f"is not centred k-space: its power peaks at {peak} of {shape}. Apply fftshift, or "
            "pad a partial echo with zeros"
        )


def _concentration(profile: np.ndarray) -> float:
    """0 if the measured lines have equal power, and 1 if the strongest quarter have it all."""
    lines = np.sort(profile[profile > 0])
    weaker = lines[: max(3 * len(lines) // 4, 1)]
    return float(1 - weaker.mean() / lines.mean())


def coil_maps(kspace: ArrayLike, mask: ArrayLike | None) -> np.ndarray:
    """ESPIRiT's maps for each slice."""
    slices = _slices(kspace)
    masks = _kspace_masks(slices, mask)
    return np.stack([coils.espirit(*each) for each in zip(slices, masks, strict=True)])


def _kspace_masks(slices: np.ndarray, mask: ArrayLike | None) -> np.ndarray:
    present = np.stack([coils.sampling_mask(each) for each in slices])
    if mask is None:
        return present
    mask, (_, height, width) = np.asarray(mask), present.shape
    if mask.size == max(mask.shape, default=0):
        # One value for each line. A flat vector runs along the last axis, as in fastMRI.
        along_rows = mask.shape[-2:] == (height, 1) or mask.size != width
        line = mask.reshape((-1, 1) if along_rows else (1, -1))
        mask = (
            np.broadcast_to(line, (height, width))
            if line.shape in ((height, 1), (1, width))
            else mask
        )
    # Zeros inside the mask, as from a partial echo or padding, were not measured either.
    return fit_mask(mask, present.shape) & present
