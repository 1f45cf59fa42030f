"""From each frame's scores to one ranking, with the standard error of every difference."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from ssluq.assessment.scoring import Score

OURS = "ssluq"


def pairs(scores: Mapping[str, Score]) -> list[dict]:
    """The errors of the difference between each two of a frame's candidates, ours included."""
    parts: dict = {OURS: (0, 0)} | {name: (each.luck, each.doubt) for name, each in scores.items()}
    return [
        {"first": a, "second": b}
        | {
            kind: float(np.linalg.norm(np.subtract(*both)))
            for kind, *both in zip(("luck", "doubt"), parts[a], parts[b], strict=True)
        }
        for a, b in itertools.permutations(parts, 2)
    ]


def ranked(summary: pd.DataFrame) -> pd.DataFrame:
    """Each candidate's means over the frames that could be scored, from the best down."""
    scored = summary.dropna(subset="excess")
    columns = ["excess", "mse", "mse_stderr", "psnr", "contradictions"]
    means = scored.groupby("candidate")[columns].mean()
    return means.sort_values("excess").reset_index()


def differences(ranking: pd.DataFrame, errors: Sequence[dict], level: float) -> pd.DataFrame:
    """For each two candidates, how much more the worse errs, and if that is beyond chance."""
    table, rows = pd.DataFrame(errors, columns=["first", "second", "luck", "doubt"]), []
    shared = ranking.loc[ranking["candidate"] == OURS, "mse_stderr"].mean()
    for better, worse in itertools.combinations(ranking.itertuples(), 2):
        own = table[(table["first"] == better.candidate) & (table["second"] == worse.candidate)]
        stderr = np.hypot(np.linalg.norm(own["luck"]), own["doubt"].sum()) / len(own)
        gap = worse.excess - better.excess
        # A ratio also moves with our own MSE, which both of its terms hold.
        errors_in_log = 2 * stderr / (worse.mse + better.mse), shared * gap / worse.mse / better.mse
        decibels = 10 * np.log10(worse.mse / better.mse), 10 / np.log(10) * np.hypot(*errors_in_log)
        is_clear = gap > special.ndtri((1 + level) / 2) * stderr
        rows.append((better.candidate, worse.candidate, gap, stderr, *decibels, is_clear))
    columns = "better worse mse_difference mse_stderr db_difference db_stderr told_apart"
    return pd.DataFrame(rows, columns=columns.split())
