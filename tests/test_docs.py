import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.io
import tifffile

import ssluq
from ssluq.cli.main import parse

README = Path(__file__).parents[1] / "README.md"


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_example_runs_and_covers_as_it_says(capsys):
    (example,) = examples(README)
    exec(example, {})
    assert float(capsys.readouterr().out) == pytest.approx(0.9, abs=0.04)


def test_links_lead_to_files():
    for page in [README, *README.parent.glob("docs/*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
        assert [link for link in links if not (page.parent / link).exists()] == []


def test_importing_changes_no_setting_and_starts_no_backend():
    script = (
        "import jax; before = dict(jax.config.values); import ssluq.report;"
        "assert before.items() <= jax.config.values.items();"
        "jax.config.update('jax_num_cpu_devices', 2);"
        "print(jax.device_count('cpu'))"
    )
    assert subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True
    ).stdout.split() == [b"2"]


def test_the_api_page_is_that_of_the_docstrings():
    built = runpy.run_path(str(README.parent / "docs/build_api.py"))
    assert built["build"]() == built["PAGE"].read_text(encoding="utf-8"), "run docs/build_api.py"


PAGES = [page for page in sorted(README.parent.glob("docs/*.md")) if examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_every_example_of_the_manual_runs(small_recipes, page, tmp_path, monkeypatch):
    """At a small size, with stand-ins for the names and files that a reader would have."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    images = np.float32(5 + random.normal(size=(1, 64, 64, 1)))
    tifffile.imwrite("cells.ome.tif", images[0, ..., 0])
    scipy.io.savemat(
        "kernels.mat", {"kernels": np.array([np.eye(n) for n in (2, 3, 4, 5)], object)}
    )
    ys = random.normal(size=(32, 8))
    names = {
        "jax": jax,
        "ssluq": ssluq,
        "key": jax.random.key(0),
        "images": images,
        "files": [images],
        "estimator": lambda _, each: each.y / 2,
        "observations": ssluq.Batch.of(ys, ssluq.operators.identity(8), ssluq.noise.Gaussian(0.7)),
        "function": lambda y: jax.numpy.convolve(y, np.ones(3), "same"),
        "y": ys[0],
    }
    for example in examples(page):
        small = re.sub(r"steps=\d+", "steps=20", example).replace("minutes=0.5", "minutes=0.01")
        exec(small, names)
    arrays = [value for value in names.values() if isinstance(value, jax.Array)]
    assert all(np.isfinite(each).all() for each in arrays if each.dtype == np.float32)


def test_every_command_of_the_manual_has_real_flags():
    pages = "\n".join(
        p.read_text(encoding="utf-8") for p in [README, *README.parent.glob("docs/*.md")]
    )
    commands = re.findall(
        r"ssluq ((?:study|reconstruct|assess) --(?:workdir|input)=[^\n`#&]*)", pages
    )
    assert len(commands) > 10
    for command in commands:
        assert parse(shlex.split(command))
