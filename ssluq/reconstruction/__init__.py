"""A user's own measurements in; reconstructions and their errors out."""

from ssluq.reconstruction.calibrating import calibrate
from ssluq.reconstruction.config import Config
from ssluq.reconstruction.fitting import fit
from ssluq.reconstruction.inference import Result, reconstruct
from ssluq.reconstruction.job import Results, run
from ssluq.reconstruction.model import TrainedModel
from ssluq.reconstruction.mri import mri_scan
from ssluq.reconstruction.pairing import paired
from ssluq.reconstruction.preparation import image_scans, operator_scans
from ssluq.reconstruction.scans import Scan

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
    "run",
]
