"""Joins a problem's recipe and a method, if the scans meet that method's needs."""

from collections.abc import Sequence

import jax
import numpy as np

from ssluq import diversity, methods, problems, score, settings
from ssluq.errors import InputError, check_name
from ssluq.noise import Striped
from ssluq.noise.models import layer
from ssluq.observation import Batch
from ssluq.problems.scans import Scan
from ssluq.problems.tiling import WHOLE
from ssluq.reconstruction import pairing
from ssluq.reconstruction.holdout import WITHHELD_SHARE, Sampler, has_windows
from ssluq.training import RECIPES, Trainer

METHODS = [name for name, method in methods.BY_NAME.items() if method.needs.target != "signal"]
# Measurements fix the coarse structure, so a prior's chains start at the level of a patch.
_PATCH, _LEVELS = 6, 39
_PAIRED = "each image was measured twice, and one measurement can test the other's estimate"


def choose(scans: Sequence[Scan], asked: str | None = None) -> tuple[Trainer, str]:
    """How to train on these scans, and why in words. `asked` overrides the method."""
    problem, is_paired = problems.BY_NAME[scans[0].kind], scans[0].second is not None
    recipe = problem.recipe(scans)
    recipe = recipe.replace(default="paired", reason=_PAIRED) if is_paired else recipe
    name = asked or recipe.default
    reason = f"{name}, as asked." if asked else f"{name}, because {recipe.reason}."
    check_name("method", name, METHODS)
    method = recipe.replace(settings={"ei": {"group": problem.group}, **recipe.settings}).method(
        name
    )
    _check_needs(name, method.needs, scans, is_guarded=name == recipe.default)
    if method.needs.score_network:
        return _prior(scans, method), reason
    if method.needs.target == "second":
        # Random windows show a network every shift.
        seen = problem.group if has_windows(scans[0]) else method.group  # type: ignore[attr-defined]
        share = pairing.measured_share(scans, seen)
        reason += f" The second operator tests {share:.0%} of an image's directions"
        reason += "." if share >= diversity.FULL else ": the pairs teach nothing about the rest."
    return recipe.trainer(method), reason


def _check_needs(name: str, needs: methods.Needs, scans: Sequence[Scan], is_guarded: bool) -> None:
    """A recipe's default allows for the correlation that its scans have."""
    first = scans[0]
    if needs.every_pixel and not problems.BY_NAME[first.kind].denoises:
        raise InputError(f"{name} only denoises: it needs the identity operator")
    if needs.target == "second" and first.second is None:
        raise InputError(f"{name} needs a second measurement of each image: give --second")
    for scan in scans if needs.independent_noise and not is_guarded else ():
        if scan.noise.radius or layer(scan.noise, Striped):
            raise InputError(
                f"{scan.name}: its noise is correlated, which {name} would keep; leave out --method"
            )
    if needs.score_network and not _has_full_rank(first):
        raise InputError(
            f"{first.name}: {name} learns from images that are measured in full. Train it on such "
            "files, then pass its --model with this operator"
        )


def _has_full_rank(scan: Scan) -> bool:
    """Whether the operator has, even without the rows that training may hold out."""
    observation, key = scan.observation(0), jax.random.key(0)
    if has_windows(scan):
        return problems.BY_NAME[scan.kind].denoises
    reduced = observation.without(observation.operator.split(key, WITHHELD_SHARE))
    return bool(diversity.measured_share(key, Batch.stack([reduced])) >= diversity.FULL)


def _prior(scans: Sequence[Scan], method: methods.Method) -> Trainer:
    """The method at the levels that the data need."""
    random, key = np.random.default_rng(0), jax.random.key(0)
    regions = [(scan, frame, WHOLE) for scan in scans for frame in range(len(scan.ys))]
    pieces = Sampler(regions, _PATCH)
    sample = Batch.stack([pieces.draw(random).observation for _ in range(256)])
    levels = score.levels(sample.map(lambda _, each: each.operator.pinv(each.y), key))
    recipe = RECIPES["images_prior" if len(scans[0].image_shape) > 1 else "signals_prior"]
    method = settings.changed(method, sampler=score.Langevin(levels, _LEVELS), skew=0.5)
    return recipe.trainer(method)
