"""Noise models, and their estimation from noisy images."""

from ssluq.noise.models import Correlated, Gaussian, Noise, Poisson, PoissonGaussian

__all__ = ["Correlated", "Gaussian", "Noise", "Poisson", "PoissonGaussian"]
