"""`ssluq assess` as a function: from a config to the files of an output folder."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ssluq import reconstruction, uq
from ssluq.assessment import candidates, ranking
from ssluq.assessment.candidates import Candidate, excusing
from ssluq.assessment.config import Config
from ssluq.assessment.ranking import OURS
from ssluq.assessment.scoring import Judge, Score
from ssluq.errors import InputError
from ssluq.io import arrays, records
from ssluq.io.arrays import ImageFile
from ssluq.reconstruction import Result, Scan, fitting, job
from ssluq.reconstruction import files as filing
from ssluq.reconstruction.regions import region_rows


class Picture(NamedTuple):
    """A candidate's result for the first frame, as it would be written."""

    image: np.ndarray
    contradictions: uq.Contradictions


@dataclasses.dataclass(frozen=True)
class Assessment:
    """A finished run.

    Attributes:
      summary, differences: The rows of summary.csv and differences.csv.
      ranking: Each candidate's means, from the best down.
      failures: Why each of the candidates that were not scored was not.
      pictures: By candidate.
    """

    config: Config
    summary: pd.DataFrame
    ranking: pd.DataFrame
    differences: pd.DataFrame
    failures: dict[str, str]
    pictures: dict[str, Picture]


def run(config: Config) -> Assessment:
    """Scores every candidate beside our own reconstruction, and writes the tables.

    All input is checked before anything is written, and the same config resumes a killed run.
    """
    output, failures = Path(config.output), dict[str, str]()
    entrants = candidates.functions(config, failures)
    if not (entrants or config.result):
        raise InputError("; ".join(f"{name}: {fault}" for name, fault in failures.items()))
    model, files, paired = job.read(config)
    entrants += candidates.stored(config, files, paired)
    regions = filing.read_regions(config, files, paired)
    # Our own result is a candidate too, so it never sees the second capture.
    scans = [dataclasses.replace(scan, second=None) for scan in paired]
    if model is None:
        fitting.check(scans, config.method, config.minutes, config.steps)
    settings = filing.fingerprint(config, files, paired)
    settings["candidates"] = [f"{each.name} ({each.digest})" for each in entrants]

    with records.claim(output, settings):
        model = job.trained(config, model, scans)
        calibration = reconstruction.calibrate(model, scans, config.seed)
        options: dict = {"level": config.level, "seed": config.seed}
        frames = [(n, frame) for n, scan in enumerate(scans) for frame in range(len(scan.ys))]
        finished, pictures = [], dict[str, Picture]()
        for number, frame in tqdm(frames, "scoring", unit="image"):
            path = output / ".finished" / f"{number}_{frame}.json"
            if not (path.exists() and pictures):
                ours = reconstruction.reconstruct(
                    model, calibration, scans[number], frame, **options
                )
                scores = _scores(ours, paired[number], number, entrants, failures)
                shown = _pictures(config, files[number], ours, scores)
                record = _record(config, files[number], ours, scores, shown, regions[number])
                records.write_record(path, record | {"failures": failures})
                pictures = pictures or shown
            finished.append(records.read_record(path))
            failures |= finished[-1]["failures"]
        return _concluded(config, finished, failures, pictures)


def _scores(
    ours: Result, scan: Scan, number: int, entrants: Sequence[Candidate], failures: dict[str, str]
) -> dict[str, Score]:
    frame, scores = ours.readout.frame.index, {}
    judge = Judge(ours, scan.second_observation(frame) if scan.second else None)
    for each in entrants:
        if each.name not in failures:
            with excusing(each.name, failures):
                scores[each.name] = judge.score(functools.partial(each.image, number, frame))
    return scores


def _pictures(
    config: Config, file: ImageFile, ours: Result, scores: dict[str, Score]
) -> dict[str, Picture]:
    def picture(image: np.ndarray) -> Picture:
        moved = ours.readout.backward(np.nan_to_num(image - ours.image))
        maps = dict.fromkeys(("reconstruction", "lower", "upper", "error"), np.float32(image))
        return Picture(
            config.problem.outputs(maps, file)["reconstruction"],  # type: ignore[arg-type]
            ours.readout.contradictions(ours.readout.estimate + moved),
        )

    images = {OURS: ours.image} | {name: each.image for name, each in scores.items()}
    return {name: picture(image) for name, image in images.items()}


def _record(
    config: Config,
    file: ImageFile,
    ours: Result,
    scores: dict[str, Score],
    pictures: dict[str, Picture],
    regions_at: Callable | None,
) -> dict[str, Any]:
    """One frame's rows of every table."""
    name, frame, rows = arrays.stem(file.path), ours.readout.frame.index, []
    peak = filing.peak(file, pictures[OURS].image)
    # Stein's term needs the noise model. A second capture does not.
    is_scored = ours.trusted or config.second is not None
    excesses = {OURS: (0.0, 0.0)} | {
        candidate: (each.excess, np.linalg.norm([*each.luck, *each.doubt]))
        for candidate, each in scores.items()
    }
    for candidate, figures in excesses.items():
        excess, stderr = figures if is_scored else (np.nan, np.nan)
        # An estimate under its own standard error says only that the error is that small.
        mse = np.maximum(ours.mse + excess, stderr)
        rows.append(
            {"candidate": candidate, "name": name, "frame": frame}
            | {"mse": mse, "mse_stderr": np.hypot(ours.mse_stderr, stderr)}
            | {"psnr": 10 * np.log10(peak**2 / mse), "peak": peak}
            | {"excess": excess, "excess_stderr": stderr}
            | {"contradictions": pictures[candidate].contradictions.count}
            | {"verdict": "trusted" if ours.trusted else "untrusted", "reason": ours.reason}
        )
    images = {candidate: each.image for candidate, each in scores.items()}
    regions = regions_at and region_rows(name, ours, regions_at(frame), config.background, images)
    return {"rows": rows, "pairs": ranking.pairs(scores) * is_scored, "regions": regions}


def _concluded(
    config: Config, finished: list[dict], failures: dict[str, str], pictures: dict[str, Picture]
) -> Assessment:
    """A candidate that failed on any frame is left out of all."""
    output = Path(config.output)
    for record in finished:
        record["rows"] = [row for row in record["rows"] if row["candidate"] not in failures]
    summary = job.write_rows(output / "summary.csv", finished, "rows")
    if config.regions is not None:
        job.write_rows(output / "regions.csv", finished, "regions")
    order = ranking.ranked(summary)
    errors = [pair for record in finished for pair in record["pairs"]]
    differences = ranking.differences(order, errors, config.level)
    records.write_table(output / "differences.csv", differences)
    pictures = {name: each for name, each in pictures.items() if name not in failures}
    return Assessment(config, summary, order, differences, failures, pictures)
