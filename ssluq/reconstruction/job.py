"""`ssluq reconstruct` as a function: from a config to the files of an output folder."""

import dataclasses
import functools
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ssluq import problems, uq
from ssluq.io import arrays, records
from ssluq.io.arrays import ImageFile
from ssluq.io.regions import Regions
from ssluq.problems.scans import Scan
from ssluq.reconstruction import calibrating, fitting, inference
from ssluq.reconstruction import files as filing
from ssluq.reconstruction.config import Config
from ssluq.reconstruction.inference import Result
from ssluq.reconstruction.model import TrainedModel
from ssluq.reconstruction.regions import region_rows

_EXAMPLES = 4
_BARS = "lower", "upper", "error"
_ERRORS = "mse", "mse_stderr", "mse_bound", "measurement_mse", "collapsed"


class Example(NamedTuple):
    """The first frame of a file, for the report. `images` are its outputs, and its input."""

    name: str
    scan: Scan
    images: dict[str, np.ndarray]
    residual: np.ndarray
    autocorrelation: np.ndarray | None
    trusted: bool
    contradictions: uq.Contradictions


@dataclasses.dataclass(frozen=True)
class Results:
    """A finished run. `summary` and `regions` hold the rows of summary.csv and regions.csv."""

    config: Config
    model: TrainedModel
    calibration: uq.Calibration
    scans: Sequence[Scan]
    summary: pd.DataFrame
    examples: list[Example]
    regions: pd.DataFrame | None = None


def run(config: Config) -> Results:
    """Trains or loads a model, and writes each file's outputs, model/ and summary.csv.

    All input is checked before anything is written. Run again with the same config, it does
    only what is missing.
    """
    output = Path(config.output)
    model, files, scans = read(config)
    for file in files:
        arrays.output_path(output / "check", file, config.format)
    regions = filing.read_regions(config, files, scans)
    if model is None:
        fitting.check(scans, config.method, config.minutes, config.steps)

    with records.claim(output, filing.fingerprint(config, files, scans)):
        model = trained(config, model, scans)
        calibration = calibrating.calibrate(model, scans, config.seed)
        finished, examples = _reconstruct_all(config, model, calibration, files, scans, regions)
        summary = write_rows(output / "summary.csv", finished, "rows")
        measured = (
            write_rows(output / "regions.csv", finished, "regions") if config.regions else None
        )
    return Results(config, model, calibration, scans, summary, examples, measured)


def read(config: Config) -> tuple[TrainedModel | None, list[ImageFile], list[Scan]]:
    """The model that was given, if any, and the input."""
    if config.model is None:
        return None, *filing.read(config)
    model = TrainedModel.load(config.model)
    files, scans = filing.read(config, None if config.problem.shows_noise else model.sigma)
    return model, files, [model.adopt(scan) for scan in scans]


def trained(config: Config, given: TrainedModel | None, scans: Sequence[Scan]) -> TrainedModel:
    """The model of the output folder, which is trained or copied there if need be."""
    folder, checkpoints = Path(config.output, "model"), Path(config.output, ".checkpoints")
    if folder.exists():
        model = TrainedModel.load(folder)
    else:
        model = given or fitting.fit(
            scans,
            config.minutes,
            config.method,
            steps=config.steps,
            seed=config.seed,
            checkpoint_folder=checkpoints,
        )
        model.save(folder)
    shutil.rmtree(checkpoints, ignore_errors=True)
    return model


def write_rows(path: Path, finished: Sequence[dict], field: str) -> pd.DataFrame:
    """The table of the rows that each finished file's record has in this `field`."""
    table = pd.DataFrame([row for record in finished for row in record[field]])
    records.write_table(path, table)
    return table


def _reconstruct_all(
    config: Config,
    model: TrainedModel,
    calibration: uq.Calibration,
    files: Sequence[ImageFile],
    scans: Sequence[Scan],
    regions: Sequence[Callable[[int], Regions] | None],
) -> tuple[list[dict], list[Example]]:
    finished, examples = [], []
    shown = np.linspace(0, len(files) - 1, _EXAMPLES).round()
    with tqdm(
        total=sum(len(scan.ys) for scan in scans), desc="reconstructing", unit="image"
    ) as bar:
        for index, (file, scan) in enumerate(zip(files, scans, strict=True)):
            frame_result = functools.partial(
                inference.reconstruct,
                model,
                calibration,
                scan,
                level=config.level,
                seed=config.seed,
            )
            path, first = Path(config.output, ".finished", f"{index}.json"), None
            record = records.read_record(path) if path.exists() else None
            if record and all(Path(config.output, name).exists() for name in record["outputs"]):
                bar.update(len(scan.ys))
            else:
                record, first = _write_file(config, file, frame_result, regions[index], bar.update)
                records.write_record(path, record)
            finished.append(record)
            if index in shown:
                examples.append(_example(config.problem, file, scan, first or frame_result(0)))
    return finished, examples


def _write_file(
    config: Config,
    file: ImageFile,
    frame_result: Callable[[int], Result],
    regions_at: Callable[[int], Regions] | None,
    tick: Callable[[], object],
) -> tuple[dict[str, list], Result]:
    """Writes one file's outputs. Returns their names with its tables' rows, and its first frame."""
    name, count = arrays.stem(file.path), len(file.images)
    stacks: dict[str, np.ndarray] = {}
    errors, verdicts, outputs, measured = [], [], [], []
    for frame in range(count):
        result = frame_result(frame)
        for suffix, image in _outputs(config.problem, result, file).items():
            if not frame:
                first, stacks[suffix] = result, np.empty((count, *image.shape), image.dtype)
            stacks[suffix][frame] = image
        errors.append({field: getattr(result, field) for field in _ERRORS})
        verdict = "trusted" if result.trusted else "untrusted"
        verdicts.append((verdict, result.reason, result.input_mse, result.contradictions.count))
        if regions_at:
            measured += region_rows(name, result, regions_at(frame), config.background)
        tick()
    # In a stack with some trusted frames, the others' errors are NaN.
    if all(verdict == "untrusted" for verdict, *_ in verdicts):
        stacks = {suffix: stack for suffix, stack in stacks.items() if suffix not in _BARS}
    for suffix, stack in stacks.items():
        stem = Path(config.output, f"{name}_{suffix}")
        outputs.append(arrays.output_path(stem, file, config.format))
        # A run that was killed between two of a file's outputs has already written the first.
        if not outputs[-1].exists():
            arrays.write_images(stem, stack, file, config.format)

    table, peak = pd.DataFrame(errors), filing.peak(file, stacks["reconstruction"])
    table.insert(0, "frame", table.index)
    table.insert(0, "name", name)
    table.insert(4, "target", "image")
    table = table.assign(
        psnr=10 * np.log10(peak**2 / table.mse),
        psnr_stderr=10 / np.log(10) * table.mse_stderr / table.mse,
        psnr_lower=10 * np.log10(peak**2 / table.mse_bound),
        peak=peak,
    )
    table[["verdict", "reason", "input_mse", "contradictions"]] = pd.DataFrame(verdicts)
    names = [path.name for path in outputs]
    return {"outputs": names, "rows": table.to_dict("records"), "regions": measured}, first


def _outputs(problem: problems.Problem, result: Result, file: ImageFile) -> dict[str, np.ndarray]:
    bars = {name: getattr(result, name) for name in _BARS}
    return problem.outputs({"reconstruction": result.image, **bars}, file)


def _example(problem: problems.Problem, file: ImageFile, scan: Scan, result: Result) -> Example:
    images = _outputs(problem, result, file)
    residual, autocorrelation = result.residual, None
    if problem.footprint == "image":
        plain = dataclasses.replace(result, image=problem.baseline(scan, 0))
        images["input"] = _outputs(problem, plain, file)["reconstruction"]
    else:
        images["input"] = file.images[0]
    if residual.ndim > 1:
        residual = residual.reshape(*residual.shape[:2], -1)[..., 0]
        autocorrelation = _autocorrelation(residual[:1024, :1024])
    checks = residual, autocorrelation, result.trusted, result.contradictions
    return Example(arrays.stem(file.path), scan, images, *checks)


def _autocorrelation(residual: np.ndarray) -> np.ndarray:
    """At lags −4 to 4, over the pairs of entries that were both measured."""
    sums, pairs = (
        np.roll(np.fft.irfft2(np.abs(np.fft.rfft2(values)) ** 2, values.shape), (4, 4), (0, 1))[
            :9, :9
        ]
        for values in (residual, residual != 0)
    )
    covariance = sums / np.maximum(pairs, 1)
    return covariance / (covariance[4, 4] or 1)
