"""Chooses and fits a noise model from noisy images alone. See docs/noise.md."""

from ssluq.noise.estimation.folder import estimate, estimate_each
from ssluq.noise.estimation.result import NoiseFit

__all__ = ["NoiseFit", "estimate", "estimate_each"]
