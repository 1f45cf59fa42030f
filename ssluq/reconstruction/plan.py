"""Chooses the method, network and symmetries from the operator and the noise."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from flax import linen as nn

from ssluq import diversity, methods, score
from ssluq.errors import InputError, check_name
from ssluq.groups import SHIFTS_AND_FLIPS, Flips, Group, Rotations, Shifts, Tilts
from ssluq.networks import (
    Denoiser,
    FilterBank,
    ImageScoreNetwork,
    ResNet,
    ScoreNetwork,
    Shrinkage,
    UNet,
    Unrolled,
)
from ssluq.noise import PoissonGaussian, Striped
from ssluq.noise.models import innermost, layer
from ssluq.observation import Batch
from ssluq.reconstruction import pairing, referee
from ssluq.reconstruction.holdout import WITHHELD_SHARE, Sampler
from ssluq.reconstruction.scans import LocalScan, Scan
from ssluq.reconstruction.tiling import WHOLE
from ssluq.training import Trainer

METHODS = [name for name in methods.BY_NAME if name != "supervised"]
_NEED_INDEPENDENT_NOISE = "noise2self", "ssdu", "neighbor2neighbor", "noise2score", "sure_score"
_FEW_PHOTONS = 4
# Measurements fix the coarse structure, so a prior's chains start at the level of a patch.
_PATCH, _LEVELS = 6, 39
_REASONS = {
    "paired": "each image was measured twice, and one measurement can test the other's estimate",
    "antithetic_r2r": "each pixel is measured. It follows the supervised loss as closely as SURE "
    "does, and stays bounded if the noise model is wrong",
    "noise2self": "pixels hold only a few photons. Adding noise would depend on the exact "
    "shape of such noise, and hiding pixels does not",
    "ssdu": "k-space is undersampled, and predicting hidden samples teaches a network to fill gaps",
    "equivariant_splitting": "some directions go unmeasured. Splitting with symmetries trains "
    "those, and its recorruption denoises the rest",
}


class Plan(NamedTuple):
    """How to train, the symmetries that calibration may use, and the reason in words."""

    trainer: Trainer
    group: Group
    reason: str


def choose(scans: Sequence[Scan], minutes: float, name: str | None = None) -> Plan:
    """The plan for these scans. `name` overrides the method."""
    scan = scans[0]
    default = {"identity": "antithetic_r2r", "mri": "ssdu"}.get(scan.kind, "equivariant_splitting")
    down, across = np.max([referee.guard_of(each.noise) for each in scans], axis=0).tolist()
    # A wide guard would hide most of the image, and none hides a stripe.
    can_hide = down + across <= 2 and not any(layer(each.noise, Striped) for each in scans)
    if scan.kind == "identity" and can_hide and _photons(scans) < _FEW_PHOTONS:
        default = "noise2self"
    if scan.second is not None:
        default = "paired"
    reason = f"{default}, because {_REASONS[default]}." if name is None else f"{name}, as asked."
    name = name or default
    check_name("method", name, METHODS)
    if name == "neighbor2neighbor" and scan.kind != "identity":
        raise InputError("neighbor2neighbor only denoises: it needs the identity operator")
    is_guarded = name == default == "noise2self"
    for each in scans:
        if (
            name in _NEED_INDEPENDENT_NOISE
            and not is_guarded
            and (each.noise.radius or layer(each.noise, Striped))
        ):
            raise InputError(
                f"{each.name}: its noise is correlated, which {name} would keep; leave out --method"
            )

    if name == "paired" and scan.second is None:
        raise InputError("paired needs a second measurement of each image: give --second")

    group = group_for(scan)
    method, (network, rate, batch_size) = _method(name, scan, group), _network(scan, minutes)
    if is_guarded:
        parts = 4 * (1 + down + across)
        method = methods.Noise2Self(parts, invariant=False, guard=(down, across))
        network, rate, batch_size = FilterBank(), 2e-3, 16
    if name == "sure_score":
        method, network = _prior(scans, network)
    if isinstance(method, methods.Paired):
        # Random windows show a network every shift.
        seen = group if isinstance(scan, LocalScan) else method.group
        share = pairing.measured_share(scans, seen)
        reason += f" The second operator tests {share:.0%} of an image's directions"
        reason += "." if share >= diversity.FULL else ": the pairs teach nothing about the rest."
    return Plan(Trainer(method, network, rate, batch_size, orthogonalise=True), group, reason)


def group_for(scan: Scan) -> Group:
    # Shifts commute with Fourier sampling, so only rotations reach the missing lines.
    return Shifts(0.1) * Tilts() if scan.kind == "mri" else SHIFTS_AND_FLIPS


def _prior(scans: Sequence[Scan], usual: nn.Module) -> tuple[methods.Method, nn.Module]:
    """SURE-Score, at the levels that the data need, on the body of the `usual` network."""
    random, key = np.random.default_rng(0), jax.random.key(0)
    if scans[0].kind not in ("identity", "matrix") or not _has_full_rank(scans[0]):
        raise InputError(
            f"{scans[0].name}: sure_score learns from images that are measured in full. Train it "
            "on such files, then pass its --model with this operator"
        )
    regions = [(scan, frame, WHOLE) for scan in scans for frame in range(len(scan.ys))]
    pieces = Sampler(regions, _PATCH)
    sample = Batch.stack([pieces.draw(random).observation for _ in range(256)])
    levels = score.levels(sample.map(lambda _, each: each.operator.pinv(each.y), key))
    is_image = len(scans[0].image_shape) > 1
    network = (ImageScoreNetwork if is_image else ScoreNetwork)(usual.body)
    return methods.SureScore(score.Langevin(levels, _LEVELS), skew=0.5), network


def _has_full_rank(scan: Scan) -> bool:
    """Whether the operator has, even without the rows that training may hold out."""
    observation, key = scan.observation(0), jax.random.key(0)
    if observation.operator.complete:
        return True
    reduced = observation.without(observation.operator.split(key, WITHHELD_SHARE))
    return bool(diversity.measured_share(key, Batch.stack([reduced])) >= diversity.FULL)


def _method(name: str, scan: Scan, group: Group) -> methods.Method:
    # Shifting a window would put a seam through it, and windows are drawn at random anyway.
    turns = Flips() * Rotations() if isinstance(scan, LocalScan) else Flips()
    is_turned = scan.kind in ("blur", "matrix")
    settings: dict[str, dict] = {
        "ei": {"group": group},
        "paired": {"group": turns, "both": scan.kind != "blur"} if is_turned else {},
        "equivariant_splitting": {"group": turns, "draws": 1 if scan.kind == "blur" else 2},
        "noise2self": {"parts": 10} if scan.kind in ("identity", "mri") else {},
        "ssdu": {"share": 0.12} if scan.kind == "mri" else {},
        "noisier2noise": {"damping": 0.05} if scan.kind in ("blur", "mri") else {},
    }
    return dataclasses.replace(methods.BY_NAME[name], **settings.get(name, {}))


def _network(scan: Scan, minutes: float) -> tuple[nn.Module, float, int]:
    """The network, its learning rate and its batch size."""
    if scan.kind in ("identity", "inpainting"):
        # A small network learns more in a short time. A long run needs a lower rate, or the
        # noise in its gradients undoes what the time gains.
        if minutes > 6:
            return Denoiser(UNet((32, 48) if minutes > 15 else (24, 40), blocks=2)), 2e-3, 4
        return Denoiser(UNet((24, 32), blocks=1 if minutes < 3 else 2)), 5e-3, 4
    if scan.kind == "blur":
        return Shrinkage(steps=4, damping=0.12, weighted=True), 1e-3, 1
    if scan.kind == "mri":
        return Shrinkage(), 1e-3, 1
    if len(scan.observation(0).operator.shape) == 1:
        return Unrolled(ResNet(16, 1), stages=4), 1e-2, 16
    return Unrolled(UNet((24,)), memory=2, stages=4), 1e-2, 8


def _photons(scans: Sequence[Scan]) -> float:
    """The mean count at which Poisson noise is as skewed as that of the median file."""
    counts = []
    for scan in scans:
        noise = innermost(scan.noise)
        gain = np.max(noise.gain * noise.skew) if isinstance(noise, PoissonGaussian) else 0
        assert scan.noise_fit is not None
        counts.append(np.nanmean(scan.noise_fit.variances) / gain**2 if gain else np.inf)
    return float(np.median(counts))
