"""The score losses on Gaussian signals, whose best denoiser is a known gain for each entry."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose

from ssluq import Batch, Observation, methods, networks, operators, score, training
from ssluq.noise import Gaussian

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
VARIANCES, SIGMA = np.array([4.0, 2.0, 1.0, 0.5, 0.25, 0.1]), 0.7
SIGNALS = np.sqrt(VARIANCES) * RNG.normal(size=(20000, 6))
WIENER = VARIANCES / (VARIANCES + SIGMA**2)
SAMPLER, IDENTITY = score.Langevin((0.02, 4.0)), operators.identity(6)


class NoCorrection(nn.Module):
    def __call__(self, x, outputs):
        return jnp.zeros_like(x[..., :outputs])


class Gains(nn.Module):
    """A free matrix for the data, and a Wiener filter for the noise that the loss adds."""

    @nn.compact
    def __call__(self, observation):
        matrix = self.param("matrix", lambda _: jnp.eye(6))
        variances = jnp.exp(3 * self.param("variances", nn.initializers.zeros, (6,)))
        x, noise = observation.operator.pinv(observation.y), observation.noise_variance
        is_data = jnp.isclose(noise, SIGMA**2, rtol=1e-6)
        return jnp.where(is_data, matrix @ x, variances / (variances + noise) * x)


@functools.cache
def fitting(method, module):
    def run(signals, operator, sigma):
        data = Batch.simulate(KEY, signals, operator, Gaussian(sigma))
        trainer = training.Trainer(method, module, 1e-2, 256)
        return training.train(KEY, trainer, data, steps=600, average=True)[0].net

    return jax.jit(run)


def fit(method, module, operator=IDENTITY, sigma=SIGMA):
    return fitting(method, module)(SIGNALS, operator, sigma)


@jax.jit
def gains(net, sigma):
    noisy = Observation(jnp.ones(6), IDENTITY, Gaussian(sigma))
    return score.denoiser(score.learned(net))(KEY, noisy)


def test_sure_score_recovers_the_wiener_filter_and_the_narrower_prior_of_its_output():
    params = fit(methods.SureScore(SAMPLER), Gains()).params
    assert_allclose(params["matrix"], np.diag(WIENER), atol=0.03)
    assert_allclose(np.exp(3 * params["variances"]), WIENER * VARIANCES, rtol=0.15)


def test_generalized_sure_score_recovers_the_posterior_mean_through_a_matrix():
    a = RNG.normal(size=(12, 6)) / 3
    params = fit(methods.SureScore(SAMPLER), Gains(), jax.jit(operators.matrix)(a)).params
    coloured = SIGMA**2 * np.linalg.inv(a.T @ a)
    best = np.diag(VARIANCES) @ np.linalg.inv(np.diag(VARIANCES) + coloured)
    assert_allclose(params["matrix"], best, atol=0.04)


@pytest.mark.parametrize(
    ("method", "sigma", "learned"),
    [
        (methods.ScoreMatching(SAMPLER), 0.0, VARIANCES),
        (methods.ScoreMatching(SAMPLER), SIGMA, VARIANCES + SIGMA**2),
        (methods.SureScore(SAMPLER, unbiased=True), SIGMA, VARIANCES),
    ],
    ids=["supervised", "naive keeps the noise", "unbiased SURE-Score"],
)
def test_the_score_network_learns_the_prior_at_every_level(method, sigma, learned):
    net = fit(method, networks.ScoreNetwork(NoCorrection(), per_entry=True), sigma=sigma)
    for level in (0.2, SIGMA, 2.0):
        assert_allclose(gains(net, level), learned / (learned + level**2), atol=0.04)


def test_noise2score_recovers_the_wiener_filter():
    assert_allclose(
        fit(methods.Noise2Score(), Gains()).params["matrix"], np.diag(WIENER), atol=0.04
    )


def test_only_the_papers_variant_lets_score_matching_move_the_denoiser():
    noisy = Observation(np.float32(SIGNALS[0]), IDENTITY, Gaussian(SIGMA))
    net = networks.Net(Gains(), {"matrix": np.eye(6), "variances": np.zeros(6)}, 0.0)

    @functools.partial(jax.jit, static_argnums=1)
    def gradient(weight, through):
        loss = methods.SureScore(SAMPLER, weight=weight, through=through).loss
        return jax.grad(loss)(net, KEY, noisy).params["matrix"]

    assert_allclose(gradient(1.0, False), gradient(0.0, False), rtol=1e-5)
    assert not np.allclose(gradient(1.0, True), gradient(1.0, False), rtol=1e-4)


def test_widening_by_the_estimated_error_restores_the_priors_total_variance():
    method, net = methods.SureScore(SAMPLER), fit(methods.SureScore(SAMPLER), Gains())

    @jax.jit
    def concluded(signals):
        held_out = Batch.simulate(jax.random.key(1), signals, IDENTITY, Gaussian(SIGMA))
        loss = held_out.map(lambda *example: method.validation_loss(net, *example), KEY).mean()
        return method.concluded(loss, held_out[0]).widening

    widening = float(concluded(SIGNALS))
    assert widening == pytest.approx(np.mean(VARIANCES - WIENER * VARIANCES), rel=0.05)
    narrow = np.exp(3 * net.params["variances"])
    score_at_one = jax.jit(methods.SureScore(widening=widening).prior(net))(np.ones(6), 0.0)
    assert_allclose(score_at_one, -1 / (narrow + widening), rtol=1e-3)
