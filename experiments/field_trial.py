"""The default command, at its default length, on awkward simulated files and real captures.

    python -m experiments.field_trial --data_dir=DIR --workdir=runs/field_trial

`simulated` runs fifteen inputs for each of three seeds from `--seed` on, and `simulated_starting`
the same with `--minutes=0`. Each run's folder keeps
its report. It takes about an hour on two cores, and docs/results.md has the expected figures.
"""

import functools
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import special

from experiments import awkward, common, scoring
from ssluq import io, reconstruction, report

_SEEDS = 3


def _command(
    setting: common.Setting, source: Path, name: str, **flags: Any
) -> tuple[reconstruction.Results, float]:
    """What `ssluq reconstruct` does, and its seconds."""
    start, output = time.perf_counter(), setting.workdir / name
    flags |= {"steps": 2} if setting.quick and "minutes" not in flags else {}
    results = reconstruction.run(reconstruction.Config(source, output, format="npy", **flags))
    report.write_reconstruction(results, output)
    return results, time.perf_counter() - start


def _untrained(results: reconstruction.Results, index: int) -> np.ndarray:
    scan = results.scans[index]
    resampling, images = getattr(scan, "resampling", None), scoring.untrained(scan)
    return np.stack([resampling(image) for image in images]) if resampling else images


def _scores(
    results: reconstruction.Results,
    index: int,
    noisy: np.ndarray,
    truth: np.ndarray,
    floor: np.ndarray | float = 0.0,
) -> dict[str, float]:
    """Those of one file (N, H, W, C). `floor` is the variance of the noise left in `truth`."""
    name = io.stem(Path(results.scans[index].name))
    rows, measured = results.summary[results.summary["name"] == name], np.isfinite(truth)
    peak = scoring.peak(truth)

    def output(suffix: str) -> np.ndarray:
        return np.load(results.config.output / f"{name}_{suffix}.npy").reshape(truth.shape)

    against = truth, [floor] * len(truth), peak
    psnrs = scoring.psnrs(output("reconstruction"), *against)
    scores = {
        "psnr": psnrs.mean(),
        "input_psnr": scoring.psnrs(noisy, *against).mean(),
        # The filter's width is chosen with the truth.
        "gaussian_psnr": scoring.gaussian_psnrs(noisy, *against).mean(1).max(),
        "untrained_psnr": scoring.psnrs(_untrained(results, index), *against).mean(),
        "trusted": float(np.mean(rows["verdict"] == "trusted")),
    }
    if scores["trusted"] == 1:
        gaps = 10 * np.log10(peak**2 / rows["mse"].to_numpy()) - psnrs
        lower, upper = output("lower"), output("upper")
        reach = np.hypot(upper - lower, 2 * special.ndtri(0.95) * np.sqrt(floor))
        covered = np.abs(2 * truth - lower - upper) <= reach * (1 + 1e-6)
        scores["psnr_estimate_error"] = float(gaps[np.abs(gaps).argmax()])
        scores["coverage_90"] = float(covered[measured].mean())
    return scores


def _awkward(
    setting: common.Setting, name: str, case: awkward.Case, **flags: Any
) -> dict[str, float]:
    folder = setting.workdir / "inputs"
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / f"{name}.{'jpg' if case.quality else 'npy'}"
    flags |= case.settings
    if case.quality:
        Image.fromarray(np.uint8(case.noisy.clip(0, 255).round())).save(
            source, quality=case.quality
        )
    else:
        np.save(source, case.noisy)
    if "kernel" in flags:
        flags["kernel"] = folder / "kernel.npy"
        np.save(flags["kernel"], case.settings["kernel"])
    results, seconds = _command(setting, source, name, **flags)
    noisy = io.read_images(source).images
    return _scores(results, 0, noisy, case.truth.reshape(noisy.shape)) | {"seconds": seconds}


def simulated(setting: common.Setting, **flags: Any) -> common.Scores:
    """Each seed takes another photograph and other noise."""
    photos, scores = list(setting.images("bsd68").values()), {}
    for seed in range(setting.seed, setting.seed + (1 if setting.quick else _SEEDS)):
        cases = awkward.cases(photos[seed % len(photos)][..., 0], seed)
        for kind, case in list(cases.items())[: 1 if setting.quick else None]:
            name = f"{kind}_{seed}"
            if not (path := setting.workdir / f"{name}.json").exists():
                io.write_record(path, _awkward(setting, name, case, **flags))
            scores[name] = io.read_record(path)
    return scores


def _capture_scores(
    setting: common.Setting, results: reconstruction.Results, index: int
) -> tuple[str, dict[str, float]]:
    name = io.stem(Path(results.scans[index].name))
    noisy, truth, floor = scoring.capture(setting, name)
    return name, _scores(results, index, noisy[None], truth[None], floor)


def captures(setting: common.Setting) -> common.Scores:
    """Each capture alone. `actin` drifted from its reference, which can only rank its images."""
    scores = {}
    for path in io.list_files(setting.data_dir / "captures/noisy"):
        results, seconds = _command(setting, path, path.stem)
        name, own = _capture_scores(setting, results, 0)
        scores[name] = own | {"seconds": seconds}
    return scores


def folder(setting: common.Setting) -> common.Scores:
    """The captures of three instruments in one run."""
    results, _ = _command(setting, setting.data_dir / "captures/noisy", "together")
    return dict(_capture_scores(setting, results, index) for index in range(len(results.scans)))


def volumes(setting: common.Setting) -> common.Scores:
    """Stacks that have no reference: whether the results keep to the input's range."""
    scores = {}
    for name in ("two_photon", "beads"):
        source = setting.data_dir / f"volumes/{name}.tif"
        results, seconds = _command(setting, source, name)
        noisy, rows = io.read_images(source).images, results.summary
        image = np.load(results.config.output / f"{name}_reconstruction.npy")
        scores[name] = {
            "trusted": float(np.mean(rows["verdict"] == "trusted")),
            "finite_errors": float(np.isfinite(rows[["mse", "mse_stderr"]]).all(axis=1).mean()),
            "estimated_psnr": rows["psnr"].median(),
            "estimated_gain_db": 10 * np.log10(rows["input_mse"] / rows["mse"]).median(),
            "range_ratio": np.ptp(image) / np.ptp(noisy),
            "mean_ratio": image.mean() / noisy.mean(),
            "seconds": seconds,
        }
    return scores


if __name__ == "__main__":
    cases: dict = {case.__name__: case for case in (simulated, captures, folder, volumes)}
    common.main(cases | {"simulated_starting": functools.partial(simulated, minutes=0)})
