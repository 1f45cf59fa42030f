"""The validity study: which uncertainty tools hold for which training methods."""

from ssluq.study.config import Cell, Config
from ssluq.study.runner import Results, run

__all__ = ["Cell", "Config", "Results", "run"]
