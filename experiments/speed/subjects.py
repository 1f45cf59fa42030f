"""The images and networks that the cases share."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from experiments.common import Setting
from experiments.speed import recipe, recipe_ssluq
from ssluq import Observation, networks

EIGHT_LAYERS = networks.ResNet(32, 3)
_TRAINING_STEPS = 300


def with_noise(clean: np.ndarray, seed: int) -> np.ndarray:
    noise = np.random.default_rng(seed).standard_normal(clean.shape, np.float32)
    return clean + recipe.SIGMA * noise


def images(setting: Setting, folder: str) -> list[np.ndarray]:
    """Clean images in the recipe's units, with mid-grey at zero."""
    return [(image - 128) * recipe.GREY_LEVEL for image in setting.images(folder).values()]


def noisy_train400(setting: Setting) -> np.ndarray:
    return with_noise(np.stack(images(setting, "train400")), setting.seed)


def picture(setting: Setting, size: int) -> np.ndarray:
    """A clean square from the middle of BSD68's first image."""
    image = images(setting, "bsd68")[0]
    top, left = ((side - size) // 2 for side in image.shape[:2])
    return image[top : top + size, left : left + size]


def observed(y: Any) -> Observation:
    return recipe_ssluq.batch_of(y[None])[0]


def bound(module: nn.Module, weights: Any) -> networks.Net:
    return networks.Net(module, weights, jax.numpy.zeros(()))


def random_net(module: nn.Module, observation: Observation, scale: float = 0.5) -> networks.Net:
    """Random weights in every layer. New networks are the identity, which would hide mistakes."""
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), observation)["params"])

    def draw(leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        spread = np.prod(leaf.shape[:-1]) ** -0.5 if leaf.ndim > 1 else 0.1
        return random.normal(0, scale * spread, leaf.shape).astype(np.float32)

    return bound(module, jax.tree.map(draw, shapes))


def trained_denoiser(setting: Setting) -> networks.Net:
    """Eight layers, briefly trained by SURE, so that the Jacobian is that of a real denoiser."""
    return _trained(setting.data_dir, setting.quick, setting.seed)


@functools.cache
def _trained(data_dir: Path, quick: bool, seed: int) -> networks.Net:
    noisy = noisy_train400(Setting(data_dir, Path(), quick, seed))
    *_, last = recipe_ssluq.train(EIGHT_LAYERS, noisy, 30 if quick else _TRAINING_STEPS, seed)
    return bound(networks.Denoiser(EIGHT_LAYERS), last.weights)
