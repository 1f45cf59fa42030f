"""Arrays to scans: checks them, estimates their noise, and builds their operators."""

import dataclasses
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from ssluq import noise as noises
from ssluq import operators
from ssluq.errors import InputError, blaming
from ssluq.noise.clipping import FAR
from ssluq.reconstruction.checks import as_real, check_kernel, checked, fit_mask
from ssluq.reconstruction.scans import GlobalScan, LocalScan, Scan, Units

SMALLEST_SIDE = 16


def image_scans(
    images: Mapping[str, ArrayLike],
    *,
    mask: ArrayLike | None = None,
    kernel: ArrayLike | None = None,
    factor: int = 1,
    sigma: float | None = None,
) -> list[Scan]:
    """Scans for denoising, inpainting, deblurring or upsampling.

    Args:
      images: By name, arrays (H, W), (H, W, C) or (N, H, W, C), real or complex.
      mask: The measured pixels, (H, W) or (N, H, W).
      kernel: The blur, on the fine grid. It is scaled to sum to one.
      factor: The decimation that followed the blur.
      sigma: The Gaussian noise level, if it is known.
    """
    stacks, masks = {}, {}
    for name, values in images.items():
        with blaming(name):
            values = np.asarray(values)
            values = np.atleast_3d(values)[None] if values.ndim < 4 else values
            stacks[name] = stack = as_real(checked(values, 4))
            if min(stack.shape[1:3]) < SMALLEST_SIDE:
                raise InputError(
                    f"has frames of {stack.shape[1:3]} pixels; each side needs {SMALLEST_SIDE}"
                )
            if stack.shape[-1] != next(iter(stacks.values())).shape[-1]:
                raise InputError(f"has {stack.shape[-1]} channels, unlike {next(iter(stacks))}")
            masks[name] = None if mask is None else fit_mask(mask, stack.shape[:3])[..., None]
    supports = [
        m if m is None else np.broadcast_to(m, stacks[name].shape) for name, m in masks.items()
    ]
    fits = noises.estimate_each(list(stacks.values()), supports, sigma, names=list(stacks))
    models = _alike([fit.noise for fit in fits])

    scans: list[Scan] = []
    for (name, ys), measured, fit, noise in zip(
        stacks.items(), masks.values(), fits, models, strict=True
    ):
        scan = LocalScan(
            name=name,
            kind="identity" if measured is None else "inpainting",
            ys=ys,
            mask=measured,
            noise=noise,
            units=_pixel_units(ys, measured, noise),
            noise_words=fit.description,
            noise_is_given=sigma is not None,
            noise_fit=fit,
        )
        scans.append(scan if kernel is None else _blurred(scan, np.asarray(kernel), factor))
    return scans


def _pixel_units(ys: np.ndarray, mask: np.ndarray | None, noise: noises.Noise) -> Units:
    """Units in which the noise is 1/4, so that one network serves files of any brightness."""
    pixels = ys.reshape(-1, ys.shape[-1]) if mask is None else ys[mask[..., 0]]
    pixels = pixels[:: len(pixels) // 2**20 * 2 + 1]
    mean = pixels.mean(0, dtype=float).astype(np.float32)
    base = noise.base if isinstance(noise, noises.Clipped) else noise
    # With very little noise that would make the signal too large for a network.
    return Units(np.maximum(4 * np.asarray(base.std(jnp.asarray(mean))), pixels.std(0) / 4), mean)


def _alike(models: list[noises.Noise]) -> list[noises.Noise]:
    """The same noise models, all in the richest form among them, so that they can share a batch."""
    kinds = {type(model) for model in models}
    if len(kinds) == 1 and not hasattr(models[0], "base"):
        return models
    for wrapper, neutral in (
        (noises.Clipped, {"low": np.float32(-FAR), "high": np.float32(FAR)}),
        (noises.Correlated, {"kernel": np.pad(np.ones((1, 1), np.float32), 3)}),
    ):
        if wrapper in kinds:
            wrapped = [
                m if isinstance(m, wrapper) else wrapper(m, uncertainty=m.uncertainty, **neutral)
                for m in models
            ]
            bases = _alike([m.base for m in wrapped])
            return [m.replace(base=base) for m, base in zip(wrapped, bases, strict=True)]
    return [
        noises.PoissonGaussian(0 * m.sigma, m.sigma, 0 * m.sigma, uncertainty=m.uncertainty)
        if isinstance(m, noises.Gaussian)
        else m
        for m in models
    ]


def _blurred(scan: LocalScan, kernel: np.ndarray, factor: int) -> LocalScan:
    check_kernel(kernel)
    border = math.ceil(max(kernel.shape) // 2 / factor)
    if 2 * border > min(scan.ys.shape[1:3]):
        raise InputError(f"{scan.name}: is smaller than the kernel, of shape {kernel.shape}")
    mask = np.ones((*scan.ys.shape[:3], 1), bool) if scan.mask is None else scan.mask
    noise = scan.noise
    if isinstance(noise, noises.Clipped):
        # Clipping cannot be undone through a blur, so clipped pixels count as unmeasured.
        mask, noise = (
            mask & ((scan.ys > noise.low) & (scan.ys < noise.high)).all(-1, keepdims=True),
            noise.base,
        )
    pad = (0, 0), (border, border), (border, border), (0, 0)
    return dataclasses.replace(
        scan,
        kind="blur",
        ys=np.pad(scan.ys, pad),
        mask=np.pad(mask, pad),
        kernel=(kernel / kernel.sum(dtype=float)).astype(np.float32),
        factor=factor,
        border=border,
        noise=noise,
    )


def operator_scans(
    measurements: Mapping[str, ArrayLike], operator: operators.Operator, sigma: float | None = None
) -> list[Scan]:
    """Scans through any one operator, such as `operators.matrix` or `operators.linear`.

    Args:
      measurements: By name, one measurement or a stack of them.
      sigma: The Gaussian noise level. It can be estimated only if there are more measurements
        than unknowns.
    """
    shape, stacks = operator.output_shape, {}
    for name, values in measurements.items():
        with blaming(name):
            values = checked(values)
            if np.iscomplexobj(values) or shape not in (values.shape, values.shape[1:]):
                raise InputError(
                    f"has {values.dtype} values of shape {values.shape}, but the operator gives "
                    f"real ones of shape {shape}"
                )
            stacks[name] = as_real(values).reshape(-1, *shape)
    sample = jnp.asarray(np.concatenate([ys[:256] for ys in stacks.values()])[:256])
    with blaming(next(iter(stacks))):
        noise = _leftover_noise(sample, operator) if sigma is None else noises.Gaussian(sigma)
    source = "from what no signal can explain" if sigma is None else "as given"
    words = f"Gaussian noise with sigma {noise.sigma:.3g}, {source}."
    size = np.sqrt(np.mean(jax.vmap(operator.backprojection(0.0))(sample) ** 2))
    units = Units(np.float32(size), np.float32(0))
    return [
        GlobalScan(
            name=name,
            kind="matrix",
            ys=ys,
            operators=[operator] * len(ys),
            noise=noise,
            units=units,
            noise_words=words,
            noise_is_given=sigma is not None,
        )
        for name, ys in stacks.items()
    ]


def _leftover_noise(ys: jax.Array, operator: operators.Operator) -> noises.Gaussian:
    """The noise level, from the part of the measurements that lies outside the range of A."""
    freedom = (int(operator.support.sum()) - math.prod(operator.shape)) * len(ys)
    if freedom < 50:
        raise InputError("with so few measurements, noise cannot be told from signal; give --sigma")
    misfit = jax.vmap(lambda y: (y - operator(operator.pinv(y))) * operator.support)(ys)
    sigma = float(jnp.linalg.norm(misfit.ravel())) / math.sqrt(freedom)
    return noises.Gaussian(sigma, uncertainty=math.sqrt(2 / freedom))
