"""The tools on a 3-D grid, and draws of the error, for a filter whose errors are known."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from ssluq import Batch, Grid, Observation, operators, uq
from ssluq.groups import Shifts
from ssluq.jacobian import Probes
from ssluq.noise import Gaussian

KEY = jax.random.key(0)
SHAPE, SIGMA = (8, 8, 8), 0.5


def identity(shape=SHAPE):
    return operators.identity(shape, Grid("ZYX"))


def mean_filter(_, observation):
    """The mean of 3 × 3 × 3 voxels, whose errors are strongly correlated along all three axes."""
    x = observation.y
    for axis in range(3):
        x = (jnp.roll(x, 1, axis) + x + jnp.roll(x, -1, axis)) / 3
    return x


def volumes(count, shape=SHAPE):
    random = np.random.default_rng(count)
    white = random.normal(size=(2, count, *shape))
    signals = 8 * ndimage.gaussian_filter(white[0], (0, 2, 2, 2), mode="wrap")
    return np.float32(signals), np.float32(signals + SIGMA * white[1])


def test_sure_and_tweedie_probe_along_all_three_axes():
    # Probes two apart are exact for the filter. As a channel, the last axis would share them.
    y, probes = volumes(1)[1][0], Probes(2, per_channel=False)
    arguments = lambda y: (KEY, mean_filter, Observation(y, identity(), Gaussian(SIGMA)))
    risk, moments = jax.jit(
        lambda y: [tool(*arguments(y), probes=probes) for tool in (uq.sure, uq.tweedie)]
    )(y)
    misfit = np.mean((y - ndimage.uniform_filter(y, 3, mode="wrap")) ** 2)
    assert risk.value == pytest.approx(misfit - SIGMA**2 * (1 - 2 / 27), abs=1e-6)
    assert_allclose(moments.variance, SIGMA**2 / 27, rtol=1e-5)


def test_the_bootstrap_shifts_along_the_last_axis_and_shifts_back():
    x = np.float32(np.broadcast_to(np.arange(8) == 1, SHAPE))
    operator = operators.inpainting(np.broadcast_to(np.arange(8) < 6, SHAPE), grid=Grid("ZYX"))
    result = jax.jit(
        lambda each: uq.bootstrap(KEY, lambda _, o: o.y, each, Shifts(), samples=400, estimate=x)
    )(Observation(x, operator, Gaussian(0.01)))
    # A quarter of the shifts lose the sheet. The tolerance is four standard errors.
    assert_allclose(np.mean(np.asarray(result.errors), 0), -x / 4, atol=0.09)


@functools.cache
def calibration():
    calibrate = lambda ys: uq.calibrate(KEY, mean_filter, Batch.of(ys, identity(), Gaussian(SIGMA)))
    return jax.jit(calibrate)(volumes(512)[1])


def region(x):
    return x[:4, :4, :4].mean()


@functools.cache
def reductions():
    """New volumes of another size, with their error bars, and reductions of their draws."""
    shape = 8, 8, 9

    def one(calibration, key, y):
        observation = Observation(y, identity(shape), Gaussian(SIGMA))
        bars = calibration.error_bars(observation, mean_filter(key, observation))
        drawn = calibration.error_samples(key, observation, bars.estimate, 19)
        lower, upper = bars.interval(0.9)
        inside = lambda level: abs(drawn.errors) <= calibration.margin(bars.variances, level)
        return {
            "estimate": bars.estimate,
            "margin": (upper - lower) / 2,
            "variance": bars.spread**2,
            "drawn_variance": jnp.mean(drawn.errors**2),
            "drawn_coverage": jnp.array([inside(level).mean() for level in (0.5, 0.9, 0.99)]),
            "bounds": jnp.array([bars.mse_bound(0.9), drawn.mse_bound(0.9)]),
            "region": jnp.array(drawn.of(region).interval(0.9)),
        }

    signals, ys = volumes(200, shape)
    run = jax.jit(lambda c, ys: jax.vmap(one, (None, 0, 0))(c, jax.random.split(KEY, len(ys)), ys))
    return signals, jax.device_get(run(calibration(), ys))


def test_denoising_is_calibrated_without_holding_anything_out():
    signals, found = reductions()
    errors = found["estimate"] - signals
    assert calibration().vouched == 1
    assert np.mean(abs(errors) <= found["margin"]) == pytest.approx(0.9, abs=0.025)
    assert found["variance"].mean() == pytest.approx(np.mean(errors**2), rel=0.15)


def test_draws_have_the_marginals_and_the_whole_image_bound_of_the_error_bars():
    _, found = reductions()
    assert_allclose(found["drawn_coverage"].mean(0), [0.5, 0.9, 0.99], atol=0.003)
    assert found["drawn_variance"].mean() == pytest.approx(found["variance"].mean(), rel=0.03)
    assert_allclose(*found["bounds"].mean(0), rtol=0.08)


def test_a_region_is_covered_by_draws_and_not_by_summed_variances():
    signals, found = reductions()
    truth, estimate = (np.array([region(x) for x in each]) for each in (signals, found["estimate"]))
    lower, upper = found["region"].T
    # Three standard errors, for 200 volumes.
    assert np.mean((lower <= truth) & (truth <= upper)) == pytest.approx(0.9, abs=0.064)
    assert np.mean(upper - lower) / 2 == pytest.approx(1.645 * np.std(estimate - truth), rel=0.15)
    summed = 1.645 * np.sqrt([region(each) / 64 for each in found["variance"]])
    assert np.mean(abs(estimate - truth) <= summed) < 0.5
