"""Images to scans: checks them, estimates their noise, and finds what was measured."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ssluq import noise as noises
from ssluq.errors import InputError, blaming
from ssluq.noise.models import innermost, layer, with_layer
from ssluq.problems.checks import as_real, checked, fit_mask
from ssluq.problems.psf import clean_psf
from ssluq.problems.resampling import Demosaicing, Resampling, find
from ssluq.problems.scans import LocalScan, Scan, Units

SMALLEST_SIDE = 16


def image_scans(
    images: Mapping[str, ArrayLike],
    *,
    mask: ArrayLike | None = None,
    kernel: ArrayLike | None = None,
    factor: int = 1,
    sigma: float | None = None,
    gain: float | None = None,
    offset: float | None = None,
) -> list[Scan]:
    """Scans for denoising, inpainting, deblurring or upsampling.

    Args:
      images: By name, arrays (H, W), (H, W, C) or (N, H, W, C), real or complex. NaNs, padding
        and dead or hot pixels count as unmeasured.
      mask: The measured pixels, (H, W) or (N, H, W).
      kernel: The blur, on the fine grid. It loses any offset, and is scaled to sum to one.
      factor: The decimation that followed the blur.
      sigma, gain, offset: What is known of the noise; see `noise.estimate`.
    """
    given, masks = {}, {}
    for name, values in images.items():
        with blaming(name):
            values = np.asarray(values)
            values = np.atleast_3d(values)[None] if values.ndim < 4 else values
            given[name] = stack = as_real(checked(values, 4, missing=True))
            if min(stack.shape[1:3]) < SMALLEST_SIDE:
                raise InputError(
                    f"has frames of {stack.shape[1:3]} pixels; each side needs {SMALLEST_SIDE}"
                )
            if stack.shape[-1] != next(iter(given.values())).shape[-1]:
                raise InputError(f"has {stack.shape[-1]} channels, unlike {next(iter(given))}")
            masks[name] = None if mask is None else fit_mask(mask, stack.shape[:3])[..., None]
    resamplings = _resamplings(given) if mask is None and kernel is None else {}
    stacks = given | {
        name: np.stack([each.samples(frame) for frame in given[name]])
        for name, each in resamplings.items()
    }
    fits = noises.estimate_each(
        list(stacks.values()), list(masks.values()), sigma, list(stacks), gain=gain, offset=offset
    )

    scans: list[Scan] = []
    for (name, ys), measured, fit in zip(stacks.items(), masks.values(), fits, strict=True):
        if not (sound := fit.defects.measured[..., None]).all():
            measured = sound if measured is None else sound & measured
        if not np.isfinite(ys).all():
            ys = np.nan_to_num(ys, posinf=0, neginf=0)
        resampling = resamplings.get(name)
        scan = LocalScan(
            name=name,
            kind="identity" if mask is None else "inpainting",
            ys=ys,
            mask=measured,
            images=given[name],
            resampling=resampling,
            noise=fit.noise,
            units=_pixel_units(ys, measured, fit.noise),
            noise_words=f"{resampling.description} {fit.description}"
            if resampling
            else fit.description,
            noise_is_given=(sigma, gain, offset) != (None,) * 3,
            noise_fit=fit,
            remarks=(fit.refusal,) if fit.refusal else (),
        )
        scans.append(scan if kernel is None else _blurred(scan, np.asarray(kernel), factor))
    return scans


def _resamplings(stacks: Mapping[str, np.ndarray]) -> dict[str, Resampling]:
    """By name, for the files that were enlarged or demosaiced."""
    found = {name: each for name, ys in stacks.items() if (each := find(ys[len(ys) // 2]))}
    found = {name: each for name, each in found.items() if np.isfinite(stacks[name]).all()}
    mosaics = {name for name, each in found.items() if isinstance(each, Demosaicing)}
    # A mosaic has four channels, and the files of a run share a network.
    return found if len(mosaics) == len(stacks) else {n: found[n] for n in found.keys() - mosaics}


def _pixel_units(ys: np.ndarray, mask: np.ndarray | None, noise: noises.Noise) -> Units:
    """Units in which the noise is 1/4, so that one network serves files of any brightness."""
    pixels = ys.reshape(-1, ys.shape[-1]) if mask is None else ys[mask[..., 0]]
    pixels = pixels[:: len(pixels) // 2**20 * 2 + 1].astype(float)
    mean, spread = pixels.mean(0).astype(np.float32), pixels.std(0).astype(np.float32)
    # In the input's own units, a variance could overflow.
    rough = np.float32(spread.max() or 1)
    std = rough * np.asarray(innermost(noise).in_units(rough, mean).std(0 * mean))
    # With very little noise that would make the signal too large for a network.
    return Units(np.maximum(4 * std, spread / 4), mean)


def _blurred(scan: LocalScan, kernel: np.ndarray, factor: int) -> LocalScan:
    kernel, words = clean_psf(kernel)
    border = math.ceil(max(kernel.shape) // 2 / factor)
    if 2 * border > min(scan.ys.shape[1:3]):
        raise InputError(f"{scan.name}: is smaller than the kernel, of shape {kernel.shape}")
    mask = np.ones((*scan.ys.shape[:3], 1), bool) if scan.mask is None else scan.mask
    noise = scan.noise
    if clipped := layer(noise, noises.Clipped):
        # Clipping cannot be undone through a blur, so clipped pixels count as unmeasured.
        mask = mask & ((scan.ys > clipped.low) & (scan.ys < clipped.high)).all(-1, keepdims=True)
        bare = with_layer(noise, noises.Clipped, lambda each: each.base)
        noise = bare.replace(uncertainty=noise.uncertainty)
    pad = (0, 0), (border, border), (border, border), (0, 0)
    return dataclasses.replace(
        scan,
        kind="blur",
        ys=np.pad(scan.ys, pad),
        mask=np.pad(mask, pad),
        kernel=kernel,
        remarks=(*scan.remarks, words) if words else scan.remarks,
        factor=factor,
        border=border,
        noise=noise,
    )
