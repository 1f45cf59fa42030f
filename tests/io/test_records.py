import json
import os

import jax
import numpy as np
import pandas as pd
import pytest

from ssluq import InputError, groups, methods, networks, noise
from ssluq.io import checkpoints, encoding, records


def test_a_record_round_trips_and_carries_its_version(tmp_path):
    records.write_record(tmp_path / "a.json", {"values": np.arange(3), "name": "é"})
    assert records.read_record(tmp_path / "a.json") == {"values": [0, 1, 2], "name": "é"}
    assert json.loads((tmp_path / "a.json").read_text())["format_version"] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format_version": 2}', "upgrade ssluq"),
        ('{"form', "not an ssluq record"),
        ("[]", "not an"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        records.read_record(tmp_path / "a.json")


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path, monkeypatch):
    records.write_bytes(tmp_path / "a", b"old")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(records.os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*/a"):
        records.write_bytes(tmp_path / "a", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"old")]


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    table = pd.DataFrame({"name": ["=1+1", "@x", "a=b"], "value": [-1.0, 2.0, 3.0]})
    records.write_table(tmp_path / "t.csv", table)
    assert (tmp_path / "t.csv").read_text() == "name,value\n'=1+1,-1.0\n'@x,2.0\na=b,3.0\n"


def test_a_folder_admits_one_config_and_one_process_for_each_worker(tmp_path):
    with records.claim(tmp_path, {"sigmas": (0.1,)}):
        with records.claim(tmp_path, {"sigmas": (0.1,)}, "another shard"):
            pass
        with pytest.raises(InputError, match="in use"), records.claim(tmp_path, {"sigmas": (0.1,)}):
            pass
    with (
        pytest.raises(InputError, match=r"sigmas=\[0.1\]"),
        records.claim(tmp_path, {"sigmas": (1,)}),
    ):
        pass


def test_a_folder_of_other_files_is_left_untouched(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match=r"thesis\.tex"), records.claim(tmp_path, {}):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(
    "value",
    [
        *methods.BY_NAME.values(),
        groups.Shifts(0.5) * groups.Tilts(10.0),
        networks.Unrolled(networks.UNet((8, 16)), stages=2),
        networks.FilterBank(),
        noise.Clipped(noise.PoissonGaussian(2.0, 1.0, uncertainty=0.1), 0.0, 255.0),
    ],
)
def test_settings_round_trip_through_json(value):
    assert encoding.decode(json.loads(json.dumps(encoding.encode(value)))) == value


def test_decoding_builds_nothing_but_known_classes():
    with pytest.raises(InputError, match=r"pathlib\.Path"):
        encoding.decode({"type": "pathlib.Path", "fields": {}})


def test_only_the_last_whole_checkpoint_is_kept_and_loaded(tmp_path):
    like = {"w": np.zeros(3, np.float32), "count": np.zeros((), np.int32)}
    assert checkpoints.load_latest(tmp_path / "none", like) is like
    for number in (1, 2):
        checkpoints.save_latest(tmp_path, number, jax.tree.map(lambda x, n=number: x + n, like))
    (tmp_path / "3.orbax-checkpoint-tmp").mkdir()
    loaded = checkpoints.load_latest(tmp_path, like)
    assert (loaded["w"].tolist(), loaded["count"]) == ([2, 2, 2], 2)
    assert not (tmp_path / "1").exists()


def test_a_claim_clears_the_drafts_of_killed_runs_and_spares_those_being_written(tmp_path):
    old, new = tmp_path / ".old.draft", tmp_path / ".new.draft"
    for draft in (old, new):
        draft.touch()
    os.utime(old, (0, 0))
    with records.claim(tmp_path, {"seed": 1}):
        assert (old.exists(), new.exists()) == (False, True)
    assert records.read_record(tmp_path / "config.json")["versions"]["jax"] == jax.__version__
