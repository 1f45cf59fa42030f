"""Applies each tool to one trained model, and scores it against the clean test signals."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssluq import jacobian, metrics, uq
from ssluq.observation import Estimator, Observation
from ssluq.study.simulation import Split
from ssluq.uq.stein import probe_once

LEVELS = (50, 60, 70, 80, 90, 95, 99)
EXAMPLES = 4
# With one draw of noise a signal, chance alone moves mean SURE by up to 10% at 16 measurements.
_REPEATS = 5
_CHAINS = 20
Scores = dict[str, dict[str, jax.Array]]


def _intervals(
    interval: Callable[[Any], tuple], truth: jax.Array, mask: ArrayLike = True
) -> dict[str, jax.Array]:
    lower, upper = jax.vmap(interval)(jnp.array(LEVELS) / 100)
    covered = jax.vmap(functools.partial(metrics.coverage, truth=truth, mask=mask))(lower, upper)
    width = metrics.masked_mean((upper - lower)[LEVELS.index(90)], mask)
    return {"coverage": covered, "width_90": width}


def summarise(each: Scores) -> dict[str, dict[str, float]]:
    """A cell's scores from those of its signals: means, and the errors that judge them."""
    scores: dict[str, dict[str, float]] = {}
    for tool, values in each.items():
        scores[tool] = {
            name: float(np.mean(value)) for name, value in values.items() if name != "coverage"
        }
        if "coverage" in values:
            covered = dict(zip(LEVELS, np.transpose(values["coverage"]), strict=True))
            scores[tool] |= {
                f"coverage_{level}": float(shares.mean()) for level, shares in covered.items()
            }
            scores[tool]["coverage_90_stderr"] = _stderr(covered[90])
    plain, second_order = each["sure"], each["higher_order_sure"]
    scores["sure"]["bias_stderr"] = _stderr(plain["estimate"] - plain["truth"])
    truths = second_order["truth"]
    for tool, estimates in (
        ("sure", second_order["uncorrected"]),
        ("higher_order_sure", second_order["estimate"]),
    ):
        scores[tool]["signal_error"] = float(np.abs(estimates - truths).mean() / truths.mean())
    # Covering all or none of a few signals does not make the rate certain.
    stderr = scores["higher_order_sure"]["coverage_90_stderr"]
    scores["higher_order_sure"]["coverage_90_stderr"] = max(stderr, 1 / len(truths))
    return scores


def _stderr(values: ArrayLike) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(np.size(values)))


def _remeasure(
    estimator: Estimator, like: Observation, x: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """SURE from one probe, and its target, for a new measurement of a test signal."""
    noise_key, sure_key = jax.random.split(key)
    observation = Observation.simulate(noise_key, x, like.operator, like.noise)
    _, h, terms, _ = probe_once(sure_key, estimator, observation)
    measured = like.operator.mask
    return metrics.masked_mean(terms, measured), metrics.mse(h, like.operator(x), measured)


def score_tools(
    key: jax.Array, estimator: Estimator, test: Split
) -> tuple[Scores, dict[str, jax.Array]]:
    """For each signal: the scores of the paper's four tools, and its estimate and margins."""

    def one(key: jax.Array, observation: Observation, x: jax.Array) -> tuple:
        estimator_key, other_key = jax.random.split(key)
        bootstrap_key, repeat_key = jax.random.split(other_key)
        A, y = observation.operator, observation.y
        # These tools use only the value and the Jacobian, so they can share one exact Jacobian.
        tangent = jacobian.tangent(lambda y: estimator(estimator_key, observation.with_y(y)), y)
        estimate, exact = tangent(y), jacobian.Probes()
        arguments = key, lambda _, each: tangent(each.y), observation
        risk = uq.higher_order_sure(*arguments, probes=exact)
        moments = uq.tweedie(*arguments, probes=exact)
        boot = uq.bootstrap(bootstrap_key, estimator, observation, estimate=estimate)

        error, truth = metrics.mse(estimate, x), metrics.mse(A(estimate), A(x), A.mask)
        in_range = metrics.mse(A.pinv(A(estimate - x)), 0.0)
        two_sigma = 2 * jnp.sqrt(jnp.mean(boot.errors**2, axis=0))
        repeats = jax.vmap(functools.partial(_remeasure, estimator, observation, x))(
            jax.random.split(repeat_key, _REPEATS)
        )
        scores = {
            "reconstruction": {"mse": error, "pinv_mse": metrics.mse(A.pinv(y), x)},
            "sure": {
                "estimate": jnp.append(repeats[0], risk.value).mean(),
                "truth": jnp.append(repeats[1], truth).mean(),
                "projected_estimate": uq.sure(*arguments, projected=True, probes=exact).value,
                "projected_truth": in_range,
            },
            "higher_order_sure": _intervals(risk.interval, truth)
            | {
                "squared_error": risk.squared_error,
                "squared_error_truth": (risk.value - truth) ** 2,
            },
            "tweedie": _intervals(moments.interval, A(x), A.mask)
            | {
                "estimate": metrics.masked_mean(moments.variance, A.mask),
                "truth": truth,
                "y_mse": metrics.mse(y, A(x), A.mask),
            },
            "bootstrap": _intervals(boot.interval, x)
            | {
                "coverage_2sigma": metrics.coverage(estimate - two_sigma, estimate + two_sigma, x),
                "ball_coverage_90": 1.0 * (error <= boot.mse_bound(0.9)),
                "estimate": boot.mse,
                "truth": error,
                "range_estimate": boot.range_mse,
                "range_truth": in_range,
                "null_estimate": boot.null_mse,
                "null_truth": error - in_range,
            },
        }
        pictures = {"truth": x, "pinv": A.pinv(y), "estimate": estimate}
        return scores, risk, pictures | {"bootstrap_margin": boot.interval(0.9)[1] - estimate}

    each, risks, pictures = test.observations.map(one, key, test.signals, cost=99)
    each["higher_order_sure"] |= {
        "estimate": uq.shrink(risks),
        "uncorrected": risks.value,
        "truth": each["tweedie"]["truth"],
    }
    return each, pictures


def score_samples(
    key: jax.Array, sample: Callable[[jax.Array, Observation, int], jax.Array], test: Split
) -> Scores:
    """The scores of the intervals that posterior samples give."""

    def one(key: jax.Array, observation: Observation, x: jax.Array) -> dict[str, jax.Array]:
        samples = uq.Samples(sample(key, observation, _CHAINS))
        errors = {"estimate": jnp.mean(samples.spread**2), "truth": metrics.mse(samples.mean, x)}
        return _intervals(samples.interval, x) | errors

    return {"samples": test.observations.map(one, key, test.signals, cost=_CHAINS)}


def score_calibration(
    key: jax.Array, estimator: Estimator, calibration: uq.Calibration, test: Split, reference: Split
) -> tuple[Scores, dict[str, jax.Array]]:
    """The scores of `calibrated`, and its 90% margins.

    `reference` holds the calibration signals. They serve only for ordinary split conformal on
    the same spread, with which the finished calibration is compared.
    """

    def one(key: jax.Array, observation: Observation, x: jax.Array) -> tuple:
        # The same key as in `score_tools` gives the same estimate.
        estimate = estimator(jax.random.split(key)[0], observation)
        bars, error = calibration.error_bars(observation, estimate), metrics.mse(estimate, x)
        scores = _intervals(bars.interval, x) | {
            "ball_coverage_90": 1.0 * (error <= bars.mse_bound(0.9)),
            "estimate": bars.mse,
            "truth": error,
        }
        return scores, estimate - x, bars.spread, bars.interval(0.9)[1] - estimate

    count = len(test.signals)
    ys = jnp.concatenate([test.observations.stacked.y, reference.observations.stacked.y])
    signals = jnp.concatenate([test.signals, reference.signals])
    each, errors, spreads, margins = test.observations.with_ys(ys).map(one, key, signals)
    scores = {"calibrated": jax.tree.map(lambda values: values[:count], each)}
    scores["calibrated"]["vouched"] = calibration.vouched

    margin = uq.split_conformal(errors[count:], spreads[count:], 0.9) * spreads[:count]
    covered = metrics.coverage(-margin, margin, errors[:count])
    scores["split_conformal"] = {"coverage_90": covered, "width_90": 2 * margin.mean()}
    return scores, {"calibrated_margin": margins[:count]}
