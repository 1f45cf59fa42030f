"""`--regions` and `ssluq assess`, as whole jobs."""

import re
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from ssluq import data, operators, reconstruction, uq
from ssluq.cli.main import main
from ssluq.problems import resampling
from tests.reconstruction.jobs import scene

SIGMA, TRUTH = 0.08, scene(0, (96, 104))
LABELS = np.kron(np.arange(1, 157).reshape(12, 13), np.pad(np.ones((3, 3), int), (2, 3)))
TRUTH += 0.2 * (LABELS % 4 == 1)
NOISY, SECOND = np.random.default_rng(0).normal(TRUTH, SIGMA, (2, *TRUTH.shape))
FUNCTIONS = """
import sys
import numpy as np
from scipy import ndimage

calls = []
def narrow(y, sigma=0.6): return ndimage.gaussian_filter(y, sigma)
def twin(y):
    calls.append(y.shape)
    y[:] = narrow(y) + 1e-4 * np.cos(np.arange(y.shape[1]))
    return y
def median(y): return ndimage.median_filter(y, 5)
def raises(y): raise ValueError("<b>two\\nlines</b>")
def exits(y): sys.exit(3)
def nans(y): return np.nan * y
def cropped(y): return y[1:]
def zero_filled(y, maps):
    coils = np.fft.ifft2(np.fft.ifftshift(y, (0, 1)), axes=(0, 1), norm="ortho")
    return 1j * np.sum(maps.conj() * np.fft.fftshift(coils, (0, 1)), -1)
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    (tmp_path / "mine.py").write_text(FUNCTIONS, encoding="utf-8")
    np.save("y.npy", NOISY)
    return tmp_path


def covered(rows, truth, name=""):
    return np.mean((rows[f"{name}lower"] <= truth) & (truth <= rows[f"{name}upper"]))


def test_regions_beside_their_images_are_measured(here):
    (here / "in").mkdir()
    np.save("in/a.npy", NOISY)
    tifffile.imwrite("in/a_cp_masks.tif", np.uint16(LABELS))
    flags = ["reconstruct", "--input=in", "--output=out", "--minutes=0", "--regions=in"]
    assert main(flags) == 0
    rows, means = pd.read_csv("out/regions.csv"), uq.Functionals.means(LABELS)
    assert list(rows.columns[:7]) == ["name", "frame", "label", "pixels", "mean", "lower", "upper"]
    np.testing.assert_allclose(rows["mean"], means(NOISY), atol=1e-5)
    np.testing.assert_allclose(rows["sum"], 9 * rows["mean"])
    np.testing.assert_allclose(rows.stderr, SIGMA / 3, rtol=0.05)
    assert 0.84 < covered(rows, means(TRUTH)) < 0.96
    assert 0.84 < covered(rows, (means - means.surroundings())(TRUTH), "contrast_") < 0.96
    assert rows.established[rows.label % 4 == 1].mean() > 0.9 and 0.2 < rows.recovery.median() < 1
    page = (here / "out/report.html").read_text(encoding="utf-8")
    assert "<h2>Regions</h2>" in page and "contradiction" in page
    before = (here / "out/regions.csv").read_bytes()
    assert main(flags) == 0 and (here / "out/regions.csv").read_bytes() == before
    tifffile.imwrite("in/a_cp_masks.tif", np.uint16(LABELS > 9))
    assert main(flags) == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["reconstruct", "--regions=small.npy"], "small.npy: has shape 95x104"),
        (["reconstruct", "--regions=labels.npy", "--background=999"], "no --background=999"),
        (["reconstruct", "--background=1"], "needs --regions"),
        (["assess", "--function=mine:narrow", "--regions=small.npy"], "small.npy: has shape"),
        (["assess", "--result=y.npy"], "how much of the input's noise it kept"),
        (["assess", "--function=absent:f"], "absent:f: raised ModuleNotFoundError"),
        (["assess"], "needs a --function"),
    ],
)
def test_what_cannot_be_answered_is_refused_before_any_output(here, capsys, flags, words):
    np.save("labels.npy", LABELS)
    np.save("small.npy", LABELS[1:])
    assert main([*flags, "--input=y.npy", "--output=out"]) == 2
    assert words in capsys.readouterr().err and not (here / "out").exists()


def test_assess_ranks_functions_and_names_those_that_fail(here, capsys):
    good, bad = ["narrow", "twin", "median"], ["raises", "exits", "nans", "cropped", "absent"]
    flags = [f"--function=mine:{name}" for name in good + bad]
    assert main(["assess", "--input=y.npy", "--output=out", *flags]) == 0
    mine, streams = sys.modules["mine"], capsys.readouterr()
    assert len(mine.calls) == 5
    assert all(streams.err.count(f"mine:{name}: ") == 1 for name in bad)
    rows = pd.read_csv("out/summary.csv").set_index("candidate")
    assert set(rows.index) == {"ssluq", *(f"mine:{name}" for name in good)}
    true = {name: np.mean((getattr(mine, name)(NOISY.copy()) - TRUTH) ** 2) for name in good}
    for name in good:
        assert rows.mse[f"mine:{name}"] == pytest.approx(true[name], rel=0.12)
    pairs = pd.read_csv("out/differences.csv").set_index(["better", "worse"])
    gap = pairs.loc["mine:median", "mine:narrow"]
    assert abs(gap.mse_difference - true["narrow"] + true["median"]) < 3 * gap.mse_stderr
    assert "ssluq is the best" in streams.out and pairs.told_apart["ssluq"].all()
    assert re.search("mine:(twin|narrow) and mine:(twin|narrow) cannot be told apart", streams.out)
    assert "<b>two" not in (here / "out/report.html").read_text(encoding="utf-8")


def test_a_second_capture_scores_stored_results(here):
    np.save("second.npy", SECOND)
    np.save("smooth.npy", smooth := ndimage.gaussian_filter(NOISY, 1))
    flags = "--second=second.npy", "--result=smooth.npy", "--result=y.npy"
    assert main(["assess", "--input=y.npy", "--output=out", *flags]) == 0
    rows = pd.read_csv("out/summary.csv").set_index("candidate")
    for name, image in (("smooth.npy", smooth), ("y.npy", NOISY)):
        assert rows.mse[name] == pytest.approx(np.mean((image - TRUTH) ** 2), rel=0.12)


@pytest.mark.slow
def test_mri_functions_get_the_scanners_kspace_and_may_return_any_phase(here):
    random, size = np.random.default_rng(0), TRUTH[:64, :64]
    maps = np.asarray(data.coil_maps(jax.random.key(0), size.shape, 4))
    mask = (abs(np.arange(64) - 32) < 6) | (random.random(64) < 0.4)
    A = operators.mri(maps, mask)
    kspace = np.asarray(
        A.masked(A(operators.to_real(size + 0j)) + random.normal(0, 0.02, A.output_shape))
    )
    np.save("k.npy", kspace @ [1, 1j])
    np.save("maps.npy", maps)
    np.save("labels.npy", LABELS[:64, :64])
    flags = "--operator=mri", "--maps=maps.npy", "--regions=labels.npy", "--sigma=0.02"
    assert (
        main(["assess", "--input=k.npy", "--output=out", "--function=mine:zero_filled", *flags])
        == 0
    )
    true = (
        np.mean(abs(sys.modules["mine"].zero_filled(kspace @ [1, 1j], maps) / 1j - size) ** 2) / 2
    )
    assert pd.read_csv("out/summary.csv").mse[1] == pytest.approx(true, rel=0.25)
    assert (
        covered(pd.read_csv("out/regions.csv"), uq.Functionals.means(LABELS[:64, :64])(size)) > 0.8
    )


@pytest.mark.slow
def test_regions_of_clipped_and_enlarged_images_are_in_the_images_own_terms():
    larger = np.array(Image.fromarray(np.float32(NOISY)).resize((208, 192), Image.BILINEAR))
    truth = np.array(Image.fromarray(np.float32(TRUTH)).resize((208, 192), Image.BILINEAR))
    cases = [(larger, truth, LABELS.repeat(2, 0).repeat(2, 1)), (NOISY.clip(0.27), TRUTH, LABELS)]
    for image, truth, labels in cases:
        scans, means = reconstruction.image_scans({"y": image}), uq.Functionals.means(labels)
        model = reconstruction.fit(scans, minutes=0)
        result = reconstruction.reconstruct(model, reconstruction.calibrate(model, scans), scans[0])
        lower, upper = result.measure(means).interval(0.9)
        assert 0.83 < np.mean((lower <= means(truth)) & (means(truth) <= upper)) < 0.97


def test_functionals_pull_back_through_a_resampling():
    random = np.random.default_rng(0)
    enlargement = resampling.Enlargement(random.normal(size=(7, 4)), random.normal(size=(8, 4)))
    mosaic = resampling.Demosaicing((0, 1, 1, 2), random.normal(size=(36, 12)), (7, 8))
    rows = uq.Functionals.of(random.normal(size=(5, 7, 8, 3)))
    for each, channels in ((enlargement, 3), (mosaic, 4)):
        samples = random.normal(size=(4, 4, channels))
        np.testing.assert_allclose(
            each.pulled_back(rows.matrix) @ samples.ravel(), rows(each(samples))
        )
