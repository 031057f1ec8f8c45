"""`list` and `clean`, on a folder with earlier launches, a search, a shared warm-up and two sweeps that share runs."""

import io
import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from support import TINY, arrays_sweep, blobs, sweep_file, sweep_plan_of, train
from table_support import table

from shiftsweep import analysis
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.datasets.storage.locks import shared_use
from shiftsweep.sweeps.cli import commands
from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.execution.in_process import InProcess
from shiftsweep.sweeps.launch import launch
from shiftsweep.sweeps.planning.jobs import JobFactory
from shiftsweep.sweeps.planning.launch_file import write_launch
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.store.writer import Writer

EVERYTHING = ["--weights", "--states", "--superseded"]
GRID = TINY + "  IRMv1: {warmup_steps: 10, penalty_weight: {grid_search: [1, 10]}}\nselect: id_valid/acc\n"
SEARCH = TINY.replace("tiny", "searched").replace("ERM: {}", "ERM: {lr: {loguniform: [1e-3, 1e-1]}}")
SEARCH += "num_samples: 2\nsearch: {metric: id_valid/acc}\n"


def run_sweep(folder, text, *overrides):
    options = {"results": folder / "results", "overrides": list(overrides), "debug": True, "mlflow": False}
    assert launch(LaunchOptions(str(sweep_file(folder, text)), **options)) == 0


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("housekeeping")
    run_sweep(folder, GRID)
    run_sweep(folder, TINY.replace("tiny", "other"))
    run_sweep(folder, SEARCH)
    run_sweep(folder, GRID, "max_steps=30")
    return folder / "results"


@pytest.fixture
def results(original, tmp_path):
    return Results(shutil.copytree(original, tmp_path / "results"))


@pytest.fixture
def command(results, capsys, caplog, monkeypatch):
    """The exit status, and all that it said."""
    monkeypatch.setattr(commands, "start_logging", lambda: None)

    def call(*arguments):
        capsys.readouterr(), caplog.clear()
        status = commands.main([*arguments, "--results", str(results.root)])
        return status, capsys.readouterr().out + caplog.text

    return call


def sizes(folder):
    return {path: path.lstat().st_size for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def tables(results):
    views = ["--temperature", "--floor", "--select", "none"], []
    return [table(results, each.name, "--launch", each.id, *view) for each in results.launches() for view in views]


def with_weights(results):
    return {path.parent.name for path in results.root.glob("runs/*/weights.pt")}


def test_list_gives_the_bytes_on_disk(results, command):
    def size_of(keys):
        return sum(sum(sizes(results.run_folder(key)).values()) for key in keys)

    listed = json.loads(command("list", "--format", "json")[1])
    assert [sweep["name"] for sweep in listed["sweeps"]] == ["tiny", "searched", "other"]
    (first, last), [other] = results.launches("tiny"), results.launches("other")
    tiny = listed["sweeps"][0]
    assert [(each["id"], each["bytes"], each["own_bytes"]) for each in tiny["launches"]] == [
        (last.id, size_of(last.keys), size_of(last.keys)),
        (first.id, size_of(first.keys), size_of(first.keys - other.keys)),
    ]
    assert (tiny["finished"], tiny["bytes"]) == (6, size_of(first.keys | last.keys))
    assert sum(listed["bytes"].values()) == sum(sizes(results.root).values())
    assert "--set max_steps=30" in command("list", "tiny")[1] and "searched" not in command("list", "tiny")[1]


def test_every_launch_s_table_stays_and_nothing_is_trained_again(results, command, monkeypatch):
    before = tables(results)
    assert list(results.root.glob("runs/*/state-*")) and command("clean", *EVERYTHING, "--yes")[0] == 0
    assert not list(results.root.glob("runs/*/*.pt")) and tables(results) == before
    monkeypatch.setattr(InProcess, "__enter__", lambda _: pytest.fail("it trains"))
    run_sweep(results.root.parent, SEARCH)
    run_sweep(results.root.parent, GRID)


@pytest.mark.parametrize(
    ("arguments", "answer", "status", "deletes"),
    [
        ([], "y", 0, False),
        (["--yes"], None, 2, False),
        (["--weights", "--dry-run"], "y", 0, False),
        (["--weights"], None, 1, False),
        (["--weights"], "", 1, False),
        (["--weights"], "Y\n", 0, True),
        (["--weights", "tyni", "--yes"], None, 2, False),
        (["--forget", "", "--yes"], None, 2, False),
    ],
    ids=str,
)
def test_it_deletes_only_when_told_to(results, command, monkeypatch, arguments, answer, status, deletes):
    """An answer of None is a pipe that says yes."""
    monkeypatch.setattr("sys.stdin", terminal := io.StringIO("y\n" if answer is None else answer))
    terminal.isatty = lambda: answer is not None
    before, (found, said) = sizes(results.root), command("clean", *arguments)
    assert (found, sizes(results.root) != before) == (status, deletes)
    assert status == 2 or "tiny: weights of 6 runs" in said


def test_what_appears_while_it_asks_is_not_deleted(results, command, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            run_sweep(results.root.parent, TINY, "seeds=[5]")
            return True

    monkeypatch.setattr("sys.stdin", Terminal("y\n"))
    before = with_weights(results)
    assert command("clean", "--weights")[0] == 2 and with_weights(results) > before


def test_each_kind_takes_only_its_own_weights(results, command):
    (first, last), [other], before = results.launches("tiny"), results.launches("other"), with_weights(results)
    command("clean", "--superseded", "--yes")
    assert before - with_weights(results) == first.keys - other.keys
    command("clean", "tiny", "--unselected", "--yes")
    shown = {run["key"] for runs in analysis.table("tiny", results.root).runs for run in runs}
    assert with_weights(results) & last.keys == shown and len(shown) == 2
    command("clean", "tiny", "--weights", "--yes")
    assert with_weights(results) == before - last.keys - (first.keys - other.keys)


def test_a_sweep_with_runs_to_train_is_passed_over_unless_it_is_named(results, command):
    first, last = results.launches("tiny")
    results.run_file(key := last.runs[0].key, RunFile.RECORD).rename(results.run_file(key, RunFile.CHECKPOINT))
    assert "tiny has runs left to train" in command("clean", *EVERYTHING, "--yes")[1]
    assert with_weights(results) == first.keys | last.keys
    command("clean", "tiny", *EVERYTHING, "--yes")
    assert with_weights(results) == results.launches("other")[0].keys and results.has(key, RunFile.CHECKPOINT)


@pytest.mark.parametrize("state", ["pending", "failed"])
def test_an_unfinished_launch_still_continues_the_runs_of_an_earlier_one(tmp_path, monkeypatch, state):
    run_sweep(tmp_path, TINY)
    results, longer = Results(tmp_path / "results"), sweep_plan_of(tmp_path, TINY, "max_steps=30")
    [run] = longer.runs()
    write_launch(results, longer.file, [run])
    if state == "failed":
        writer = Writer(results.root)
        claim = writer.claim(JobFactory(longer.data, results).job(run).metadata())
        writer.release(run.key, claim.ticket, "out of memory")
    assert results.state(run.key) == state
    monkeypatch.setattr(commands, "start_logging", lambda: None)
    assert commands.main(["clean", *EVERYTHING, "--yes", "--results", str(results.root)]) == 0
    run_sweep(tmp_path, TINY, "max_steps=30")
    assert results.record(run.key).reused.steps == 20


def test_forgetting_a_launch_leaves_the_runs_of_the_others(results, command):
    (first, last), [other], before = results.launches("tiny"), results.launches("other"), tables(results)
    started = set(results.started_keys())
    assert command("clean", "--forget", first.id[:8], "--yes")[0] == 0
    assert started - set(results.started_keys()) == first.keys - other.keys
    assert results.launches("tiny") == [last] and tables(results) == before[2:]


def test_the_launch_that_takes_a_forgotten_one_s_place_is_not_superseded(results, command):
    first, last = results.launches("tiny")
    assert command("clean", "--forget", last.id, "--superseded", "--yes")[0] == 0
    assert results.launches("tiny") == [first] and with_weights(results) >= first.keys


@pytest.mark.parametrize("doubt", [None, "a damaged launch", "no launches", "a damaged journal", "linked runs"])
def test_a_run_in_no_launch_stays(results, command, tmp_path, doubt):
    [searched] = results.launches("searched")
    results.launch_file(searched.id).unlink()
    if doubt == "a damaged launch":
        results.launch_file(searched.id).write_text('{"format": 2}')
    elif doubt == "no launches":
        shutil.rmtree(results.launches_folder)
    elif doubt == "a damaged journal":
        next(results.searches_folder.glob("*.json")).write_text("{")
    elif doubt == "linked runs":
        results.runs_folder.symlink_to(results.runs_folder.rename(tmp_path / "elsewhere"))
    assert command("clean", "--superseded", "--yes")[0] == 0
    assert set(filter(results.record, searched.keys)) == searched.keys


def test_a_user_s_files_and_whatever_a_link_leads_to_stay(results, command, tmp_path):
    last = results.launches("tiny")[-1]
    noted, linked, with_link = (results.run_folder(run.key) for run in last.runs)
    results.set_aside(results.run_folder(results.launches("other")[0].runs[0].key))
    [aside] = results.set_aside_folder.iterdir()
    own = [noted / "notes.txt", noted / "state-mine.pt", aside / "why.md", results.root / "weights.pt"]
    own += [results.runs_folder / "backup" / "weights.pt", results.mlflow_store, results.launches_folder / "notes.txt"]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    (outside := tmp_path / "outside").mkdir()
    linked.symlink_to(linked.rename(outside / "run"))
    (with_link / "weights.pt").symlink_to((with_link / "weights.pt").rename(outside / "weights.pt"))
    before = sizes(outside)
    assert command("clean", *EVERYTHING, "--forget", last.id, "--yes")[0] == 0
    assert [path.read_text() for path in own] == ["mine"] * len(own) and sizes(outside) == before
    assert (sorted(os.listdir(noted)), os.listdir(aside)) == (["notes.txt", "state-mine.pt"], ["why.md"])


def test_weights_that_were_fetched_from_a_cluster_go_with_their_second_link(results, command):
    key = results.launches("tiny")[-1].runs[0].key
    (copy := Results(results.cluster_copy("head")).run_folder(key)).mkdir(parents=True)
    os.link(results.run_file(key, RunFile.WEIGHTS), copy / "weights.pt")
    command("clean", "--weights", "--yes")
    assert not os.listdir(copy)


def test_nothing_goes_while_a_launch_runs(results, command, monkeypatch):
    said, enter = [], InProcess.__enter__

    def cleaning_first(executor):
        said.extend(command("clean", *kind, "--yes") for kind in (["tiny", "--superseded"], ["--cache"]))
        return enter(executor)

    monkeypatch.setattr(InProcess, "__enter__", cleaning_first)
    before = with_weights(results)
    run_sweep(results.root.parent, TINY, "seeds=[7]")
    assert [(status, "in use by a launch" in text) for status, text in said] == [(2, True)] * 2
    assert with_weights(results) > before


def test_launches_do_not_wait_for_each_other(tmp_path):
    with shared_use(Folders.choose().use_lock), shared_use(Results(tmp_path / "results").use_lock):
        run_sweep(tmp_path, TINY)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SHIFTSWEEP_DATA", raising=False)
    return Folders.choose()


def test_the_cache_keeps_what_may_be_a_download_s_only_copy(cache, command, tmp_path):
    def entry(name):
        return cache.entry(name, lambda folder: (folder / "file").write_text(name))

    sweep_plan_of(tmp_path, TINY, "seeds=[9]", prepare=True)
    sweep_plan_of(tmp_path, arrays_sweep(tmp_path, *blobs()))
    computed = [*cache.entries(), entry("features-PACS-01-02")]
    kept = list(map(entry, ["PACS-files", "weights-resnet18", "MyDownloads-01", "MNISTShifts-v1-t10k-usps"]))
    mnist = entry("RotatedMNIST-01")
    for folder in (cache.data, cache.entries_folder / "RotatedDigits-mine"):
        folder.mkdir()
        (own := folder / "notes.txt").write_text("mine")
        kept.append(own)
    status, said = command("clean", "--cache", "--yes")
    assert status == 0 and "pretrained weights" in said and len(computed) == 3
    assert not any(map(Path.exists, computed)) and all(map(Path.exists, [*kept, mnist]))

    (raw := tmp_path / "raw" / "MNIST").mkdir(parents=True)
    (raw / "train-images-idx3-ubyte").touch()
    command("clean", "--cache", "--yes", "--data-dir", str(raw.parent))
    assert not mnist.exists() and all(map(Path.exists, kept))


def test_an_entry_counts_as_used_when_a_launch_asks_for_it(cache, command, tmp_path):
    sweep_plan_of(tmp_path, TINY, "seeds=[9]", prepare=True)
    sweep_plan_of(tmp_path, arrays_sweep(tmp_path, *blobs()))
    for entry in cache.entries():
        os.utime(entry, (time.time() - 8 * 86_400,) * 2)
    sweep_plan_of(tmp_path, TINY, "seeds=[9]", prepare=True)
    command("clean", "--cache", "--unused-days", "7", "--yes")
    assert [entry.name.partition("-")[0] for entry in cache.entries()] == ["RotatedDigits"]


def test_an_old_run_keeps_the_ids_that_came_from_the_cache(cache, results, command, tmp_path):
    _, [record] = train(tmp_path, arrays_sweep(tmp_path, *blobs()))
    before, arrays = analysis.predictions(results=results.root), results.predictions(record["key"])
    older = {name: array for name, array in arrays.items() if not name.endswith("/ids")}
    np.savez(results.run_file(record["key"], RunFile.PREDICTIONS), **older)
    command("clean", "--cache", "--yes")
    assert not cache.entries() and analysis.predictions(results=results.root).equals(before)
