"""What the tests of whole jobs share."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from ssluq.cli.main import main


def scene(seed, shape):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 5)
    return 0.5 + 0.15 * np.sign(field) + 0.05 * field / field.std()


def reconstruct(*flags, steps=120):
    assert main(["reconstruct", f"--minutes={steps / 60}", *flags]) == 0


def assert_honest(folder, name, truth, load=np.load, suffix="npy", tolerance=0.3):
    """Checks the MSE estimate and the intervals, and returns the true MSE."""
    image, lower, upper = (
        load(folder / f"{name}_{part}.{suffix}") for part in ("reconstruction", "lower", "upper")
    )
    assert image.shape == truth.shape
    mse = np.mean((image - truth) ** 2)
    assert pd.read_csv(folder / "summary.csv").mse.mean() == pytest.approx(mse, rel=tolerance)
    assert 0.82 < np.mean((lower <= truth) & (truth <= upper)) < 0.97
    return mse
