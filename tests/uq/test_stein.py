import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ssluq
from ssluq import Observation, operators, uq
from ssluq.jacobian import Probes
from ssluq.noise import Correlated, Gaussian, PoissonGaussian

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
A = (RNG.normal(size=(12, 20)) / np.sqrt(12)).astype(np.float32)
X = RNG.uniform(0.5, 1.5, (4, 5)).astype(np.float32)
MIX = (RNG.normal(size=(20, 20)) / np.sqrt(20)).astype(np.float32)
SKEW = (MIX - MIX.T) / 2
KEEP, WHERE = np.arange(12) % 4 != 1, np.arange(12) % 3 != 0
SEEN = np.arange(20).reshape(4, 5) % 4 != 1
KERNEL = np.array([[0.0, 1.0, 0.5], [2.0, 3.0, 0.0], [0.0, 1.0, 0.0]], np.float32)
GAIN = (0.6 * np.linalg.pinv(A) + 0.2 * RNG.normal(size=(20, 12))).astype(np.float32)
Y = RNG.normal(size=12).astype(np.float32)
MATRIX = jax.jit(lambda: operators.matrix(A, (4, 5)))()


def nonlinear(key, observation):
    """Its Jacobian is far from symmetric, so tr(J·J) is far from the Frobenius norm."""
    z = observation.operator.adjoint(observation.y).ravel()
    return (0.4 * z + jnp.tanh(SKEW @ (z - 1)) + 0.3 * jnp.sin(2 * z)).reshape(4, 5)


def linear(key, observation):
    return (GAIN @ observation.y).reshape(4, 5)


def simulate(operator, noise, error, estimator=nonlinear, draws=5000, **options):
    """Risks from many draws of the noise, and the true errors."""

    def one(key, operator, noise):
        noise_key, risk_key = jax.random.split(key)
        observation = Observation.simulate(noise_key, X, operator, noise)
        risk = uq.higher_order_sure(risk_key, estimator, observation, **options)
        return risk, jnp.mean(error(estimator(None, observation).ravel() - X.ravel()) ** 2)

    run = jax.jit(jax.vmap(one, (0, None, None)))
    return jax.device_get(run(jax.random.split(KEY, draws), operator, noise))


def assert_zero_mean(differences):
    assert abs(differences.mean()) < 4 * differences.std() / np.sqrt(len(differences))


@pytest.mark.parametrize(
    ("operator", "noise", "rows", "options"),
    [
        (MATRIX, Gaussian(0.5), A, {}),
        (MATRIX, Gaussian(0.5), np.linalg.pinv(A) @ A, {"projected": True}),
        (MATRIX.replace(mask=KEEP), Gaussian(0.5), A[KEEP & WHERE], {"where": WHERE}),
        (
            MATRIX.replace(mask=KEEP),
            Gaussian(np.linspace(0.2, 0.8, 12)),
            np.linalg.pinv(A[KEEP]) @ A[KEEP],
            {"projected": True, "draws": 1000},  # Each product is an iterative solve.
        ),
        (
            operators.inpainting(SEEN),
            Correlated(Gaussian(0.5), KERNEL),
            np.eye(20)[SEEN.ravel()],
            {},
        ),
    ],
    ids=["measurement", "projected", "masked, where", "masked, projected, uneven", "correlated"],
)
def test_sure_and_its_squared_error_are_unbiased(operator, noise, rows, options):
    risk, truth = simulate(operator, noise, lambda error: rows @ error, **options)
    assert risk.target == ("projected" if "projected" in options else "measurement")
    assert_zero_mean(risk.value - truth)
    assert_zero_mean(risk.squared_error - (risk.value - truth) ** 2)


def test_the_interval_covers_at_its_level_given_enough_measurements():
    # With only a dozen, SURE's error is skewed and a 90% interval covers as little as 81%.
    x, estimator = np.sin(np.arange(200.0)), lambda _, each: jnp.tanh(each.y)

    def covers(key):
        observation = Observation.simulate(key, x, operators.identity(200), Gaussian(0.5))
        lower, upper = uq.sure(key, estimator, observation, probes=Probes(1)).interval(0.9)
        truth = jnp.mean((estimator(key, observation) - x) ** 2)
        return (lower <= truth) & (truth <= upper)

    hits = np.asarray(jax.jit(lambda key: jax.vmap(covers)(jax.random.split(key, 2000)))(KEY))
    assert hits.mean() == pytest.approx(0.9, abs=0.027)  # Four standard errors.


def test_sure_is_unbiased_for_poisson_gaussian_noise():
    # The identity is exact for a linear estimator, however few the photons.
    estimator = lambda key, each: ((0.5 * np.eye(20) + SKEW) @ each.y.ravel()).reshape(4, 5)
    noise = PoissonGaussian(0.3, 0.2)
    risk, truth = simulate(operators.identity((4, 5)), noise, lambda error: error, estimator)
    assert_zero_mean(risk.value - truth)


def test_shared_probes_leave_sure_unbiased_and_its_standard_error_safe():
    risk, truth = simulate(MATRIX, Gaussian(0.5), lambda error: A @ error, probes=Probes(2))
    assert_zero_mean(risk.value - truth)
    assert 0.95 < np.mean(risk.stderr**2) / np.mean((risk.value - truth) ** 2) < 1.5


def by_hand(y, sigma):
    """SURE / m and R / m² of the linear estimator, and the bound on R that plain SURE uses."""
    j = A.astype(float) @ GAIN
    misfit = np.sum((y - j @ y) ** 2)
    value = misfit - 12 * sigma**2 + 2 * sigma**2 * np.trace(j)
    r = lambda square: (4 * sigma**2 * misfit + 4 * sigma**4 * square - 24 * sigma**4) / 144
    return value / 12, r(np.trace(j @ j)), r(np.sum(j**2))


def test_the_fixed_names_give_the_closed_form_without_jit_on_numpy_integers():
    y = np.arange(12) % 5
    observation = ssluq.Observation(y, MATRIX, ssluq.noise.Gaussian(0.5))
    value, squared_error, bound = by_hand(y, 0.5)
    risk = ssluq.uq.sure(KEY, linear, observation)
    assert_allclose([risk.value, risk.stderr**2], [value, bound], rtol=1e-5)
    assert np.mean(np.asarray(risk.terms)) == pytest.approx(value, 1e-5)
    risk = ssluq.uq.higher_order_sure(KEY, linear, observation)
    assert_allclose([risk.value, risk.squared_error], [value, squared_error], rtol=1e-5)


def test_sure_keeps_double_precision():
    with jax.enable_x64():
        observe = lambda y: Observation(y, operators.matrix(A.astype(float), (4, 5)), Gaussian(0.5))
        risk = jax.jit(lambda y: uq.higher_order_sure(KEY, linear, observe(y)))(Y.astype(float))
        assert_allclose([risk.value, risk.squared_error], by_hand(Y, 0.5)[:2], rtol=1e-12)


def test_sigma_can_be_vmapped_and_changed_without_a_retrace_and_its_doubt_widens_the_bar():
    traces = []

    @jax.jit
    @jax.vmap
    def risks(sigma, doubt):
        traces.append(1)
        return uq.sure(KEY, linear, Observation(Y, MATRIX, Gaussian(sigma, uncertainty=doubt)))

    for sigma in (0.2, 0.4):
        risk = jax.device_get(risks(np.full(2, sigma), np.array([0.0, 0.5])))
        assert_allclose(risk.value, by_hand(Y, sigma)[0], rtol=1e-5)
        change = by_hand(Y, sigma * np.sqrt(1.5))[0] - by_hand(Y, sigma)[0]
        assert np.diff(risk.stderr**2)[0] == pytest.approx(change**2, 2e-3)
    assert len(traces) == 1


def test_unmeasured_entries_of_y_are_ignored():
    risk = jax.jit(
        lambda y: uq.sure(KEY, nonlinear, Observation(y, operators.inpainting(SEEN), noise))
    )
    noise = Correlated(PoissonGaussian(0.3, 0.2), KERNEL)
    clean, dirty = (jax.device_get(risk(np.where(SEEN, X, junk))) for junk in (0, np.nan))
    assert (dirty.value, dirty.stderr) == (clean.value, clean.stderr)
    assert not dirty.terms[~SEEN].any()


def test_interval_is_normal_and_cut_off_at_zero():
    risk = uq.Risk(np.array([5.0, 1.0, -3.0]), np.ones(3), np.zeros(3), "measurement")
    interval = jax.jit(uq.Risk.interval)(risk, 0.95)
    assert_allclose(interval, [[3.04, 0, 0], [6.96, 2.96, 0]], atol=1e-3)


def test_shrinking_reaches_the_bayes_error_of_normal_risks():
    rng = np.random.default_rng(1)
    truth = rng.normal(5, 1, 4000)
    values = truth + rng.normal(0, 2, 4000)
    risks = uq.HigherOrderRisk(values, 0 * values, 0 * values, "measurement", np.full(4000, 4.0))
    shrunk = np.asarray(jax.jit(uq.shrink)(risks))
    assert np.mean((shrunk - truth) ** 2) == pytest.approx(1 * 4 / (1 + 4), 0.1)
    assert shrunk.mean() == pytest.approx(values.mean(), 1e-5)


@pytest.mark.parametrize("noise", [Gaussian(0.3), Correlated(Gaussian(0.3), KERNEL)])
def test_one_probe_is_unbiased_and_knows_its_variance(noise):
    x = np.tile(X, (4, 4))

    def smoothing(_, observation):
        return jnp.tanh(0.5 * observation.y + 0.3 * jnp.roll(observation.y, 1, 0)), observation.y

    def one(key):
        noise_key, probe_key = jax.random.split(key)
        observation = Observation.simulate(noise_key, x, operators.identity(x.shape), noise)
        probed = uq.stein.probe_once(probe_key, smoothing, observation)
        return probed.terms.sum() - jnp.sum((probed.result[0] - x) ** 2), probed.variance

    misses, variances = jax.jit(jax.vmap(one))(jax.random.split(KEY, 3000))
    assert abs(misses.mean()) < 4 * misses.std() / np.sqrt(len(misses))
    assert 0.9 < variances.mean() / misses.var() < 1.5
