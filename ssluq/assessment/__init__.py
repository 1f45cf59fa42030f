"""Ranks reconstructors that were not trained here, from the measurements alone."""

from ssluq.assessment.config import Config
from ssluq.assessment.job import Assessment, run

__all__ = ["Assessment", "Config", "run"]
