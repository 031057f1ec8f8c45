"""One damaged or stray file costs at most its own run."""

import errno
import fcntl
import shutil
import subprocess

import pytest
from support import TINY, StopsAfter, bits, flat, jobs_of, launch, stored_record, sweep_file, sweep_plan_of, train
from table_support import table

from shiftsweep.sweeps.cli import main
from shiftsweep.sweeps.cluster.exchange import merge_run
from shiftsweep.trainables.store import results as results_module
from shiftsweep.trainables.store.files import ResultsError, json_bytes, write_atomically
from shiftsweep.trainables.store.launches import Journal
from shiftsweep.trainables.trial.attempt import attempt

ROLES = ("train_envs=[0, 15]", "test_envs=[30]")


def test_stray_and_empty_files_are_named_and_other_sweeps_go_on(tmp_path, caplog):
    results, (first, second) = train(tmp_path, TINY, "seeds=[0, 1]")
    shutil.copytree(results.run_folder(first["key"]), results.root / "runs" / f"{first['key']} copy")
    (results.run_folder(second["key"]) / "record.json").write_bytes(b"")
    (results.root / "launches" / "empty.json").write_bytes(b"")
    (results.root / "launches" / "other.json").write_text('{"format": 1}')
    results, _ = train(tmp_path, TINY.replace("tiny", "other"), "lr=0.02")
    assert "OOD-Test" in table(results)
    assert [
        name
        for name in (" copy", f"{second['key']}/record.json", "empty.json", "other.json")
        if name not in caplog.text
    ] == []


def test_the_next_launch_repairs_each_kind_of_damaged_file(tmp_path):
    text = TINY.replace("[0]", "[0, 1, 2, 3, 4, 5]")
    results, records = train(tmp_path, text)
    keys = [record["key"] for record in records]
    before = [bits(results, key) for key in keys]
    damage = [
        ("record.json", lambda content: b""),
        ("weights.pt", lambda content: b""),
        ("predictions.npz", lambda content: content[:3000]),
        ("predictions.npz", lambda content: content[:3000] + bytes(100) + content[3100:]),
        ("history.json", lambda content: content[:50]),
    ]
    for key, (name, spoil) in zip(keys, damage, strict=False):
        path = results.run_folder(key) / name
        path.write_bytes(spoil(path.read_bytes()))
    done = launch(tmp_path, "--debug")
    assert (done.returncode, done.stderr.count("is damaged")) == (0, 5), done.stderr
    assert [bits(results, key) for key in keys] == before
    assert stored_record(results, keys[-1]) == records[-1]


@pytest.mark.parametrize("name", ["predictions.npz", "history.json"])
def test_whole_files_are_read_again_once_they_change_or_a_reader_fails(tmp_path, monkeypatch, name):
    results, [record] = train(tmp_path, TINY)
    path = results.run_folder(key := record["key"]) / name
    whole = path.read_bytes()
    spoilt = whole[:300] + bytes(100) + whole[400:]
    assert results.damaged_file(key) is None
    path.write_bytes(spoilt)
    assert results.damaged_file(key) == path

    # As on a failing disk, which changes a file and not its dates.
    path.write_bytes(whole)
    monkeypatch.setattr(results_module, "stamp", lambda path: (0,))
    assert results.damaged_file(key) is None
    path.write_bytes(spoilt)
    assert results.damaged_file(key) is None
    with pytest.raises(ResultsError, match="is damaged"):
        bits(results, key)
    assert results.damaged_file(key) == path


def test_a_record_that_is_damaged_or_deleted_no_longer_counts_as_finished(tmp_path):
    results, [record] = train(tmp_path, TINY)
    path = results.run_folder(key := record["key"]) / "record.json"
    assert results.state(key) == "step_limit"
    path.write_bytes(b"")
    assert (results.outcome(key), results.state(key)) == (None, "damaged")
    path.unlink()
    assert (results.outcome(key), results.state(key)) == (None, "pending")


@pytest.mark.parametrize("name", ["weights.pt", "predictions.npz", "history.json"])
def test_a_damaged_run_lends_its_weights_to_no_other(tmp_path, name):
    results, [record] = train(tmp_path, TINY, *ROLES)
    (results.run_folder(record["key"]) / name).write_bytes(b"")
    assert "trained_as" not in train(tmp_path, TINY, *ROLES, "test_envs=[30, 75]")[1][0]


def interrupted(folder, reports):
    sweep_plan, [job] = jobs_of(folder, TINY, "eval_every=2", "checkpoint_seconds=0")
    attempt(job, StopsAfter(sweep_plan.results.root, reports))
    return sweep_plan.results, job.spec.key


def test_copying_an_unfinished_run_over_the_finished_one_loses_nothing(tmp_path, tmp_path_factory):
    results, [record] = train(tmp_path, TINY, "eval_every=2")
    before = bits(results, record["key"])
    shutil.copytree(interrupted(tmp_path_factory.mktemp("other"), 6)[0].root, results.root, dirs_exist_ok=True)
    assert bits(results, record["key"]) == before


@pytest.mark.parametrize(("here", "there"), [(12, 4), (4, 12)])
def test_of_a_cluster_s_checkpoint_and_the_local_one_the_later_is_kept(tmp_path, tmp_path_factory, here, there):
    (results, key), (head, _) = interrupted(tmp_path, here), interrupted(tmp_path_factory.mktemp("head"), there)
    later = max((results, head), key=lambda each: each.status(key).step)
    expected = (later.run_folder(key) / "checkpoint.pt").read_bytes()
    merge_run(head, results, key)
    assert (results.run_folder(key) / "checkpoint.pt").read_bytes() == expected


def test_a_decided_search_outlasts_a_shorter_journal_copied_over_it(tmp_path):
    def search():
        return sweep_plan_of(tmp_path, TINY, "search={}", "num_samples=2", "lr={uniform: [0.01, 0.1]}").searches[0]

    whole = search()
    for lr in (0.02, 0.03):
        whole.mark_pruned(whole.add({"run.lr": lr}).key)
    whole.keep_if_decided()
    write_atomically(whole.results.journal_file(whole.name), json_bytes(Journal(trials=whole.journal[:1])))
    assert search().journal == whole.journal


def test_a_read_only_folder_gives_its_table_or_a_refusal(tmp_path):
    results, _ = train(tmp_path)
    if subprocess.run(["mount", "--bind", "-o", "ro", results.root, results.root], capture_output=True).returncode:
        pytest.skip("needs to mount a folder read-only")
    try:
        done, more = launch(tmp_path), launch(tmp_path, "--set", "seeds=[0, 1]")
    finally:
        subprocess.run(["umount", "--lazy", results.root], check=True)
    assert (done.returncode, flat(done.stdout)) == (0, flat(table(results))), done.stderr
    assert (more.returncode, "is read-only" in more.stderr) == (2, True)


@pytest.mark.parametrize("without", ["results", "cache"])
def test_a_file_system_without_locks_is_refused_at_once(tmp_path, monkeypatch, caplog, without):
    real = fcntl.flock

    def flock(file, operation):
        if f"/{without}/" in str(getattr(file, "name", f"/{without}/")):
            raise OSError(errno.ENOLCK, "No locks available")
        real(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("shiftsweep.sweeps.cli.commands.start_logging", lambda: None)
    assert main(["run", str(sweep_file(tmp_path)), "--results", str(tmp_path / "results")]) == 2
    assert f"the file system of {tmp_path / without}" in caplog.text
