"""`ssluq reconstruct` from files to files.

The training clock is replaced by one that counts steps, so results do not depend on the machine.
"""

import json
import shutil
import subprocess
import sys
import threading
import types

import jax
import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from ssluq import data, operators, reconstruction
from ssluq.cli.main import main
from ssluq.io import checkpoints
from ssluq.training import timed

SIGMA = 2000.0


@pytest.fixture(scope="module", autouse=True)
def counting_clock():
    clock = threading.local()

    def monotonic():
        clock.now = getattr(clock, "now", 0) + 1
        return clock.now

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timed, "time", types.SimpleNamespace(monotonic=monotonic))
        yield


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


@pytest.fixture(scope="module")
def denoised(tmp_path_factory):
    folder, truth = tmp_path_factory.mktemp("denoised"), 30000 * scene(0, (243, 201))
    noisy = (truth + SIGMA * np.random.default_rng(1).normal(size=truth.shape)).astype(np.uint16)
    path = folder / "=a<b>.tif"
    tifffile.imwrite(path, noisy, imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    reconstruct(f"--input={path}", f"--output={folder / 'out'}")
    return path, folder / "out", truth


def test_one_image_is_denoised_with_honest_errors_in_its_own_units(denoised):
    _, output, truth = denoised
    assert assert_honest(output, "=a<b>", truth, tifffile.imread, "tif") < SIGMA**2 / 2
    with tifffile.TiffFile(output / "=a<b>_reconstruction.tif") as file:
        assert (file.pages[0].resolution, file.imagej_metadata["unit"]) == ((4, 4), "um")


def test_a_file_name_stays_text(denoised):
    _, output, _ = denoised
    assert pd.read_csv(output / "summary.csv").name.tolist() == ["'=a<b>"]
    page = (output / "report.html").read_text(encoding="utf-8")
    assert "=a&lt;b&gt;" in page
    assert "=a<b>" not in page


def test_a_saved_model_gives_the_same_images_without_training(denoised, tmp_path):
    path, output, _ = denoised
    reconstruct(
        f"--input={path}", f"--output={tmp_path}", f"--model={output / 'model'}", "--format=npy"
    )
    for part in ("reconstruction", "upper"):
        np.testing.assert_array_equal(
            np.load(tmp_path / f"=a<b>_{part}.npy"), tifffile.imread(output / f"=a<b>_{part}.tif")
        )


def test_a_saved_model_loads_in_a_new_process_with_other_devices(denoised):
    folder = denoised[1] / "model"
    script = (
        "import sys, jax, ssluq; jax.config.update('jax_num_cpu_devices', 3);"
        "nets = ssluq.reconstruction.TrainedModel.load(sys.argv[1]).nets;"
        "print(sum(abs(leaf).sum() for leaf in jax.tree.leaves(nets)))"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script, folder], capture_output=True, check=True
    ).stdout
    nets = reconstruction.TrainedModel.load(folder).nets
    assert float(printed) == pytest.approx(sum(abs(leaf).sum() for leaf in jax.tree.leaves(nets)))
    assert json.loads((folder / "model.json").read_text())["format_version"] == 1


def test_tiles_leave_no_seams(denoised):
    model = reconstruction.TrainedModel.load(denoised[1] / "model")
    scans = reconstruction.image_scans({"a": tifffile.imread(denoised[0])})
    calibration = reconstruction.calibrate(model, scans)
    whole, tiled = (
        reconstruction.reconstruct(model, calibration, scans[0], tile=side) for side in (512, 192)
    )
    np.testing.assert_allclose(tiled.image, whole.image, atol=1e-4 * SIGMA)
    assert tiled.mse == pytest.approx(whole.mse, rel=0.1)


def test_other_results_are_never_overwritten(denoised, capsys):
    path, output, _ = denoised
    before = {file: file.stat().st_mtime_ns for file in output.glob("*.tif")}
    assert (
        main(["reconstruct", f"--input={path}", f"--output={output}", "--minutes=2", "--level=0.5"])
        == 2
    )
    assert "holds results for level=0.9" in capsys.readouterr().err
    reconstruct(f"--input={path}", f"--output={output}")
    assert {file: file.stat().st_mtime_ns for file in output.glob("*.tif")} == before


def test_training_resumes_after_a_kill(denoised, tmp_path, monkeypatch):
    flags = [f"--input={denoised[0]}", f"--output={tmp_path}", "--minutes=0.3"]
    save, rounds = checkpoints.save_latest, []

    def save_then_die(folder, number, runs):
        rounds.append(number)
        save(folder, number, runs)
        if number == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save_latest", save_then_die)
    assert main(["reconstruct", *flags]) == 130
    assert main(["reconstruct", *flags]) == 0
    assert rounds == list(range(1, timed.ROUNDS + 1))


def test_a_collapse_to_the_identity_is_caught(denoised, tmp_path, capsys):
    model = reconstruction.TrainedModel.load(denoised[1] / "model")
    model.nets[:] = jax.tree.map(np.zeros_like, model.nets)
    model.save(tmp_path / "blank")
    reconstruct(
        f"--input={denoised[0]}", f"--output={tmp_path / 'out'}", f"--model={tmp_path / 'blank'}"
    )
    assert "collapsed to the identity" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out/summary.csv").mse[0] == pytest.approx(SIGMA**2, rel=0.05)


def test_a_damaged_model_is_refused(denoised, tmp_path, capsys):
    damaged = shutil.copytree(
        denoised[1] / "model", tmp_path / "model", ignore=shutil.ignore_patterns("d")
    )
    assert (
        main(
            [
                "reconstruct",
                f"--input={denoised[0]}",
                f"--output={tmp_path / 'out'}",
                f"--model={damaged}",
            ]
        )
        == 2
    )
    assert "weights are missing or damaged" in capsys.readouterr().err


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
    random = np.random.default_rng(0)
    truth = 50 * np.asarray(
        jax.vmap(lambda key: data.piecewise_smooth(key, 32))(
            jax.random.split(jax.random.key(0), 400)
        )
    )
    a = random.normal(size=(16, 32))
    ys = truth @ a.T + 20 * random.normal(size=(400, 16))
    np.savetxt(tmp_path / "a.csv", a, delimiter=";")
    np.savetxt(tmp_path / "y.csv", ys, delimiter=",")
    reconstruct(
        f"--input={tmp_path / 'y.csv'}",
        f"--output={tmp_path / 'out'}",
        "--operator=matrix",
        f"--matrix={tmp_path / 'a.csv'}",
        "--sigma=20",
        steps=200,
    )
    assert assert_honest(tmp_path / "out", "y", truth, tolerance=0.4) < 0.4 * np.mean(
        (ys @ np.linalg.pinv(a).T - truth) ** 2
    )


def test_one_undersampled_mri_scan(tmp_path):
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
    reconstruct(
        f"--input={tmp_path / 'k.npy'}", f"--output={tmp_path / 'out'}", "--operator=mri", steps=80
    )
    image, lower, upper = (
        np.load(tmp_path / f"out/k_{part}.npy") for part in ("reconstruction", "lower", "upper")
    )
    zero_filled = np.linalg.norm(operator.adjoint(y), axis=-1)
    assert np.mean((image - truth) ** 2) < 0.6 * np.mean((zero_filled - truth) ** 2)
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.8


def save_pairs(folder, truth, masks=(True, True)):
    for seed, (name, mask) in enumerate(zip(("first", "second"), masks, strict=True)):
        (folder / name).mkdir()
        noise = 0.05 * np.random.default_rng(seed).normal(size=truth.shape)
        np.save(folder / name / "a.npy", (truth + noise) * mask)
        np.save(folder / f"{name}_mask.npy", mask)
    return (
        f"--input={folder / 'first'}",
        f"--second={folder / 'second'}",
        f"--output={folder / 'out'}",
    )


def test_pairs_with_two_masks_train_and_calibrate_inpainting(tmp_path):
    truth = scene(3, (128, 144))
    flags = save_pairs(tmp_path, truth, np.random.default_rng(5).random((2, *truth.shape)) < 0.6)
    masks = f"--mask={tmp_path / 'first_mask.npy'}", f"--second_mask={tmp_path / 'second_mask.npy'}"
    reconstruct(*flags, "--operator=inpainting", *masks)
    assert assert_honest(tmp_path / "out", "a", truth) < 0.05**2
    reason = reconstruction.TrainedModel.load(tmp_path / "out/model").reason
    assert reason.startswith("paired") and "100%" in reason


@pytest.mark.parametrize("side", ["first", "second"])
def test_an_unmatched_file_is_named(tmp_path, capsys, side):
    flags = save_pairs(tmp_path, scene(0, (32, 32)))
    np.save(tmp_path / side / "lonely.npy", scene(1, (32, 32)))
    assert main(["reconstruct", *flags]) == 2
    assert "lonely.npy: has no file of the same name" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_pairs_that_cannot_test_each_other_are_refused(tmp_path, capsys):
    mask = np.random.default_rng(0).random((64, 64)) < 0.7
    flags = save_pairs(tmp_path, scene(0, mask.shape), (mask, mask))
    one_mask = "--operator=inpainting", f"--mask={tmp_path / 'first_mask.npy'}"
    assert main(["reconstruct", *flags, *one_mask]) == 2
    assert "both sets have one operator" in capsys.readouterr().err
    shutil.copy(tmp_path / "first/a.npy", tmp_path / "second")
    assert main(["reconstruct", *flags]) == 2
    assert "is a copy of" in capsys.readouterr().err


def test_a_prior_from_noisy_images_denoises_and_then_inpaints(tmp_path, capsys):
    truth, other = scene(0, (128, 144)), scene(1, (48, 48))
    flags = save_pairs(tmp_path, truth)
    reconstruct(flags[0], flags[2], "--method=sure_score", steps=260)
    assert assert_honest(tmp_path / "out", "a", truth) < 0.05**2 / 2

    random = np.random.default_rng(2)
    mask = random.random(other.shape) < 0.6
    np.save(tmp_path / "mask.npy", mask)
    np.save(tmp_path / "b.npy", mask * (other + 0.05 * random.normal(size=other.shape)))
    holes = f"--input={tmp_path / 'b.npy'}", f"--output={tmp_path / 'filled'}", "--sigma=0.05"
    holes += "--operator=inpainting", f"--mask={tmp_path / 'mask.npy'}"
    assert main(["reconstruct", *holes, "--method=sure_score"]) == 2
    assert "measured in full" in capsys.readouterr().err
    reconstruct(*holes, f"--model={tmp_path / 'out/model'}")
    assert assert_honest(tmp_path / "filled", "b", other, tolerance=0.5) < 1.5 * 0.05**2
