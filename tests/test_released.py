"""What release 0.2.0 stored still opens. tests/released was written by it, from generated data."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from ssluq import reconstruction, study
from ssluq.reconstruction import files

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize(
    ("operator", "setting", "sigma"),
    [
        ("identity", None, 0.08),
        ("blur", "kernel", 0.02),
        ("matrix", "matrix", 0.2),
        ("mri", "maps", 0.02),
    ],
)
def test_a_model_gives_the_same_images(operator, setting, sigma):
    folder = RELEASED / operator
    settings = {setting: folder / f"{setting}.npy"} if setting else {}
    config = reconstruction.Config(folder / "y.npy", None, operator, sigma=sigma, **settings)
    _, (scan,) = files.read(config)
    model = reconstruction.TrainedModel.load(folder / "model")
    assert scan.digest in model.noises and np.isfinite(model.history[:, 0, 2]).all()

    estimator = model.blend(model.holdout.weights(scan, 0))
    image = jax.jit(lambda model, y: model(None, y))(estimator, scan.observation(0))
    image = (np.asarray(image) * scan.units.scale + scan.units.offset)[scan.interior]
    expected = np.load(folder / "reconstruction.npy")
    expected = expected[0] if operator == "matrix" else expected
    image = np.linalg.norm(image, axis=-1) if operator == "mri" else image
    np.testing.assert_allclose(image.reshape(expected.shape), expected, atol=1e-4)


def test_a_study_gives_the_same_tables():
    results = study.load(RELEASED / "study")
    for name, table in (("results", results.table), ("validity", results.validity)):
        stored = pd.read_csv(RELEASED / f"study/{name}.csv")
        pd.testing.assert_frame_equal(table, stored, check_dtype=False)
    assert [each["estimate"].shape for each in results.examples.values()] == [(4, 8)]
