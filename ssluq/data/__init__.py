"""Simulated data."""

from ssluq.data.signals import piecewise_smooth

__all__ = ["piecewise_smooth"]
