"""Arguments that would broadcast, wrap or round into a wrong number are refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssluq import (
    Batch,
    InputError,
    Observation,
    groups,
    jacobian,
    methods,
    metrics,
    networks,
    operators,
    require,
    score,
    training,
    uq,
)
from ssluq.noise import Gaussian, PoissonGaussian

KEY = jax.random.key(0)
X, STACK = np.ones((4, 4), np.float32), np.ones((4, 4, 4), np.float32)
IDENTITY, NOISE = operators.identity((4, 4)), Gaussian(0.1)
SEEN = Observation(X, IDENTITY, NOISE)
ONE = np.float32(1)


def halve(_, observation):
    return observation.y / 2


def batch():
    return Batch.of(STACK, IDENTITY, NOISE)


def train(*targets):
    trainer = training.Trainer(methods.Supervised(), networks.Denoiser())
    return training.train(KEY, trainer, batch(), *targets, steps=1)


REFUSED = {
    "shape": [
        lambda: metrics.mse(X[..., None], X),
        lambda: metrics.nrmse(X[0], X[:, :1]),
        lambda: metrics.coverage(X, X, X[..., None]),
        lambda: metrics.mse(X[..., None], X[..., None], X > 0),
        lambda: metrics.masked_mean(X[..., None], X > 0),
        lambda: metrics.ssim(STACK, STACK),
        lambda: Observation.simulate(KEY, X[..., None], IDENTITY, NOISE),
        lambda: Observation.simulate(KEY, X, IDENTITY, PoissonGaussian(STACK)),
        lambda: Batch.simulate(KEY, X, IDENTITY, NOISE),
        lambda: Batch.simulate(KEY, STACK[:3], IDENTITY, Gaussian(np.ones(3))),
        lambda: Batch.of(STACK[..., :1], IDENTITY, NOISE),
        lambda: batch().map(lambda _, each, extra: extra, KEY, X[:3]),
        lambda: train(STACK[:3]),
        lambda: operators.gaussian(KEY, 3, (2, 8))(X),
        lambda: operators.blur(X, (4, 4)).adjoint(X[..., None]),
        lambda: IDENTITY.pinv(X[:1]),
        lambda: IDENTITY.restrict(STACK > 0),
        lambda: operators.to_complex(X[:, :1]),
        lambda: uq.sure(KEY, halve, SEEN.replace(y=X[:1])),
        lambda: uq.sure(KEY, halve, SEEN, where=STACK > 0),
        lambda: uq.split_conformal(X, X[..., None]),
        lambda: jacobian.diagonal(KEY, lambda x: x[..., None], X),
        lambda: score.Langevin().prior(KEY, lambda x, _: x[:1], (4, 4), 1),
    ],
    "complex": [
        lambda: metrics.mse(1j * X, X),
        lambda: metrics.coverage(X, X, 1j * X),
        lambda: metrics.ssim(1j * X, X),
        lambda: Batch.of(1j * STACK, IDENTITY, NOISE),
        lambda: Batch.stack([SEEN.replace(y=1j * X)]),
        lambda: Observation.simulate(KEY, 1j * X, IDENTITY, NOISE),
        lambda: operators.blur(1j * X, (4, 4)),
        lambda: operators.block_sensing(1j * np.eye(4), (4, 4)),
        lambda: uq.tweedie(KEY, lambda _, each: 1j * each.y, SEEN),
        lambda: uq.Samples(1j * X).interval(),
        lambda: score.levels(1j * X),
    ],
    "weights": [
        lambda: operators.inpainting(X / 2),
        lambda: operators.mri(STACK, X / 2),
        lambda: IDENTITY.restrict(0.5),
        lambda: IDENTITY.replace(mask=X / 2)(X),
        lambda: SEEN.without(X / 2),
        lambda: metrics.mse(X, X, X / 2),
        lambda: uq.sure(KEY, halve, SEEN, where=X / 2),
    ],
    "0.9 for 90%": [
        lambda: uq.Risk(ONE, ONE, X, "measurement").interval(90),
        lambda: uq.Moments(X, X).interval(90),
        lambda: uq.Samples(X).interval(-0.1),
        lambda: uq.Bootstrap(X, STACK, ONE, ONE).interval(90),
        lambda: uq.Bootstrap(X, STACK, ONE, ONE).mse_bound(np.nan),
        lambda: uq.split_conformal(X, X, 90),
        lambda: uq.sure_conformal(KEY, halve, batch(), 90),
    ],
    "two axes": [lambda: groups.Tilts().apply(KEY, X[0])],
    "ambiguous": [lambda: Batch.simulate(KEY, STACK, IDENTITY, Gaussian(np.ones(4)))],
    "two or more": [
        lambda: uq.Samples(X[:1]).interval(),
        lambda: uq.shrink(uq.higher_order_sure(KEY, halve, SEEN)),
    ],
}


@pytest.mark.parametrize(
    ("cause", "call"), [(cause, call) for cause, calls in REFUSED.items() for call in calls]
)
def test_a_bad_argument_is_refused_while_tracing_with_its_cause(cause, call):
    with pytest.raises(InputError, match=cause):
        jax.eval_shape(call)


@pytest.mark.parametrize(
    "tool",
    [
        uq.sure,
        uq.higher_order_sure,
        uq.sugar,
        uq.tweedie,
        uq.third_moment,
        uq.principal_components,
        uq.bootstrap,
    ],
)
def test_every_tool_refuses_an_estimator_that_adds_an_axis(tool):
    with pytest.raises(InputError, match=r"result must have shape \(4, 4\), not \(4, 4, 1\)"):
        jax.eval_shape(lambda: tool(KEY, lambda _, each: each.y[..., None], SEEN))


@pytest.mark.parametrize("mask", [[1.0, 0.0], np.uint8([255, 0]), [True, False]])
def test_masks_of_zeros_and_ones_or_of_integers_are_read_as_booleans(mask):
    assert operators.inpainting(mask).support.tolist() == [True, False]


def test_checks_add_nothing_to_a_compiled_program():
    def check(x, mask, level):
        require.level(level)
        return require.alike(x=x, y=require.real("x", x, (4, 4))), require.mask("m", mask, x.shape)

    assert not jax.make_jaxpr(check)(X, X > 0, jnp.array(0.9)).eqns
