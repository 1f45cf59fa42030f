"""The tests' programs are tiny, so most of their time is compilation. Ask XLA for less of it."""

import os

import pytest

os.environ["XLA_FLAGS"] = (
    f"{os.environ.get('XLA_FLAGS', '')} --xla_backend_optimization_level=0".strip()
)
# The commands keep compiled programs in the user's home, which tests must leave alone.
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")


def pytest_collection_modifyitems(items):
    """Whole jobs go first, so that no worker is left with one at the end."""
    items.sort(
        key=lambda item: item.path.parent.name not in ("reconstruction", "study", "problems")
    )


@pytest.fixture(scope="session", autouse=True)
def quick_training_steps():
    """With no optimisation at all, an image network's step would be ten times slower."""
    from ssluq import compiling
    from ssluq.training import rounds

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "lasting_jit", lambda step, _: compiling.quick_jit(step))
        yield


@pytest.fixture(scope="module")
def small_recipes():
    """Whole jobs with shallow networks and few rounds. .ci/experiments runs the real recipes."""
    from ssluq.networks import Denoiser, ImageScoreNetwork, Shrinkage, UNet
    from ssluq.reconstruction import fitting
    from ssluq.training import RECIPES, rounds

    shrinkage = Shrinkage(UNet((8,), blocks=0), rounds=1, steps=8, levels=2)
    changes = {
        "pixels": {"network": Denoiser(UNet((16,))), "learning_rate": 5e-3, "batch_size": 4},
        "images_prior": {"network": ImageScoreNetwork(UNet((16,)))},
    } | {name: {"network": shrinkage, "learning_rate": 1e-3} for name in ("blur", "mri", "images")}
    with pytest.MonkeyPatch.context() as patch:
        for name, each in changes.items():
            patch.setitem(RECIPES, name, RECIPES[name].replace(**each))
        patch.setattr(fitting, "_CROP", 48)
        patch.setattr(rounds, "ROUNDS", 5)
        yield
