"""The typed results format against files that a release wrote."""

import json

import pytest
from support import REPOSITORY

from shiftsweep.trainables.store.files import Damaged, ResultsError, json_bytes, parse_json, read_json
from shiftsweep.trainables.store.launches import Launch
from shiftsweep.trainables.store.records import History, Progress, Record

FOLDERS = [REPOSITORY / "docs" / "results", *(REPOSITORY / "tests" / "fixtures").glob("format-*/results")]
KINDS = {
    "runs/*/record.json": Record,
    "runs/*/progress.json": Progress,
    "runs/*/history.json": History,
    "launches/*": Launch,
}


def stored(pattern):
    paths = sorted(path for folder in FOLDERS for path in folder.glob(pattern))
    assert paths
    return paths


@pytest.mark.parametrize("pattern", KINDS)
def test_a_stored_file_is_written_back_with_the_same_values_and_types(pattern):
    def canonical(content):
        return json.dumps(json.loads(content), sort_keys=True)

    for path in stored(pattern):
        assert canonical(json_bytes(read_json(path, KINDS[pattern]))) == canonical(path.read_bytes()), path


def test_a_launch_s_id_is_the_name_that_it_was_stored_under():
    assert [path for path in stored("launches/*") if read_json(path, Launch).id != path.stem] == []


@pytest.mark.parametrize(
    "change", [{"outcome": "running"}, {"step": "many"}, {"scores": [1]}, {"spec": {}}, {"format": None}]
)
def test_a_record_of_the_wrong_shape_is_damaged(change):
    record = json.loads(stored("runs/*/record.json")[0].read_bytes())
    with pytest.raises(Damaged, match="that file is damaged"):
        parse_json(json.dumps(record | change).encode(), Record, "that file")


def test_a_later_release_s_field_is_kept_and_its_format_is_refused():
    record = json.loads(stored("runs/*/record.json")[0].read_bytes())
    assert parse_json(json.dumps(record | {"new": [1]}).encode(), Record, "").to_json()["new"] == [1]
    with pytest.raises(ResultsError, match="Upgrade it"):
        parse_json(json.dumps(record | {"format": 2}).encode(), Record, "")


def test_what_a_user_s_own_dataset_could_put_in_a_record_still_opens():
    record = json.loads(stored("runs/*/record.json")[0].read_bytes())
    shifts = {"a": {"kind": "blur", "name": "blur", "severity": 1, "generated": False}}
    opened = parse_json(json.dumps(record | {"classes": [False, True, 2], "shifts": shifts}).encode(), Record, "")
    assert (opened.classes, opened.shifts["a"].standard) == (["False", "True", "2"], True)


def test_a_file_with_a_byte_order_mark_or_a_name_that_is_not_unicode_opens():
    record = json.loads(stored("runs/*/record.json")[0].read_bytes()) | {"new": "caf\udce9"}
    for encoding in ("ascii", "utf-8-sig"):
        assert parse_json(json.dumps(record).encode(encoding), Record, "").to_json()["new"] == "caf\udce9"
