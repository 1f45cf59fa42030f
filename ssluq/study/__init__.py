"""The validity study: which uncertainty tools hold for which training methods."""

from ssluq.study.config import Cell, Config, Own
from ssluq.study.results import Results, load
from ssluq.study.runner import run

__all__ = ["Cell", "Config", "Own", "Results", "load", "run"]
