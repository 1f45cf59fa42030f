"""Noise models, and their estimation from noisy images."""

from ssluq.noise.clipping import Clipped
from ssluq.noise.estimation import NoiseFit, estimate, estimate_each
from ssluq.noise.models import Correlated, Gaussian, Noise, Poisson, PoissonGaussian

__all__ = [
    "Clipped",
    "Correlated",
    "Gaussian",
    "Noise",
    "NoiseFit",
    "Poisson",
    "PoissonGaussian",
    "estimate",
    "estimate_each",
]
