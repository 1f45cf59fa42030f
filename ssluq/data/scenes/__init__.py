"""Generated images. They are made of random numbers alone, and hold no real image."""

from ssluq.data.scenes import fields
from ssluq.data.scenes.leaves import photograph
from ssluq.data.scenes.specimens import micrograph, section, smooth_phase

__all__ = ["fields", "micrograph", "photograph", "section", "smooth_phase"]
