"""Linear measurement operators."""

from ssluq.operators.base import Operator
from ssluq.operators.convolution import blur, downsampling, gaussian_kernel
from ssluq.operators.dense import blurring, gaussian, matrix, subsampling, to_dense
from ssluq.operators.fourier import mri, to_complex, to_real
from ssluq.operators.function import linear
from ssluq.operators.pixels import identity, inpainting

__all__ = [
    "Operator",
    "blur",
    "blurring",
    "downsampling",
    "gaussian",
    "gaussian_kernel",
    "identity",
    "inpainting",
    "linear",
    "matrix",
    "mri",
    "subsampling",
    "to_complex",
    "to_dense",
    "to_real",
]
