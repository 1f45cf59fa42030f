"""`ssluq reconstruct` through a mask, a blur, a matrix and MRI."""

import numpy as np
import pytest
from scipy import ndimage

from ssluq import operators, reconstruction
from tests.reconstruction.jobs import assert_honest, reconstruct, scene


@pytest.mark.slow
def test_inpainting_a_colour_stack(tmp_path):
    random = np.random.default_rng(0)
    truth = np.stack([scene(seed, (49, 51)) for seed in range(8)])[..., None] * [1.0, 0.8, 0.6]
    mask = random.random((49, 51)) < 0.5
    np.save(tmp_path / "y.npy", mask[..., None] * (truth + 0.03 * random.normal(size=truth.shape)))
    np.save(tmp_path / "mask.npy", mask)
    reconstruct(
        f"--input={tmp_path / 'y.npy'}",
        f"--output={tmp_path / 'out'}",
        "--operator=inpainting",
        f"--mask={tmp_path / 'mask.npy'}",
        "--sigma=0.03",
    )
    assert (
        assert_honest(tmp_path / "out", "y", truth, tolerance=0.4)
        < 0.25 * truth.var(axis=(0, 1, 2)).mean()
    )


def test_signals_through_a_matrix_from_a_spreadsheet(tmp_path):
    """tests/problems/test_outside.py runs the rest of such a job."""
    a, ys = np.random.default_rng(0).normal(size=(2, 16, 32))
    np.savetxt(tmp_path / "a.csv", a, delimiter=";")
    np.savetxt(tmp_path / "columns.csv", ys, delimiter=",")
    settings = {"matrix": tmp_path / "a.csv", "sigma": 0.1}
    config = reconstruction.Config(tmp_path / "columns.csv", tmp_path, "matrix", **settings)
    (file,), (scan,) = config.problem.read([config.input], config.reading())
    np.testing.assert_allclose(scan.ys, ys.T, rtol=1e-6)
    np.testing.assert_allclose(operators.to_dense(scan.observation(0).operator), a, atol=1e-5)
    assert file.shape == (32, 32)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "flags"), [(0, ["--sigma=1"]), (80, [])])
def test_one_undersampled_mri_scan(tmp_path, steps, flags):
    random, (down, across) = np.random.default_rng(0), np.mgrid[-1:1:45j, -1:1:48j]
    truth = 100 * scene(0, (45, 48)) * (np.hypot(down, across) < 0.75)
    maps = np.stack(
        [
            np.exp(-((down - a) ** 2 + (across - b) ** 2) / 2 + 1j * a * across)
            for a in (-1, 1)
            for b in (-1, 1)
        ],
        -1,
    )
    maps /= np.linalg.norm(maps, axis=-1, keepdims=True)
    lines = (np.arange(48) % 3 == 0) | (np.abs(np.arange(48) - 24) < 7)
    operator = operators.mri(maps, lines)
    y = np.asarray(
        operator(operators.to_real(truth))
        + operator.mask * random.normal(size=operator.output_shape)
    )
    np.save(tmp_path / "k.npy", y[..., 0] + 1j * y[..., 1])
    files = f"--input={tmp_path / 'k.npy'}", f"--output={tmp_path / 'out'}"
    reconstruct(*files, "--operator=mri", *flags, steps=steps)
    image, lower, upper = (
        np.load(tmp_path / f"out/k_{part}.npy") for part in ("reconstruction", "lower", "upper")
    )
    zero_filled = np.linalg.norm(operator.adjoint(y), axis=-1)
    assert np.mean((image - truth) ** 2) < 0.6 * np.mean((zero_filled - truth) ** 2)
    inside = truth > 0
    assert 0.8 < np.mean(((lower <= truth) & (truth <= upper))[inside]) < 0.985
    assert np.mean((upper - lower)[inside]) < 6 * np.sqrt(np.mean((image - truth)[inside] ** 2))


@pytest.mark.slow
def test_deblurring_a_window_of_a_larger_scene(tmp_path):
    # As a camera's do, each pixel averages its area. No blurred image shows a one-pixel staircase.
    fine = ndimage.gaussian_filter(np.random.default_rng(4).normal(size=(448, 448)), 20)
    fine = 0.5 + 0.15 * np.sign(fine) + 0.05 * fine / fine.std()
    whole = fine.reshape(112, 4, 112, 4).mean((1, 3))
    kernel = np.asarray(operators.gaussian_kernel(1.2))
    truth, blurred = (each[8:-8, 8:-8] for each in (whole, ndimage.convolve(whole, kernel)))
    np.save(tmp_path / "y.npy", np.random.default_rng(0).normal(blurred, 0.02))
    np.save(tmp_path / "k.npy", kernel)
    files = f"--input={tmp_path / 'y.npy'}", f"--kernel={tmp_path / 'k.npy'}"
    reconstruct(*files, f"--output={tmp_path / 'out'}", "--operator=blur", steps=0)
    error = assert_honest(tmp_path / "out", "y", truth, tolerance=0.5)
    assert error < 0.8 * np.mean((blurred - truth) ** 2)
