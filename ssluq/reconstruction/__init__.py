"""A user's own measurements in; reconstructions and their errors out."""

from ssluq.problems.images import image_scans
from ssluq.problems.kspace import mri_scan
from ssluq.problems.linear import operator_scans
from ssluq.problems.scans import Scan
from ssluq.reconstruction.calibrating import calibrate
from ssluq.reconstruction.config import Config
from ssluq.reconstruction.fitting import fit
from ssluq.reconstruction.inference import Result, reconstruct
from ssluq.reconstruction.job import Results, run
from ssluq.reconstruction.model import TrainedModel
from ssluq.reconstruction.pairing import paired
from ssluq.reconstruction.regions import region_table

__all__ = [
    "Config",
    "Result",
    "Results",
    "Scan",
    "TrainedModel",
    "calibrate",
    "fit",
    "image_scans",
    "mri_scan",
    "operator_scans",
    "paired",
    "reconstruct",
    "region_table",
    "run",
]
