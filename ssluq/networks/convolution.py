"""The networks' 3 × 3 correlation, as JAX primitives that choose their form when compiled.

On a CPU, XLA's own kernel gradient costs as much as 2 to 10 forward passes. A `custom_vjp` would
rule out the `jvp` that SURE differentiates, and would not see the batch that `vmap` adds. So the
correlation and its kernel gradient are bilinear primitives, each the other's transpose.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ssluq.networks import winograd

# The fewest channels, and products for one tap, at which Winograd's form repays its transforms
# and their compilation. The two gradients share a transform, so they gain soonest.
_WINOGRAD_FROM = {"value": (24, 2**21), "tangent": (24, 2**21), "gradient": (16, 2**17)}
_THIN_CHANNELS, _THIN_PIXELS = 4, 2**14


def correlate(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Correlates images (batch, H, W, inputs), padded with zeros, with (3, 3, inputs, outputs)."""
    # Under a mesh, only JAX's own convolution knows how to sum a gradient over devices.
    is_sharded = any(not jax.typeof(each).sharding.mesh.empty for each in (x, kernel))
    if jax.default_backend() != "cpu" or is_sharded:
        return _direct(x, kernel)
    return _correlation.bind(x, kernel, role="value")


def _direct(x: jax.Array, kernel: jax.Array) -> jax.Array:
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


def _direct_gradient(x: jax.Array, cotangent: jax.Array) -> jax.Array:
    # Explicit transposes keep the layout that XLA has a fast kernel for, inside loops too.
    x, cotangent = x.transpose(3, 1, 2, 0), cotangent.transpose(1, 2, 0, 3)
    layout = "NHWC", "HWIO", "NHWC"
    gradient = lax.conv_general_dilated(
        x, cotangent, (1, 1), ((1, 1), (1, 1)), dimension_numbers=layout
    )
    return gradient.transpose(1, 2, 0, 3)


def _thin_gradient(x: jax.Array, cotangent: jax.Array) -> jax.Array:
    """One product with nine shifted copies of whichever side has few channels."""
    if x.shape[-1] > cotangent.shape[-1]:
        return _adjoint(_thin_gradient(cotangent, x))
    _, height, width, inputs = x.shape
    padded = jnp.pad(jnp.moveaxis(x, 3, 0), ((0, 0), (0, 0), (1, 1), (1, 1)))
    shifted = [padded[..., i : i + height, j : j + width] for i in range(3) for j in range(3)]
    rows = jnp.stack(shifted).reshape(9 * inputs, -1)
    return (rows @ cotangent.reshape(rows.shape[1], -1)).reshape(3, 3, inputs, -1)


def _adjoint(kernel: jax.Array) -> jax.Array:
    return kernel[::-1, ::-1].swapaxes(2, 3)


def _winograd_pays(x: jax.Array, outputs: int, role: str) -> bool:
    channels, products = _WINOGRAD_FROM[role]
    return (
        # jax 0.11 drops the barriers between its passes, and runs it many times slower.
        jax.__version_info__ >= (0, 12)
        and x.dtype.itemsize >= 4
        and min(x.shape[-1], outputs) >= channels
        and x.size * outputs >= products
    )


def _fastest(x: jax.Array, kernel: jax.Array, role: str) -> jax.Array:
    form = winograd.correlate if _winograd_pays(x, kernel.shape[-1], role) else _direct
    return form(x, kernel)


def _fastest_gradient(x: jax.Array, cotangent: jax.Array, role: str) -> jax.Array:
    outputs = cotangent.shape[-1]
    if _winograd_pays(x, outputs, role):
        return winograd.kernel_gradient(x, cotangent)
    is_thin = min(x.shape[-1], outputs) <= _THIN_CHANNELS
    is_large = math.prod(x.shape[:3]) >= _THIN_PIXELS
    return (_thin_gradient if is_thin and is_large else _direct_gradient)(x, cotangent)


def _bilinear(
    name: str,
    fastest: Callable[..., jax.Array],
    direct: Callable[..., jax.Array],
    transposes: tuple[Callable[..., jax.Array], Callable[..., jax.Array]],
) -> Primitive:
    """A primitive. Each of `transposes` takes the cotangent and the argument that is held fixed."""
    primitive = Primitive(name)

    def abstract(a: Any, b: Any, role: str) -> Any:
        shapes = (jax.ShapeDtypeStruct(each.shape, each.dtype) for each in (a, b))
        return a.update(shape=jax.eval_shape(direct, *shapes).shape, weak_type=False)

    def along_first(change: jax.Array, _: jax.Array, b: jax.Array, role: str) -> jax.Array:
        return primitive.bind(change, b, role="tangent" if role == "value" else role)

    def along_second(change: jax.Array, a: jax.Array, _: jax.Array, role: str) -> jax.Array:
        return primitive.bind(a, change, role=role)

    def transpose(cotangent: Any, a: Any, b: Any, role: str) -> tuple:
        if isinstance(cotangent, ad.Zero):
            return None, None
        if ad.is_undefined_primal(a):
            return transposes[0](cotangent, b), None
        return None, transposes[1](cotangent, a)

    def batched(arguments: tuple, axes: tuple, role: str) -> tuple[jax.Array, int]:
        if primitive is not _correlation or axes[1] is not None:
            return jax.vmap(direct, tuple(axes))(*arguments), 0
        x = jnp.moveaxis(arguments[0], axes[0], 0)
        y = primitive.bind(lax.collapse(x, 0, 2), arguments[1], role=role)
        return y.reshape(*x.shape[:2], *y.shape[1:]), 0

    def eager(a: jax.Array, b: jax.Array, role: str) -> jax.Array:
        # `jacobian.radius` needs exact zeros, and Winograd's rounding spreads over a tile.
        return direct(a, b) if role == "tangent" else jitted(a, b, role)

    jitted = jax.jit(fastest, static_argnums=2)
    primitive.def_impl(eager)
    primitive.def_abstract_eval(abstract)
    mlir.register_lowering(primitive, mlir.lower_fun(fastest, multiple_results=False))
    ad.defjvp(primitive, along_first, along_second)
    ad.primitive_transposes[primitive] = transpose
    batching.primitive_batchers[primitive] = batched
    return primitive


def _input_gradient(cotangent: jax.Array, kernel: jax.Array) -> jax.Array:
    return _correlation.bind(cotangent, _adjoint(kernel), role="gradient")


_correlation: Primitive = _bilinear(
    "correlation",
    _fastest,
    _direct,
    (_input_gradient, lambda cotangent, x: _kernel_gradient.bind(x, cotangent, role="gradient")),
)
_kernel_gradient: Primitive = _bilinear(
    "correlation_kernel_gradient",
    _fastest_gradient,
    _direct_gradient,
    (
        lambda kernel, cotangent: _input_gradient(cotangent, kernel),
        lambda kernel, x: _correlation.bind(x, kernel, role="gradient"),
    ),
)
