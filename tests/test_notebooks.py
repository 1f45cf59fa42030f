import json
import re
import tempfile
from pathlib import Path

import matplotlib
import pytest
from matplotlib.figure import Figure

import ssluq

NOTEBOOKS = Path(__file__).parents[1] / "docs/notebooks"


def run(name):
    """Runs a notebook's code cells at a small size, and returns its variables."""
    matplotlib.use("agg")
    variables = {"__name__": __name__}
    for cell in json.loads((NOTEBOOKS / name).read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            code = "".join(line for line in cell["source"] if not line.startswith("%"))
            exec(re.sub(r"STEPS = \d+", "STEPS = 150", code), variables)
    return variables


@pytest.mark.slow
def test_the_tour_ends_in_intervals_that_cover():
    assert float(run("tour.ipynb")["coverage"]) == pytest.approx(0.9, abs=0.04)


@pytest.mark.slow
def test_your_own_pieces_join_the_study(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    variables = run("your_own.ipynb")
    scores = variables["results"].table.pivot_table("value", ["tool", "metric"])["value"]
    assert scores["reconstruction", "mse"] < 0.9 * scores["reconstruction", "pinv_mse"]
    assert scores["sure", "estimate"] == pytest.approx(scores["sure", "truth"], rel=0.15)
    assert isinstance(variables["figure"], Figure)

    changed = ssluq.study.Own(
        {"robust": variables["RobustSplitting"](0.5)}, variables["own"].operators
    )
    config = ssluq.study.Config(**vars(variables["config"]) | {"own": changed})
    with pytest.raises(ssluq.InputError, match="holds results for own="):
        ssluq.study.run(config, variables["workdir"])
