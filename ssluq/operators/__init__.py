"""Linear measurement operators."""

from ssluq.linalg import conjugate_gradient
from ssluq.operators.base import Operator
from ssluq.operators.blocks import Blocks, block_sensing
from ssluq.operators.coils import espirit, noise_covariance
from ssluq.operators.convolution import blur, downsampling, gaussian_kernel, reflected_blur
from ssluq.operators.dense import blurring, gaussian, matrix, subsampling, to_dense
from ssluq.operators.families import CameraShake, Family
from ssluq.operators.fourier import mri, to_complex, to_real
from ssluq.operators.function import linear
from ssluq.operators.identification import kernels_of_pair
from ssluq.operators.mimo import pilots
from ssluq.operators.pixels import identity, inpainting

__all__ = [
    "Blocks",
    "CameraShake",
    "Family",
    "Operator",
    "block_sensing",
    "blur",
    "blurring",
    "conjugate_gradient",
    "downsampling",
    "espirit",
    "gaussian",
    "gaussian_kernel",
    "identity",
    "inpainting",
    "kernels_of_pair",
    "linear",
    "matrix",
    "mri",
    "noise_covariance",
    "pilots",
    "reflected_blur",
    "subsampling",
    "to_complex",
    "to_dense",
    "to_real",
]
