import http.server
import itertools
import json
import re
import shutil

import pytest
from mlflow import MlflowClient
from sqlalchemy import Engine, event
from support import TINY, assert_mirrored, jobs_of, serving, train

from shiftsweep.analysis.report.reliability_svg import reliability_svg
from shiftsweep.sweeps.cli import main
from shiftsweep.sweeps.tracking.addresses import experiment_name, tracking_uri
from shiftsweep.sweeps.tracking.mirror import Mirror
from shiftsweep.trainables.store.files import json_bytes, write_atomically
from shiftsweep.trainables.store.records import History
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.trial.attempt import attempt

TWO = TINY + "  IRMv1: {}"


def sync(results):
    Mirror(results, tracking_uri(results), "tiny", lambda: None).sync()
    return assert_mirrored(results)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    results, _ = train(tmp_path_factory.mktemp("original"), TWO)
    sync(results)
    return results


@pytest.fixture
def results(original, tmp_path):
    """A copy at another path, and one that means something in a database address."""
    return Results(shutil.copytree(original.root, tmp_path / "a b?c%20#é" / "results"))


def test_runs_are_readable_and_a_moved_folder_keeps_its_artifacts(results):
    client, runs = sync(results)
    run = next(each for each in runs if each.info.run_name.endswith(" · IRMv1 · seed 0"))
    assert run.data.params.items() >= {"algorithm": "IRMv1", "algorithm.penalty_weight": "1.0", "lr": "0.01"}.items()
    assert {"loss", "penalty", "id_valid/15/acc", "ood_test/75/ece", "ood_test/acc"} <= set(run.data.metrics)
    assert "version.torch" in run.data.tags
    assert run.info.artifact_uri.startswith(results.root.as_uri())
    assert [each.path for each in client.list_artifacts(run.info.run_id)] == ["reliability.svg"]
    assert sorted(path.name for path in results.root.parent.parent.iterdir()) == ["a b?c%20#é"]


def test_whatever_is_deleted_comes_back(results):
    client, runs = sync(results)
    client.delete_run(runs[0].info.run_id)
    client, runs = sync(results)
    client.delete_experiment(runs[0].info.experiment_id)
    sync(results)


def test_forgotten_runs_leave_unless_they_have_a_note(results):
    train(results.root.parent, TWO, "seeds=[1]")
    (client, runs), (first, last) = sync(results), results.launches()
    noted = next(run for run in runs if run.data.tags["key"] in last.keys)
    client.set_tag(noted.info.run_id, "verdict", "odd")
    assert main(["clean", "--forget", last.id, "--yes", "--results", str(results.root)]) == 0
    for _ in range(2):
        Mirror(results, tracking_uri(results), "tiny", lambda: None).sync()
    tags = [run.data.tags for run in client.search_runs([noted.info.experiment_id])]
    roles = {each["key"]: each["role"] for each in tags if "key" in each}
    assert roles == dict.fromkeys(first.keys, "reported") | {noted.data.tags["key"]: "superseded"}


def test_deleted_artifacts_come_back(results):
    shutil.rmtree(results.mlflow_artifacts)
    client, [run, _] = sync(results)
    before = sorted(results.mlflow_artifacts.rglob("*.*"))
    shutil.rmtree(results.mlflow_artifacts)
    sync(results)
    assert sorted(results.mlflow_artifacts.rglob("*.*")) == before
    assert [each.path for each in client.list_artifacts(run.info.run_id)] == ["reliability.svg"]


def test_two_folders_merge_by_copying_even_without_a_database(original, tmp_path):
    other, _ = train(tmp_path, TWO, "seeds=[1]")
    shutil.copytree(original.root, other.root, dirs_exist_ok=True)
    (other.root / "mlflow.db").unlink()
    assert len(sync(other)[1]) == 4
    assert {record["spec"]["seed"] for record in train(tmp_path, TWO, "seeds=[0, 1]")[1]} == {0, 1}


def test_a_run_that_retraces_its_steps_with_other_values_still_has_one_per_step(results):
    sync(results)
    key = results.launches()[-1].runs[0].key
    history = results.history(key)
    history[0].training["loss"] += 1
    (results.run_folder(key) / "history.json").write_bytes(json_bytes(History(points=history)))
    sync(results)


@pytest.mark.parametrize("call", ["log_batch", "set_terminated", "log_text", "delete_tag", "delete_run"])
def test_a_write_that_stops_half_way_is_completed_without_repeats(results, call):
    """The folder has moved, so its two runs are being replaced while two are added."""
    train(results.root.parent, TWO, "seeds=[0, 1]")
    mirror, calls = Mirror(results, tracking_uri(results), "tiny", lambda: None), itertools.count()
    real = getattr(mirror.client, call)
    setattr(mirror.client, call, lambda *given: real(*given) if next(calls) < 3 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mirror.sync()
    client, runs = sync(results)
    assert len(runs) == 4 and all(client.list_artifacts(run.info.run_id) for run in runs)
    assert sorted(each.name for each in client.search_experiments()) == ["Default", "tiny"]


def test_a_copy_keeps_what_a_user_added_and_writes_nothing_into_the_original(results, tmp_path):
    def files():
        return {path: path.read_bytes() for path in results.mlflow_artifacts.rglob("*.*")}

    client, [run, _] = sync(results)
    client.set_tag(run.info.run_id, "verdict", "odd")
    client.log_metric(run.info.run_id, "my score", 3)
    client.log_text(run.info.run_id, "mine", "notes/a.txt")
    foreign = client.create_run(run.info.experiment_id).info.run_id
    before, copy = files(), Results(shutil.copytree(results.root, tmp_path / "copy" / "results"))
    train(copy.root.parent, TWO, "seeds=[0, 1]")
    client, runs = sync(copy)
    [run] = [each for each in runs if "verdict" in each.data.tags]
    assert run.data.metrics["my score"] == 3 and files() == before
    assert (copy.mlflow_artifacts / run.info.run_id / "artifacts/notes/a.txt").read_text() == "mine"
    assert client.get_experiment(client.get_run(foreign).info.experiment_id).lifecycle_stage == "active"


def test_a_launch_that_changes_nothing_has_no_run_listed_or_replaced(results):
    sync(results)
    train(results.root.parent, TWO)
    worked = []
    Mirror(results, tracking_uri(results), "tiny", lambda: worked.append(1)).sync()
    assert not worked


def test_a_run_with_confidences_and_no_logits_has_the_same_diagram(results):
    def titles(client, runs):
        svgs = [results.mlflow_artifacts / run.info.run_id / "artifacts/reliability.svg" for run in runs]
        return [re.findall("ood_test/75|accuracy [^<]+", path.read_text()) for path in svgs]

    before = titles(*sync(results))
    assert main(["table", "--keep-scores", "--results", str(results.root)]) == 0
    for path in results.runs_folder.glob("*/predictions.npz"):
        path.unlink()
    shutil.rmtree(results.mlflow_artifacts)
    assert titles(*sync(results)) == before != [[], []]


def test_a_diagram_reads_only_the_logits_that_it_draws(results):
    class Watched(dict):
        def __getitem__(self, name):
            read.add(name.partition("/")[0])
            return super().__getitem__(name)

    read, arrays = set(), results.predictions(results.started_keys()[0])
    assert "ood_test/75" in reliability_svg(Watched(arrays))
    assert read == {"ood_test", "id_valid"}


def test_curves_are_live_while_a_run_trains(results):
    _, [job] = jobs_of(results.root.parent, TINY, "seeds=[5]", "checkpoint_seconds=0")
    mirror, seen = Mirror(results, tracking_uri(results), "tiny", lambda: None), set()

    class Watched(Writer):
        def report(self, key, *arguments):
            go_on = super().report(key, *arguments)
            mirror.sync()
            [run] = mirror.client.search_runs([mirror.experiments["tiny"].store.id], f"tags.key = '{key}'")
            seen.add((run.info.status, "curve/ood_test/75/ece" in run.data.metrics))
            assert mirror.client.get_run(run.data.tags["mlflow.parentRunId"]).info.status == "RUNNING"
            return go_on

    attempt(job, Watched(results.root))
    assert seen == {("RUNNING", False), ("RUNNING", True)}
    mirror.sync()
    assert_mirrored(results)


def test_two_mirrors_take_turns_and_read_nothing_again_while_idle(results):
    _, [job] = jobs_of(results.root.parent, TINY, "seeds=[5]", "checkpoint_seconds=0")
    worked, turns = [], itertools.count()
    mirrors = [Mirror(results, tracking_uri(results), "tiny", lambda: worked.append(1)) for _ in range(2)]

    class Watched(Writer):
        def report(self, *arguments):
            go_on = super().report(*arguments)
            mirrors[next(turns) % 2].sync()
            return go_on

    attempt(job, Watched(results.root))
    for mirror in mirrors:
        mirror.sync()
    assert_mirrored(results)
    worked.clear()
    for mirror in 2 * mirrors:
        mirror.sync()
    assert not worked


def test_a_store_whose_set_up_was_cut_short_is_set_up_afresh(tmp_path, monkeypatch):
    results, _ = train(tmp_path, TINY)
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))

    def fill_the_disk(connection, cursor, statement, *rest):
        if "INSERT INTO _alembic_tmp" in statement:
            raise OSError("No space left on device")

    event.listen(Engine, "before_cursor_execute", fill_the_disk)
    try:
        with pytest.raises(OSError, match="No space"):
            sync(results)
    finally:
        event.remove(Engine, "before_cursor_execute", fill_the_disk)
    sync(results)
    assert not list(results.root.glob(".*/"))


def test_a_run_that_never_started_and_an_upload_that_fails_hold_up_no_other(results):
    sync(results)
    _, jobs = jobs_of(results.root.parent, TINY, "seeds=[5, 6, 7]")
    # As format 1 has it for a worker that died at once: with no key and no spec.
    progress = {"state": "failed", "step": 0, "started": 1.0, "error": "its worker died"}
    write_atomically(
        results.run_folder(jobs[0].spec.key) / "progress.json", json.dumps({"format": 1} | progress).encode()
    )
    for job in jobs[1:]:
        attempt(job, Writer(results.root))
    mirror = Mirror(results, tracking_uri(results), "tiny", lambda: None)
    upload, calls = mirror.client.log_text, itertools.count()
    mirror.client.log_text = lambda run, text, path: (
        1 / 0 if "svg" in path and not next(calls) else upload(run, text, path)
    )
    with pytest.raises(ZeroDivisionError):
        mirror.sync()
    assert_mirrored(results)
    client, runs = sync(results)
    assert sum(bool(client.list_artifacts(run.info.run_id)) for run in runs) >= 2


def test_folders_that_share_a_server_touch_only_their_own_runs_even_after_a_move(results, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(results))
    monkeypatch.chdir(tmp_path)
    client = MlflowClient(tracking_uri(results))

    def mirrored(folder):
        Mirror(folder, tracking_uri(folder), "shared", lambda: None).sync()
        runs = client.search_runs([client.get_experiment_by_name("shared").experiment_id])
        return {run.info.run_id for run in runs if "key" in run.data.tags}

    folders = []
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        folders.append(train(tmp_path / name, TINY.replace("tiny", "shared"))[0])
    # The same key with other values, as another machine would give.
    [key] = folders[1].started_keys()
    history = folders[1].history(key)
    history[0].training["loss"] += 1
    (folders[1].run_folder(key) / "history.json").write_bytes(json_bytes(History(points=history)))

    first, both = map(mirrored, folders)
    assert (len(both), first < both) == (2, True)
    assert mirrored(folders[0]) == mirrored(Results(folders[1].root.rename(tmp_path / "moved"))) == both
    shutil.copytree(tmp_path / "moved" / "runs", folders[0].root / "runs", dirs_exist_ok=True)
    assert both - first <= mirrored(folders[0])


def test_a_run_that_is_replaced_keeps_its_note(results):
    client, [run, _] = sync(results)
    client.set_tag(run.info.run_id, "mlflow.note.content", "looks odd")
    history = results.history(run.data.tags["key"])
    history[0].training["loss"] += 1
    (results.run_folder(run.data.tags["key"]) / "history.json").write_bytes(json_bytes(History(points=history)))
    assert "looks odd" in [each.data.tags.get("mlflow.note.content") for each in sync(results)[1]]


def test_on_databricks_an_experiment_goes_in_the_user_s_folder(tmp_path, monkeypatch):
    class Workspace(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"userName": "someone@example.org"}')

    with serving(Workspace) as address:
        for name, value in {
            "HOME": str(tmp_path),
            "DATABRICKS_HOST": address,
            "DATABRICKS_TOKEN": "x",
            "DATABRICKS_AUTH_TYPE": "pat",
        }.items():
            monkeypatch.setenv(name, value)
        assert experiment_name("table1", "databricks") == "/Users/someone@example.org/table1"
    assert experiment_name("/Shared/x", "databricks") == "/Shared/x"
    assert experiment_name("table1", "http://127.0.0.1:1") == "table1"
