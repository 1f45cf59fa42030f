"""`ssluq reconstruct` with the starting network: alone, and adapted."""

import jax
import numpy as np
import pandas as pd
import pytest

from ssluq import Observation, methods, networks, noise, operators, reconstruction, training
from ssluq.cli.main import main
from ssluq.reconstruction import validation
from ssluq.reconstruction.holdout import UNSEEN
from tests.reconstruction.jobs import assert_honest, reconstruct, scene

SIGMA, TRUTH = 0.08, scene(0, (96, 104))
NOISY = np.random.default_rng(0).normal(TRUTH, SIGMA)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starting")
    np.save(folder / "y.npy", NOISY)
    reconstruct(f"--input={folder / 'y.npy'}", f"--output={folder / 'out'}", steps=0)
    return folder


def test_no_minutes_give_a_strong_result_with_honest_errors(alone):
    assert assert_honest(alone / "out", "y", TRUTH) < SIGMA**2 / 6
    page = (alone / "out/report.html").read_text(encoding="utf-8")
    assert "only generated scenes" in page and "<h2>Training</h2>" not in page


def test_its_saved_model_holds_its_own_weights(alone, tmp_path):
    model = reconstruction.TrainedModel.load(alone / "out/model")
    assert jax.tree.all(jax.tree.map(np.array_equal, model.net, training.starting().net))
    reconstruct(f"--input={alone / 'y.npy'}", f"--output={tmp_path}", f"--model={alone}/out/model")
    for name in "y_reconstruction.npy", "y_upper.npy":
        np.testing.assert_array_equal(np.load(tmp_path / name), np.load(alone / "out" / name))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--minutes=0", "--method=sure"], "takes no --method"),
        (["--minutes=0", "--steps=5"], "or --steps"),
        (["--minutes=-1"], "zero or more"),
        (["--minutes=0", "--operator=matrix", "--sigma=1"], "holds 1-D signals"),
    ],
)
def test_what_no_minutes_cannot_do_is_refused_before_any_output(tmp_path, capsys, flags, words):
    np.save(tmp_path / "y.npy", NOISY)
    np.save(tmp_path / "a.npy", np.eye(104, 120))
    flags += [f"--matrix={tmp_path / 'a.npy'}"] * ("--operator=matrix" in flags)
    assert main(["reconstruct", f"--input={tmp_path}/y.npy", f"--output={tmp_path}/o", *flags]) == 2
    assert words in capsys.readouterr().err and not (tmp_path / "o").exists()


def test_a_gain_counts_only_beyond_two_standard_errors():
    first = np.random.default_rng(0).uniform(1, 9, 100)
    luck = np.tile([1.0, -1.0], 50)
    validate = validation._charged(lambda net: first + net, np.zeros(100))
    assert validate(np.zeros(100)) == first.mean()
    assert validate(luck - 0.15) > first.mean() > validate(luck - 0.25)


@pytest.mark.slow
def test_an_adaptation_that_does_harm_is_dropped(monkeypatch):
    harmful = training.RECIPES["pixels"].replace(network=networks.Starting(), learning_rate=0.05)
    monkeypatch.setitem(training.RECIPES, "pixels", harmful.replace(batch_size=1))
    model = reconstruction.fit(reconstruction.image_scans({"y": NOISY}), steps=5)
    assert model.holdout == UNSEEN and model.method == methods.Method()
    assert (model.history[:, -1, 0] == 5).all() and "did not help" in model.reason
    assert jax.tree.all(jax.tree.map(np.array_equal, model.net, training.starting().net))


@pytest.mark.slow
def test_the_start_stands_in_where_an_adapted_network_is_worse(alone, tmp_path):
    model = reconstruction.TrainedModel.load(alone / "out/model")
    model.net.params["weights"]["trunk"]["denoise_head"]["kernel"] *= 0.8
    holdout = reconstruction.holdout.Holdout("entries", {})
    model.replace(holdout=holdout).save(tmp_path / "worse")
    reconstruct(f"--input={alone}/y.npy", f"--output={tmp_path}/out", f"--model={tmp_path}/worse")
    assert "best unadapted" in pd.read_csv(tmp_path / "out/summary.csv").reason[0]
    images = (np.load(each / "out/y_reconstruction.npy") for each in (tmp_path, alone))
    np.testing.assert_array_equal(*images)


@pytest.mark.slow
def test_its_tiles_leave_no_seams():
    noisy = np.random.default_rng(1).normal(scene(1, (64, 400)), SIGMA)
    scans = reconstruction.image_scans({"a": noisy})
    model = reconstruction.fit(scans, minutes=0)
    calibration = reconstruction.calibrate(model, scans)
    whole, tiled = (
        reconstruction.reconstruct(model, calibration, scans[0], tile=side) for side in (512, 192)
    )
    np.testing.assert_allclose(tiled.image, whole.image, atol=0.02 * SIGMA)


@pytest.mark.slow
def test_its_draws_of_the_error_hold_for_pixels_and_for_a_region(alone):
    scans = reconstruction.image_scans({"y": NOISY})
    model, key = reconstruction.fit(scans, minutes=0), jax.random.key(0)
    calibration, observation = reconstruction.calibrate(model, scans), scans[0].observation(0)
    drawn = jax.jit(calibration.error_samples)(key, observation, model(key, observation))
    truth = (TRUTH[..., None] - scans[0].units.offset) / scans[0].units.scale

    def blocks(x):
        return x.reshape(24, 4, 26, 4).mean((1, 3))

    for function in (lambda x: x), blocks:
        lower, upper = drawn.of(function).interval(0.9)
        assert 0.8 < np.mean((lower <= function(truth)) & (function(truth) <= upper)) < 0.99


def test_an_anchored_loss_holds_the_start_where_a_blur_cannot_see(monkeypatch):
    shape = 16, 16
    blur = operators.blur(operators.gaussian_kernel(1.5), shape)
    observation = Observation(blur(np.ones(shape)), blur, noise.Gaussian(1e-3))
    monkeypatch.setattr(methods.r2r, "starting_net", lambda: lambda _: np.full(shape, 3.0))
    checks = np.indices(shape).sum(0) % 2 - 0.5

    def loss(image, anchor=0.04):
        method = methods.AntitheticR2R(anchor=anchor)
        key = jax.random.key(0)
        return float(jax.jit(lambda: method.loss(lambda _: image, key, observation))())

    # The data put the level at 1, against the start's 3, and cannot see a chessboard.
    assert loss(np.ones(shape)) < 0.2 < 2 < loss(np.full(shape, 3.0))
    assert loss(1 + checks) - loss(np.ones(shape)) == pytest.approx(0.25, rel=0.01)
    assert loss(1 + checks, 0.0) == pytest.approx(loss(np.ones(shape), 0.0), abs=1e-5)
