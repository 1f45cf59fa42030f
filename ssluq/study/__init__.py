"""The validity study: which uncertainty tools hold for which training methods."""

from ssluq.study.config import Cell, Config, Own
from ssluq.study.results import Results, load
from ssluq.study.runner import run
from ssluq.study.simulation import simulate
from ssluq.study.verdicts import Interval, by_trial, confidence

__all__ = [
    "Cell",
    "Config",
    "Interval",
    "Own",
    "Results",
    "by_trial",
    "confidence",
    "load",
    "run",
    "simulate",
]
