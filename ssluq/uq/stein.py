"""Stein's unbiased risk estimate, and the estimate of its own error.

With h = Af(y), J = ∂h/∂y, noise covariance Σ and a weight W (I, or A†ᵀA† when projected):

    SURE = ‖y − h‖²_W − tr(WΣ) + 2 tr(WJΣ)                  estimates ‖h − Ax‖²_W
    R    = 4 ‖W(y − h)‖²_Σ − 2 tr((WΣ)²) + 4 tr((WJΣ)²)     estimates (SURE − ‖h − Ax‖²_W)²

Both hold only where f was not trained on this y. R is due to Bellec and Zhang (arXiv 1811.04121)
and the projected form to Eldar (arXiv 0804.3010).
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from ssluq import jacobian, require
from ssluq.errors import InputError
from ssluq.linalg import LinearMap, divide, full_precision
from ssluq.metrics import masked_mean
from ssluq.observation import Estimator, Observation
from ssluq.operators import Operator
from ssluq.uq.estimator import checked


class Risk(struct.PyTreeNode):
    """An estimate of a mean squared error.

    Attributes:
      value: The estimate. It is unbiased, so it can be negative.
      stderr: Its standard error about the true error of this one observation, with the error
        from probing and from an estimated noise level.
      terms: Each measured entry's part of the sum. A local mean of them is an error map.
      target: "measurement" is ‖A(x̂ − x)‖² per measured entry, and "projected" is
        ‖A†A(x̂ − x)‖² per entry of x. Neither sees the null space of A.
    """

    value: jax.Array
    stderr: jax.Array
    terms: jax.Array
    target: str = struct.field(pytree_node=False)

    def interval(self, level: ArrayLike = 0.9) -> tuple[jax.Array, jax.Array]:
        """A normal interval for the true error, cut off at zero."""
        require.level(level)
        margin = ndtri((1 + level) / 2) * self.stderr
        return jnp.maximum(self.value - margin, 0), jnp.maximum(self.value + margin, 0)


class HigherOrderRisk(Risk):
    """A `Risk` with `squared_error` = R/m², unbiased for (value − truth)². It can be negative."""

    squared_error: jax.Array


def predictor(key: jax.Array, estimator: Estimator, observation: Observation) -> LinearMap:
    """y ↦ h = Af(y), with the estimator's own randomness held fixed."""
    return lambda y: observation.operator(checked(estimator)(key, observation.with_y(y)))


def probe(
    key: jax.Array, form: Callable, y: jax.Array, operator: Operator, probes: jacobian.Probes | None
) -> Any:
    """`jacobian.probe`, on the grid of the measurements."""
    grid = operator.output_grid
    return jacobian.probe(key, form, y, probes or jacobian.Probes.default(y.shape, grid), grid)


class Probed(NamedTuple):
    """An estimator's `result`, with SURE from the same pass.

    Attributes:
      predicted: h.
      terms: Unbiased estimates of (h − Ax)² at the counted entries, and zero elsewhere.
      variance: That of their sum about the true error, if the noise model is right.
    """

    result: Any
    predicted: jax.Array
    terms: jax.Array
    variance: jax.Array


def probe_once(
    key: jax.Array, estimator: Callable[..., Any], observation: Observation, where: ArrayLike = True
) -> Probed:
    """SURE by one JVP. The estimator returns an image, or a tuple that begins with one."""
    estimator_key, probe_key = jax.random.split(key)
    y, operator, noise = observation.y, observation.operator, observation.noise
    counted = operator.support & where
    signs = counted * jax.random.rademacher(probe_key, y.shape, y.dtype)

    def predict(y: jax.Array) -> tuple[jax.Array, Any]:
        result = estimator(estimator_key, observation.with_y(y))
        return operator(jax.tree.leaves(result)[0]), result

    h, change, result = jax.jvp(predict, (y,), (signs,), has_aux=True)
    # Σ comes after J, so that the tangent need not wait for h.
    stein, residual = counted * noise.stein_covariance(y, h, change), counted * (y - h)
    diagonal, plain = signs * stein, counted * noise.covariance(y, signs)
    leading = 4 * jnp.vdot(residual, noise.covariance(y, residual))
    R = leading + jnp.sum(4 * stein**2 - 2 * plain**2)
    probing = 8 * jnp.sum(counted * (diagonal - masked_mean(diagonal, counted)) ** 2)
    terms = residual**2 - counted * noise.variance(y) + 2 * diagonal
    return Probed(result, h, terms, _floored(R, leading, counted.sum()) + probing)


def _floored(R: jax.Array, leading: jax.Array, count: jax.Array) -> jax.Array:
    """One R can be small or negative by chance, so it is trusted only down to its own scatter."""
    return jnp.maximum(R, leading * jnp.sqrt(divide(2.0, count)))


def sure(
    key: jax.Array,
    estimator: Estimator,
    observation: Observation,
    *,
    projected: bool = False,
    where: ArrayLike = True,
    probes: jacobian.Probes | None = None,
    mean: jax.Array | None = None,
) -> Risk:
    """SURE for one observation.

    Its standard error bounds tr((WJΣ)²) by the Frobenius norm, which needs no more passes. To
    tune an estimator by gradient, use `sugar`: this one's gradient misses every kink.

    Args:
      projected: Estimate the error in the row space of A, not in the measurements.
      where: Count only these measurements, such as those that training never saw.
      probes: How to take the trace. By default it is exact up to 1,024 measurements.
      mean: A good estimate of Ax. Under skewed noise, it removes most of the bias that a
        nonlinear estimator otherwise has.
    """
    risk = _risk(key, estimator, observation, projected, where, probes, False, mean)
    return Risk(risk.value, risk.stderr, risk.terms, risk.target)


def higher_order_sure(
    key: jax.Array,
    estimator: Estimator,
    observation: Observation,
    *,
    projected: bool = False,
    where: ArrayLike = True,
    probes: jacobian.Probes | None = None,
) -> HigherOrderRisk:
    """`sure` with the unbiased estimate of its squared error, at twice the cost."""
    return _risk(key, estimator, observation, projected, where, probes, second_order=True)


@full_precision()
def sugar(
    key: jax.Array,
    estimator: Estimator,
    observation: Observation,
    *,
    projected: bool = False,
    where: ArrayLike = True,
    draws: int = 4,
) -> jax.Array:
    """The value of SURE with its trace from finite steps, for tuning an estimator by `jax.grad`.

    The exact trace of a threshold counts entries, so its gradient is zero. Finite steps see the
    entries that are about to cross (Deledalle et al., arXiv 1405.1164). The bias that they add
    shrinks as the measurements grow in number. `projected` and `where` are those of `sure`.

    Args:
      draws: How many probes to average, at two passes of the estimator each.
    """
    estimator_key, probe_key = jax.random.split(key)
    operator, noise = observation.operator, observation.noise
    y = operator.masked(observation.checked().y)
    h = predictor(estimator_key, estimator, observation)
    counted = operator.support & require.mask("where", where, y.shape)
    W = functools.partial(_weigh, operator, counted, projected)
    sigma = jnp.sqrt(observation.noise_variance)
    step = divide(jacobian.secant_step(counted.sum()), sigma)

    def trace_terms(v: jax.Array) -> jax.Array:
        spread = operator.support * noise.covariance(y, v)
        return v * W(2 * jacobian.secant(h, y, spread, step) - spread)

    probes = counted * jax.random.rademacher(probe_key, (draws, *y.shape), y.dtype)
    residual = y - h(y)
    terms = residual * W(residual) + jax.vmap(trace_terms)(probes).mean(0)
    return divide(terms.sum(), math.prod(operator.shape) if projected else counted.sum())


def shrink(risks: HigherOrderRisk) -> jax.Array:
    """The second-order correction of a stack of risks from like signals.

    Each value moves toward the set's mean by the share of the spread that R explains.
    """
    values = risks.value
    if values.ndim != 1 or len(values) < 2:
        raise InputError(f"shrink needs a stack of two or more risks, not shape {values.shape}")
    share = jnp.clip(divide(risks.squared_error.mean(), values.var(ddof=1)), 0, 1)
    return values + share * (values.mean() - values)


def _weigh(operator: Operator, counted: jax.Array, projected: bool, v: jax.Array) -> jax.Array:
    """Wv."""
    if not projected:
        return counted * v
    x, transpose = jax.vjp(operator.pinv, counted * v)
    return counted * transpose(x)[0]


@full_precision()
def _risk(
    key: jax.Array,
    estimator: Estimator,
    observation: Observation,
    projected: bool,
    where: ArrayLike,
    probes: jacobian.Probes | None,
    second_order: bool,
    mean: jax.Array | None = None,
) -> HigherOrderRisk:
    estimator_key, probe_key = jax.random.split(key)
    operator, noise = observation.operator, observation.noise
    y = operator.masked(observation.checked().y)
    h, J = jax.linearize(predictor(estimator_key, estimator, observation), y)
    counted = operator.support & require.mask("where", where, y.shape)
    W = functools.partial(_weigh, operator, counted, projected)

    def Sigma(v: jax.Array) -> jax.Array:
        return operator.support * noise.covariance(y, operator.support * v)

    def forms(v: jax.Array) -> tuple[jax.Array, jax.Array]:
        plain = spread = Sigma(v)
        if mean is not None:
            spread = operator.support * noise.stein_covariance(y, mean, operator.support * v)
        plain, stein = W(plain), W(J(spread))
        square = v * W(J(Sigma(stein))) if second_order else stein**2
        return counted * v * (2 * stein - plain), jnp.sum(4 * square - 2 * v * W(Sigma(plain)))

    traces, squares = probe(probe_key, forms, y, operator, probes)
    weighted = W(y - h)
    # Nearly equal terms cancel entry by entry, before the sum loses their digits.
    terms = (y - h) * weighted + traces.mean(0)
    leading = 4 * jnp.sum(weighted * Sigma(weighted))
    R = leading + squares.mean()

    m = counted.sum()
    count = math.prod(operator.shape) if projected else m
    variance = _floored(R, leading, m)
    # Both entries of a pair that shares a probe carry its error, which at most doubles the sum.
    variance += 2 * jacobian.variance_of_mean(traces).sum()
    variance += (noise.uncertainty * traces.mean(0)).sum() ** 2
    return HigherOrderRisk(
        value=divide(terms.sum(), count),
        stderr=divide(jnp.sqrt(variance), count),
        terms=terms,
        target="projected" if projected else "measurement",
        squared_error=divide(R, jnp.square(count * 1.0)),
    )
