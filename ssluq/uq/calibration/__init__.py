"""Error bars calibrated without clean images. Each file is a step of docs/calibration.md."""

from ssluq.uq.calibration.bars import Calibration, Diagnostics, ErrorBars
from ssluq.uq.calibration.foresight import Foresight
from ssluq.uq.calibration.procedure import calibrate, calibrated, fit
from ssluq.uq.calibration.replicates import Evidence, gather

__all__ = [
    "Calibration",
    "Diagnostics",
    "ErrorBars",
    "Evidence",
    "Foresight",
    "calibrate",
    "calibrated",
    "fit",
    "gather",
]
