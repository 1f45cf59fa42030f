"""`ssluq reconstruct` with `--second`, and with `sure_score`."""

import shutil

import numpy as np
import pytest

from ssluq import reconstruction
from ssluq.cli.main import main
from tests.reconstruction.jobs import assert_honest, reconstruct, scene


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_prior_from_noisy_images_denoises_and_then_inpaints(tmp_path, capsys):
    truth, other = scene(0, (128, 144)), scene(1, (48, 48))
    flags = save_pairs(tmp_path, truth)
    reconstruct(flags[0], flags[2], "--method=sure_score", steps=120)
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
