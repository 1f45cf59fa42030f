"""Noise models, and their estimation from noisy images."""

from ssluq.noise.clipping import Clipped
from ssluq.noise.correlation import Correlated, Mixed, Striped
from ssluq.noise.estimation import NoiseFit, estimate, estimate_each
from ssluq.noise.models import Gaussian, Noise, Poisson, PoissonGaussian, Quadratic
from ssluq.noise.rician import Rician
from ssluq.noise.varying import Varying

__all__ = [
    "Clipped",
    "Correlated",
    "Gaussian",
    "Mixed",
    "Noise",
    "NoiseFit",
    "Poisson",
    "PoissonGaussian",
    "Quadratic",
    "Rician",
    "Striped",
    "Varying",
    "estimate",
    "estimate_each",
]
