"""Intervals for linear functionals of the image, such as the mean of a region."""

from ssluq.uq.regions.functionals import Functionals
from ssluq.uq.regions.intervals import Measurements, measure
from ssluq.uq.regions.structures import recovery

__all__ = ["Functionals", "Measurements", "measure", "recovery"]
