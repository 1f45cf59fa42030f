import os
import subprocess
import sys

import jax
import pytest

from ssluq import compiling

PROGRAM = """
import jax
from ssluq import compiling
assert jax.config.jax_compilation_cache_dir is None
compiling.use_cache()
jax.monitoring.register_event_listener(lambda event, **_: print(event))
print(compiling.quick_jit(lambda x: 3 * x)(2.0))
"""


def run(cache_home):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "TF_"))
    } | {"XDG_CACHE_HOME": str(cache_home), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    return subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
    )


def test_a_second_process_loads_what_the_first_compiled_and_says_nothing(tmp_path):
    first, second = run(tmp_path), run(tmp_path)
    assert first.stdout.endswith("6.0\n") and "cache_hits" not in first.stdout
    assert second.stdout.endswith("6.0\n") and "cache_hits" in second.stdout
    assert first.stderr == second.stderr == ""
    assert (tmp_path / "ssluq").stat().st_mode & 0o777 == 0o700


def test_a_truncated_entry_is_replaced_without_a_word(tmp_path):
    run(tmp_path)
    (entry,) = (tmp_path / "ssluq").glob("*-cache")
    os.truncate(entry, entry.stat().st_size // 2)
    mending, after = run(tmp_path), run(tmp_path)
    assert mending.stdout.endswith("6.0\n") and "cache_hits" not in mending.stdout
    assert "cache_hits" in after.stdout
    assert mending.stderr == after.stderr == ""


@pytest.mark.parametrize(
    ("folder", "enabled", "home"),
    [("chosen", True, "free"), (None, False, "free")]
    + [(None, True, home) for home in ("file", "group", "world", "foreign")],
)
def test_the_users_settings_or_an_unusable_home_change_nothing(
    folder, enabled, home, tmp_path, monkeypatch
):
    class Config:
        values = {"jax_compilation_cache_dir": folder, "jax_enable_compilation_cache": enabled}

        def update(self, *setting):
            pytest.fail(f"changed {setting}")

    (tmp_path / "file").touch()
    for name, mode in {"group": 0o770, "world": 0o1707, "foreign": 0o700}.items():
        (tmp_path / name / "ssluq").mkdir(parents=True)
        (tmp_path / name / "ssluq").chmod(mode)
    if home == "foreign":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / home))
    with monkeypatch.context() as patch:
        patch.setattr(jax, "config", Config())
        compiling.use_cache()
    assert not (tmp_path / "free").exists()
