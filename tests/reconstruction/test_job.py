"""`ssluq reconstruct` from files to files, on one noisy image."""

import itertools
import json
import shutil
import subprocess
import sys
import types

import jax
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from ssluq import reconstruction
from ssluq.cli.main import main
from ssluq.io import checkpoints
from ssluq.training import rounds
from tests.reconstruction.jobs import assert_honest, reconstruct, scene

SIGMA = 2000.0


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
    save, saved = checkpoints.save_latest, []

    def save_then_die(folder, number, *rest):
        saved.append(number)
        save(folder, number, *rest)
        if number == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save_latest", save_then_die)
    assert main(["reconstruct", *flags]) == 130
    assert main(["reconstruct", *flags]) == 0
    assert saved == list(range(1, rounds.ROUNDS + 1))


def test_a_filter_stands_in_for_a_network_that_returns_its_input(denoised, tmp_path):
    model = reconstruction.TrainedModel.load(denoised[1] / "model")
    model.nets[:] = jax.tree.map(np.zeros_like, model.nets)
    model.save(tmp_path / "blank")
    reconstruct(
        f"--input={denoised[0]}", f"--output={tmp_path / 'out'}", f"--model={tmp_path / 'blank'}"
    )
    (row,) = pd.read_csv(tmp_path / "out/summary.csv").itertuples()
    assert row.verdict == "trusted" and "a filter beat the network" in row.reason
    assert row.input_mse == pytest.approx(SIGMA**2, rel=0.05)
    assert assert_honest(tmp_path / "out", "=a<b>", denoised[2], tifffile.imread, "tif") < 2e6


@pytest.mark.slow
def test_a_jpeg_is_untrusted_and_still_improved(denoised, tmp_path, capsys):
    noisy, truth = tifffile.imread(denoised[0]) / 160, denoised[2] / 160
    Image.fromarray(noisy.round().astype(np.uint8)).save(tmp_path / "a.jpg", quality=50)
    output = tmp_path / "out"
    reconstruct(
        f"--input={tmp_path / 'a.jpg'}", f"--output={output}", f"--model={denoised[1] / 'model'}"
    )
    (row,) = pd.read_csv(output / "summary.csv").itertuples()
    assert row.verdict == "untrusted" and "JPEG" in row.reason
    assert np.isnan([row.mse, row.mse_stderr, row.mse_bound, row.psnr, row.input_mse]).all()
    assert row.reason in capsys.readouterr().out
    assert row.reason in (output / "report.html").read_text(encoding="utf-8")
    (written,) = output.glob("*.tif")
    before = np.mean((np.asarray(Image.open(tmp_path / "a.jpg")) - truth) ** 2)
    assert np.mean((tifffile.imread(written) - truth) ** 2) < 0.9 * before


@pytest.mark.slow
def test_a_wrong_sigma_huge_values_and_a_missing_border_do_no_harm(denoised, tmp_path, capsys):
    noisy, truth, unit = tifffile.imread(denoised[0]).astype(np.float32), denoised[2], 1e16
    noisy[:20] = np.nan
    np.save(tmp_path / "a.npy", unit * noisy)
    reconstruct(
        f"--input={tmp_path / 'a.npy'}",
        f"--output={tmp_path / 'out'}",
        f"--model={denoised[1] / 'model'}",
        f"--sigma={1.2 * unit * SIGMA}",
    )
    assert "contradict the given sigma" in capsys.readouterr().out
    image = np.load(tmp_path / "out/a_reconstruction.npy") / unit
    assert np.isnan(image[:20]).all()
    estimate = pd.read_csv(tmp_path / "out/summary.csv").mse[0] / unit**2
    assert estimate == pytest.approx(np.mean((image - truth)[20:] ** 2), rel=0.3)


def test_steps_repeat_exactly_whatever_the_clock_says(denoised, monkeypatch):
    scans, weights = reconstruction.image_scans({"a": tifffile.imread(denoised[0])}), []
    for tick in (1e-3, 1e3):
        clock = types.SimpleNamespace(monotonic=itertools.count(0, tick).__next__)
        monkeypatch.setattr(rounds, "time", clock)
        model = reconstruction.fit(scans, steps=40)
        assert model.history[:, -1, 0].tolist() == [40, 40]
        weights.append(np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(model.nets)]))
    np.testing.assert_array_equal(*weights)


def test_a_damaged_model_gets_one_line(denoised, tmp_path):
    damaged = shutil.copytree(denoised[1] / "model", tmp_path / "model")
    shutil.rmtree(damaged / "weights/ocdbt.process_0/d")
    flags = f"--input={denoised[0]}", f"--output={tmp_path / 'out'}", f"--model={damaged}"
    command = [sys.executable, "-m", "ssluq", "reconstruct", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "weights are missing or damaged" in line
