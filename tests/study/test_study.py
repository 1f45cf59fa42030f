import dataclasses
import re
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

from ssluq import InputError, report, study
from ssluq.cli.main import main
from ssluq.networks import Starting
from ssluq.study import cells, simulation
from ssluq.study.verdicts import by_trial

CONFIG = study.Config(
    methods=("ssdu",), operators=("gaussian", "subsampling"), sigmas=(0.1,), sizes=(32,), trials=2
)
FLAGS = [
    "--methods=ssdu",
    "--operators=gaussian,subsampling",
    "--sigmas=0.1",
    "--sizes=32",
    "--trials=2",
]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    assert main(["study", f"--workdir={folder}", *FLAGS]) == 0
    return folder


def test_the_default_is_the_papers_grid():
    all_cells = study.Config().cells()
    assert sum(cell.size == 32 for cell in all_cells) == 4 * 3 * 6 * 5
    assert {cell[1:4] for cell in all_cells if cell.size != 32} == {
        ("gaussian", 0.1, n) for n in (16, 64, 128)
    }


def test_the_networks_learn_and_the_tools_track_the_truth(workdir):
    table = pd.read_csv(workdir / "results.csv")
    assert ",".join(table.columns) == "method,operator,sigma,size,trial,tool,metric,value"
    assert np.isfinite(table.value).all()
    mean = by_trial(table).mean(numeric_only=True)
    assert mean["reconstruction.mse"] < 0.3 * mean["reconstruction.pinv_mse"]
    assert mean["sure.estimate"] == pytest.approx(mean["sure.truth"], rel=0.1)
    assert mean["calibrated.coverage_90"] == pytest.approx(0.9, abs=0.035)
    assert mean["calibrated.estimate"] == pytest.approx(mean["reconstruction.mse"], rel=0.26)
    assert mean["calibrated.truth"] == pytest.approx(mean["reconstruction.mse"], rel=1e-4)


def test_the_report_is_self_contained(workdir):
    page = (workdir / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}
    assert page.count("<img") == len(list(workdir.glob("*.png"))) == 9


def test_a_killed_run_redoes_only_what_is_missing(workdir, tmp_path):
    copy = shutil.copytree(workdir, tmp_path / "copy")
    lost, *kept = sorted((copy / "cells").iterdir())
    lost.unlink()
    (copy / "results.csv").unlink()
    before = [path.stat().st_mtime_ns for path in kept]
    study.run(CONFIG, copy)
    assert [path.stat().st_mtime_ns for path in kept] == before
    assert (copy / "results.csv").read_bytes() == (workdir / "results.csv").read_bytes()


def test_shards_give_the_same_results_and_the_last_merges(workdir, tmp_path):
    outcomes = [study.run(CONFIG, tmp_path, (index, 3)) for index in (2, 0, 1)]
    assert [outcome is None for outcome in outcomes] == [True, True, False]
    assert (tmp_path / "results.csv").read_bytes() == (workdir / "results.csv").read_bytes()


def test_new_noise_levels_and_trials_neither_compile_nor_change_other_cells(
    workdir, tmp_path, caplog
):
    with jax.log_compiles():
        wider = study.run(dataclasses.replace(CONFIG, sigmas=(0.3, 0.1), trials=3), tmp_path).table
    assert not [record for record in caplog.records if "Compiling" in record.getMessage()]
    shared = wider[(wider.sigma == 0.1) & (wider.trial < 2)]
    np.testing.assert_allclose(shared.value, pd.read_csv(workdir / "results.csv").value, rtol=1e-12)


def test_training_and_calibration_never_read_clean_signals(workdir, monkeypatch):
    def blinded(*arguments):
        data = simulation.simulate(*arguments)
        return simulation.Data(*(split._replace(signals=split.signals * np.nan) for split in data))

    outputs = []
    monkeypatch.setattr(cells, "_record", lambda _, *output: outputs.append(output))
    cells.run_cells(CONFIG, CONFIG.cells()[:1], None)
    monkeypatch.setattr(cells, "simulate", blinded)
    cells.run_cells(CONFIG, CONFIG.cells()[:1], None)
    (_, scores, pictures), (_, blind_scores, blind_pictures) = outputs
    assert np.isnan(blind_pictures["truth"]).all()
    for name in ("estimate", "calibrated_margin", "bootstrap_margin"):
        np.testing.assert_array_equal(blind_pictures[name], pictures[name])
    for tool in ("higher_order_sure", "calibrated"):
        np.testing.assert_array_equal(blind_scores[tool]["estimate"], scores[tool]["estimate"])


def test_a_diverged_run_shows_as_failed_and_never_as_a_number(workdir, tmp_path):
    results = study.run(dataclasses.replace(CONFIG, learning_rate=1e4, trials=1), tmp_path)
    assert results.table[["metric", "value"]].drop_duplicates().values.tolist() == [["failed", 1]]
    assert set(results.validity.verdict) == {"failed"}
    assert "Training failed in 2 cells" in report.validity_text(results)
    assert "Training diverged" in report.write_study(results, tmp_path).read_text(encoding="utf-8")


def test_a_workdir_from_another_config_is_refused(workdir):
    with pytest.raises(InputError, match="seed=42, not 1"):
        study.run(dataclasses.replace(CONFIG, seed=1), workdir)


def test_own_signals_are_split_apart_and_scaled_to_their_peak(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (60, 6, 5), np.uint8)
    np.save(tmp_path / "bytes.npy", values)
    np.savez(tmp_path / "floats.npz", images=values / 255)
    signals = simulation.read_signals(tmp_path / "bytes.npy", None)
    np.testing.assert_allclose(
        signals, simulation.read_signals(tmp_path / "floats.npz", None), atol=1e-6
    )
    data = simulation.simulate(CONFIG, study.Cell("ssdu", "gaussian", 0.1, 30, 0), signals)
    assert [len(split.signals) for split in data] == [15, 15, 30]
    assert len(np.unique(np.concatenate([split.signals for split in data]), axis=0)) == 60


@pytest.mark.slow
def test_a_study_of_small_images_denoises_them(tmp_path):
    angle = np.random.default_rng(0).uniform(0, 6.3, (80, 1, 1)) + np.indices((8, 7)).sum(0) / 3
    np.save(tmp_path / "waves.npy", np.sin(angle))
    config = study.Config(
        ("sure",), ("identity",), (0.3,), trials=1, signals=tmp_path / "waves.npy", steps=60
    )
    results = study.run(config, tmp_path / "out")
    scores = by_trial(results.table).iloc[0]
    assert scores["reconstruction.mse"] < 0.5 * scores["reconstruction.pinv_mse"]
    assert len(report.study_figures.examples(results).axes[2].images) == 1


@pytest.fixture(scope="module")
def with_priors_and_pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("more")
    flags = ["--methods=sure_score,paired", "--operators=subsampling", "--sigmas=0.2", "--sizes=16"]
    assert main(["study", f"--workdir={folder}", *flags, "--trials=1"]) == 0
    return folder, by_trial(pd.read_csv(folder / "results.csv")).set_index("method")


@pytest.mark.parametrize("method", ["sure_score", "paired"])
@pytest.mark.slow
def test_priors_and_pairs_learn_and_are_calibrated(with_priors_and_pairs, method):
    scores = with_priors_and_pairs[1].loc[method]
    assert scores["reconstruction.mse"] < 0.5 * scores["reconstruction.pinv_mse"]
    assert 0.83 < scores["calibrated.coverage_90"] < 0.96


@pytest.mark.slow
def test_only_a_prior_has_sample_intervals_and_only_pairs_a_diversity(with_priors_and_pairs):
    folder, scores = with_priors_and_pairs
    verdicts = pd.read_csv(folder / "validity.csv")
    assert list(verdicts[verdicts.tool == "samples"].method) == ["sure_score"]
    prior = scores.loc["sure_score"]
    assert 0.86 < prior["samples.coverage_90"] < 0.96
    assert 2.6 < prior["samples.width_90"] / np.sqrt(prior["samples.truth"]) < 3.8  # Normal: 3.3.
    assert scores.loc["paired", "training.diversity"] > 0.98
    assert "samples" in (folder / "report.html").read_text()


def test_pretrained_needs_images(tmp_path):
    np.save(tmp_path / "waves.npy", np.random.default_rng(0).random((60, 30)))
    with pytest.raises(InputError, match="needs images"):
        study.Config(pretrained=True)
    with pytest.raises(InputError, match="not 1-D signals"):
        study.run(study.Config(pretrained=True, signals=tmp_path / "waves.npy"), tmp_path / "out")


@pytest.mark.parametrize("name", ["ssdu", "sure", "sure_score"])
def test_only_pretrained_cells_start_from_the_shipped_network(name):
    for pretrained in (None, True):
        config = study.Config(signals="images.npy", pretrained=pretrained)
        trainer = study.cells._trainer(config, config.method(name), (16, 16, 1))
        assert (trainer.network == Starting()) == bool(pretrained and name != "sure_score")
