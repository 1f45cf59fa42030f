"""Uncertainty tools. Each takes any `(key, observation) -> image` function."""

from ssluq.uq.calibration import Calibration, Diagnostics, ErrorBars, calibrate, calibrated
from ssluq.uq.conformal import conformal_quantile, split_conformal, sure_conformal
from ssluq.uq.contradictions import Contradictions, contradictions
from ssluq.uq.posterior import Moments, principal_components, third_moment, tweedie
from ssluq.uq.regions import Functionals, Measurements, measure, recovery
from ssluq.uq.resampling import Bootstrap, bootstrap
from ssluq.uq.samples import ErrorSamples, Samples
from ssluq.uq.stein import HigherOrderRisk, Risk, higher_order_sure, shrink, sugar, sure

__all__ = [
    "Bootstrap",
    "Calibration",
    "Contradictions",
    "Diagnostics",
    "ErrorBars",
    "ErrorSamples",
    "Functionals",
    "HigherOrderRisk",
    "Measurements",
    "Moments",
    "Risk",
    "Samples",
    "bootstrap",
    "calibrate",
    "calibrated",
    "conformal_quantile",
    "contradictions",
    "higher_order_sure",
    "measure",
    "principal_components",
    "recovery",
    "shrink",
    "split_conformal",
    "sugar",
    "sure",
    "sure_conformal",
    "third_moment",
    "tweedie",
]
