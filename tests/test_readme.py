import re
import subprocess
import sys
from pathlib import Path

import pytest

README = Path(__file__).parents[1] / "README.md"


def test_the_example_runs_and_covers_as_it_says(capsys):
    (example,) = re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)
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
