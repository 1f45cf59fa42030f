"""Rank other reconstructors on your own noisy files, with no clean image."""

import sys
from pathlib import Path
from typing import Any

import ssluq
from ssluq.cli import parsing, reconstruct

REQUIRED = ("input", "output")
FLAGS = {
    "function": (
        tuple,
        "MODULE:NAME, a NumPy function from one frame's measurements to its image. Modules are "
        "found in the current folder too.",
    ),
    "result": (tuple, "A stored result, or a folder of them named as the inputs. Needs --second."),
    **{name: flag for name, flag in reconstruct.FLAGS.items() if name != "format"},
    "second": (str, "An independent capture of each input, which then scores every candidate."),
    "minutes": (float, "Time to adapt our own network to the input. Default: 0."),
    "level": (float, "The confidence at which two candidates are told apart. Default: 0.9."),
}


def run(given: dict[str, Any]) -> None:
    sys.path.insert(0, str(Path.cwd()))
    given["function"] = tuple(given.get("function", ()))
    given["result"] = tuple(Path(parsing.with_home(each)) for each in given.get("result", ()))
    assessment = ssluq.assessment.run(ssluq.assessment.Config(**reconstruct.converted(given)))
    for candidate, fault in assessment.failures.items():
        print(f"ssluq: {candidate}: {fault}", file=sys.stderr)
    print(ssluq.report.ranking_text(assessment))
    print("Report:", ssluq.report.write_assessment(assessment, given["output"]))
