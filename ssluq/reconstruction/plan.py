"""Chooses the method, network and symmetries from the operator and the noise."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssluq import methods
from ssluq.errors import InputError, check_name
from ssluq.groups import SHIFTS_AND_FLIPS, Flips, Group, Rotations, Shifts, Tilts
from ssluq.networks import Denoiser, FilterBank, ResNet, UNet, Unrolled
from ssluq.reconstruction.scans import LocalScan, Scan
from ssluq.training import Trainer

METHODS = [name for name in methods.BY_NAME if name != "supervised"]
_NEED_INDEPENDENT_NOISE = "noise2self", "ssdu", "neighbor2neighbor"
_DEFAULTS = {
    "identity": (
        "sure",
        "every pixel is measured, and SURE is then unbiased for the supervised loss under the fitted noise",
    ),
    "mri": (
        "ssdu",
        "k-space is undersampled, and predicting held-out samples teaches the network to fill gaps",
    ),
}
_GENERAL = (
    "equivariant_splitting",
    "some directions go unmeasured; splitting with symmetries trains those, and its recorruption denoises the rest",
)
_STARVED = (
    "noise2self",
    "dim pixels hold only a few photons. SURE would depend on the exact shape of such noise, and hiding pixels does not",
)
_FEW_PHOTONS = 4


class Plan(NamedTuple):
    """How to train, the symmetries that calibration may use, and the reason in words."""

    trainer: Trainer
    group: Group
    reason: str


def choose(scans: Sequence[Scan], minutes: float, name: str | None = None) -> Plan:
    """The plan for these scans. `name` overrides the method."""
    scan = scans[0]
    starved = scan.kind == "identity" and not scan.noise.radius and _photons(scans) < _FEW_PHOTONS
    default, why = _STARVED if starved else _DEFAULTS.get(scan.kind, _GENERAL)
    reason = f"{default}, because {why}." if name is None else f"{name}, as asked."
    name = name or default
    check_name("method", name, METHODS)
    if name == "neighbor2neighbor" and scan.kind != "identity":
        raise InputError("neighbor2neighbor only denoises: it needs the identity operator")
    if name in _NEED_INDEPENDENT_NOISE and scan.noise.radius:
        raise InputError(
            f"{scan.name}: its noise is correlated, which {name} would keep; use sure or r2r"
        )
    method = methods.BY_NAME[name]

    group = SHIFTS_AND_FLIPS
    if starved and name == default:
        network, rate, batch_size = FilterBank(), 2e-3, 16
        method = methods.Noise2Self(parts=4, invariant=False)
    elif scan.kind in ("identity", "inpainting"):
        network, rate, batch_size = Denoiser(_denoising_body(minutes)), 5e-3, 4
    elif scan.kind == "blur":
        network, rate, batch_size = Unrolled(UNet((32,)), trust=1.0), 3e-3, 2
    elif scan.kind == "mri":
        network, rate, batch_size = Unrolled(UNet((32,)), stages=5, trust=1.0, shared=True), 1e-2, 1
        # Shifts commute with Fourier sampling, so only rotations reach the missing lines.
        group = Shifts(0.1) * Tilts()
    elif len(scan.observation(0).operator.shape) == 1:
        network, rate, batch_size = Unrolled(ResNet(16, 1), stages=4), 1e-2, 16
    else:
        network, rate, batch_size = Unrolled(UNet((32,)), stages=4), 1e-2, 8

    if isinstance(method, methods.EI):
        method = dataclasses.replace(method, group=group)
    elif isinstance(method, methods.EquivariantSplitting):
        # Shifting a window would put a seam through it, and windows are drawn at random anyway.
        method = dataclasses.replace(
            method, group=Flips() * Rotations() if isinstance(scan, LocalScan) else Flips()
        )
    elif isinstance(method, methods.Noise2Self) and scan.kind == "identity" and not starved:
        method = dataclasses.replace(method, parts=10)
    elif isinstance(method, methods.Noisier2Noise) and scan.kind in ("blur", "mri"):
        method = dataclasses.replace(method, damping=0.05)
    return Plan(Trainer(method, network, rate, batch_size, orthogonalise=True), group, reason)


def _photons(scans: Sequence[Scan]) -> float:
    """The variance of dim pixels over that of one photon, in the median file."""
    counts = []
    for scan in scans:
        noise = getattr(scan.noise, "base", scan.noise)
        gain = np.max(getattr(noise, "gain", 0))
        assert scan.noise_fit is not None
        counts.append(
            np.nanquantile(scan.noise_fit.variances, 0.25) / gain**2 if gain > 0 else np.inf
        )
    return float(np.median(counts))


def _denoising_body(minutes: float) -> UNet:
    """A small network learns more in a short time, and a larger one in a long time."""
    return UNet((24, 32), 1 if minutes < 3 else 2) if minutes < 15 else UNet((32, 48), 2)
