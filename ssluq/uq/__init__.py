"""Uncertainty tools. Each takes any `(key, observation) -> image` function."""

from ssluq.uq.calibration import Calibration, Diagnostics, ErrorBars, calibrate, calibrated
from ssluq.uq.conformal import conformal_quantile, split_conformal, sure_conformal
from ssluq.uq.posterior import Moments, principal_components, third_moment, tweedie
from ssluq.uq.resampling import Bootstrap, bootstrap
from ssluq.uq.samples import ErrorSamples, Samples
from ssluq.uq.stein import HigherOrderRisk, Risk, higher_order_sure, shrink, sugar, sure

__all__ = [
    "Bootstrap",
    "Calibration",
    "Diagnostics",
    "ErrorBars",
    "ErrorSamples",
    "HigherOrderRisk",
    "Moments",
    "Risk",
    "Samples",
    "bootstrap",
    "calibrate",
    "calibrated",
    "conformal_quantile",
    "higher_order_sure",
    "principal_components",
    "shrink",
    "split_conformal",
    "sugar",
    "sure",
    "sure_conformal",
    "third_moment",
    "tweedie",
]
