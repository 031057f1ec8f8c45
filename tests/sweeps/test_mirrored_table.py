"""What MLflow holds agrees with the table, in the folder's own store and on a server alike."""

import html
import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from annotated import annotated_sweep, spurious
from domainbed_sweeps import run_text, write_run
from mlflow import MlflowClient
from mlflow.entities import Metric, RunTag
from support import TINY, assert_mirrored, sweep_file, train
from table_support import edit_record, invented, table

from shiftsweep.sweeps.cli import main
from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.launch import launch
from shiftsweep.sweeps.tracking.addresses import create_own_store, sqlite_uri, tracking_uri
from shiftsweep.sweeps.tracking.mirror import Mirror
from shiftsweep.sweeps.tracking.run_content import NAME, params_of
from shiftsweep.sweeps.tracking.store import SYNCED, WRITTEN
from shiftsweep.trainables.store.files import json_bytes, write_atomically
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.records import Progress, State
from shiftsweep.trainables.store.results import Results


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    """A bare SQLite store, which stands for a server here, keeps its artifacts in the working folder."""
    monkeypatch.chdir(tmp_path)


NOTE = "mlflow.note.content"
EARLIER_NOTE = (
    "<!-- shiftsweep rewrites this part. Write below it. -->\n\n<pre>old</pre>\n\n<!-- end of shiftsweep's part -->"
)
GRID = TINY + "  IRMv1: {penalty_weight: {grid_search: [0.1, 1]}}\n"


@pytest.fixture(params=["own store", "server"])
def either_store(request, tmp_path, monkeypatch):
    if request.param == "server":
        (tmp_path / "server").mkdir()
        create_own_store(server := Results(tmp_path / "server"))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(server.mlflow_store))
        monkeypatch.chdir(server.root)


class Mirrored:
    def __init__(self, results):
        self.results, name = results, results.launches()[-1].name
        self.mirror = Mirror(results, tracking_uri(results), name, lambda: None)
        self.mirror.sync()
        self.client, self.id = self.mirror.client, self.mirror.experiments[name].store.id

    def runs(self, role):
        return self.client.search_runs([self.id], f"tags.role = '{role}'", order_by=["attributes.start_time"])

    def in_view(self, name):
        tags = self.client.get_experiment(self.id).tags
        [view] = [json.loads(text) for key, text in tags.items() if "sharedViewState" in key and key.endswith(name)]
        state = json.loads(view["state"])
        return self.client.search_runs([self.id], state["searchFilter"], order_by=[state["orderByKey"]])

    @property
    def description(self):
        return self.client.get_experiment(self.id).tags[NOTE]


def agreeing(results):
    """Mirror the folder, and compare every cell of its table with the column's run and with its seeds' mean."""
    mirrored, printed = Mirrored(results), table(results)
    [files] = mirrored.runs("table")
    assert Path(mirrored.client.download_artifacts(files.info.run_id, "table.txt")).read_text() == printed.rstrip("\n")
    assert printed.rstrip("\n") in html.unescape(mirrored.description) or "is under [Files]" in mirrored.description
    shown = mirrored.in_view("table")
    columns = {run.data.tags["column"]: run for run in shown if run.data.tags["role"] == "column"}
    assert [run.data.tags["column"] for run in shown[: len(columns)]] == list(columns)
    compared = set()
    for cell in json.loads(table(results, "--format", "json"))["cells"]:
        data = cell["dataset"] + (f" → {cell['held_out']}" if cell["held_out"] else "")
        for suffix, part in [("", cell), (", short of the threshold", cell["short"])]:
            if not (part and part["runs"]):
                continue
            column = columns[name := f"{cell['algorithm']}{suffix} / {data}"]
            compared.add(name)
            rows = [
                key[5:] for key, value in column.data.metrics.items() if key[:5] == "mean/" and value == part["mean"]
            ]
            split = cell["split"].replace("_", "-")
            row = next(row for row in rows if row.lower().startswith(split))
            assert column.data.tags[row] in printed
            if row in mirrored.description.partition("[Table]")[0]:
                assert column.info.run_name.startswith(f"{column.data.tags[row]} · ")
            if part["std"] is not None:
                assert column.data.metrics[f"sd/{row}"] == part["std"]
            if part["runs"][0]["key"]:
                metric = f"{cell['split']}/{'worst/' if cell['scope'] else ''}{cell['metric']}"
                seeds = [
                    run
                    for run in shown[len(columns) :]
                    if run.data.tags.get("column") == name and metric in run.data.metrics
                ]
                assert {(run.data.tags["key"], int(run.data.tags["step"])) for run in seeds} == {
                    (run["key"], run["step"]) for run in part["runs"]
                }
                assert {run.data.tags["mlflow.parentRunId"] for run in seeds} == {column.info.run_id}
                assert 100 * fmean(run.data.metrics[metric] for run in seeds) == pytest.approx(part["mean"])
    has_values = {name for name, run in columns.items() if any(value == value for value in run.data.metrics.values())}
    assert compared == has_values != set()
    return mirrored


def test_short_diverged_unselected_and_superseded_runs_stay_out_of_a_column_s_mean(tmp_path, either_store):
    settings = "seeds=[0, 1, 2]", "stop={metric: id_valid/acc, above: 0.6, every: 5}", "select=id_valid/acc"
    erm = [70, (State.STEP_LIMIT, 30), (State.DIVERGED, 0)]
    by_seed = [value for seed in range(3) for value in (erm[seed], 80 + seed, 90 + seed)]
    mirrored = agreeing(results := invented(tmp_path, by_seed, *settings, text=GRID))
    assert [len(mirrored.runs(role)) for role in ("reported", "short", "not selected", "column")] == [5, 1, 3, 3]
    assert [run.info.status for run in mirrored.runs("column")] == ["FAILED", "FINISHED", "FINISHED"]

    # The other weight wins now, and ERM's seeds all pass.
    invented(tmp_path, [71, 95, 61, 72, 96, 62, 73, 97, 63], *settings, "lr=0.5", text=GRID)
    mirrored = agreeing(results)
    assert [len(mirrored.runs(role)) for role in ("reported", "not selected", "superseded", "column")] == [6, 3, 9, 2]
    assert not any("column" in run.data.tags or "OOD-Test Acc" in run.data.tags for run in mirrored.runs("superseded"))
    assert len(mirrored.in_view("all-runs")) == 9


def test_the_table_follows_runs_as_they_finish(tmp_path, either_store):
    mirrored = Mirrored(results := invented(tmp_path, [None, None], "seeds=[0, 1]"))
    launched = results.launches()[-1].launched
    assert mirrored.mirror.experiments["tiny"].first_page().endswith("all-runs")
    assert mirrored.description.startswith("No score yet (0 of 2 runs) · [Table]")
    for values, text, status, headline in [
        ([60, None], "60.0 (n=1) [1/2]", "SCHEDULED", "(OOD-Test Acc, 1 of 2 runs)"),
        ([None, 70], "65.0 ± 7.1", "FINISHED", "(OOD-Test Acc)"),
    ]:
        for key in invented(tmp_path, values, "seeds=[0, 1]").started_keys():
            edit_record(results, key, started=launched + 1)
        mirrored.mirror.sync()
        [column] = mirrored.runs("column")
        assert (column.data.tags["OOD-Test Acc"], column.info.status) == (text, status)
        assert column.info.run_name == f"{text} · ERM" and mirrored.description.startswith(f"ERM {text} {headline} · ")
        assert len(column.inputs.dataset_inputs) == 1
    assert mirrored.mirror.experiments["tiny"].first_page().endswith("table")
    agreeing(results)


def test_a_column_is_not_finished_while_another_setting_may_be_selected_or_a_seed_was_killed(tmp_path):
    results = invented(tmp_path, [60, 70, None], "select=id_valid/acc", text=GRID)
    assert [run.info.status for run in Mirrored(results).runs("column")] == ["FINISHED", "SCHEDULED"]
    [key] = results.launches()[-1].keys - set(results.started_keys())
    progress = Progress(key=key, state=State.RUNNING, step=3, started=5000, seconds=7)
    write_atomically(results.run_file(key, RunFile.PROGRESS), json_bytes(progress))
    with results.lock(key):
        assert [run.info.status for run in Mirrored(results).runs("column")] == ["FINISHED", "RUNNING"]
    mirrored = Mirrored(results)
    assert [run.info.status for run in mirrored.runs("column") + mirrored.runs("table")] == [
        "FINISHED",
        *["KILLED"] * 2,
    ]
    [killed] = mirrored.client.search_runs([mirrored.id], f"tags.key = '{key}'")
    assert (killed.info.status, killed.info.end_time - killed.info.start_time) == ("KILLED", 7000)


def test_a_name_has_the_score_and_the_setting_before_it_is_cut(tmp_path):
    mirrored = agreeing(invented(tmp_path, [60, 70, 80], "select=null", text=GRID))
    assert [run.info.run_name for run in mirrored.runs("column")] == [
        "60.0 (n=1) · ERM",
        "70.0 (n=1) · IRMv1 (0.1) · penalty_weight",
        "80.0 (n=1) · IRMv1 (1) · penalty_weight",
    ]
    assert "70.0 · IRMv1 (0.1) · seed 0 · penalty_weight" in [run.info.run_name for run in mirrored.runs("reported")]


def test_a_large_sweep_has_its_whole_table_and_the_table_s_lowest_seeds(tmp_path, monkeypatch):
    def listed(mirrored):
        runs = mirrored.client.search_runs([mirrored.id], "tags.`mlflow.source.name` = 'shiftsweep'")
        return sorted((run.data.params["seed"], run.data.tags["role"]) for run in runs)

    monkeypatch.setattr("shiftsweep.sweeps.tracking.mirror.MAX_RUNS", 4)
    settings = "seeds=[0, 1, 2]", "select=id_valid/acc"
    mirrored = Mirrored(invented(tmp_path, [60, 70, 80, 61, 71, 81, 65, 75, 85], *settings, text=GRID))
    assert [run.data.metrics["mean/OOD-Test Acc"] for run in mirrored.runs("column")] == pytest.approx([62, 82])
    assert listed(mirrored) == [(seed, "reported") for seed in "0011"] and "4 of the 9" in mirrored.description
    # Those stay, and stay true, when others take their place.
    mirrored = Mirrored(invented(tmp_path, [60, 70, 80] * 3, *settings, "lr=0.5", text=GRID))
    assert listed(mirrored) == [(seed, role) for seed in "01" for role in ["reported"] * 2 + ["superseded"] * 2]


def test_a_short_pass_leaves_runs_out_of_the_folder_s_own_store_but_none_stale(tmp_path, either_store, monkeypatch):
    monkeypatch.setattr("shiftsweep.sweeps.tracking.mirror.RUNS_AT_A_TIME", 2)
    mirrored = Mirrored(results := invented(tmp_path, [60, 70, 80], "seeds=[0, 1, 2]"))
    invented(tmp_path, [61, 62, 63, 64, 65], "seeds=[0, 1, 2, 3, 4]", "lr=0.5")
    for left_out in (3, 1, 0) if mirrored.mirror.own_store else (0,):
        mirrored.mirror.sync(short=True)
        assert (mirrored.mirror.left_out, len(mirrored.runs("reported"))) == (left_out, 5 - left_out)
        assert [run.info.run_name for run in mirrored.runs("column")] == ["63.0 ± 1.6 · ERM"]
        assert len(mirrored.runs("superseded")) == 3
    agreeing(results)


def test_a_table_that_is_too_long_for_the_description_leaves_its_notes_to_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr("shiftsweep.sweeps.tracking.pages.MAX_NOTE_LINES", 10)
    description = agreeing(results := invented(tmp_path, [60])).description
    grid = table(results).partition("\n\n")[0]
    assert f"<pre>{grid}</pre>" in description and "is under [Files]" in description


def test_each_held_out_environment_and_their_average_is_a_column(tmp_path):
    text = TINY.replace("RotatedDigits: {}", "RotatedDigits: {angles: [0, 30, 60], test_envs: each}")
    mirrored = agreeing(invented(tmp_path, [50, 55, 61, 68, 76, 85], "seeds=[0, 1]", text=text))
    assert [run.info.run_name.rpartition(" ")[2] for run in mirrored.runs("column")] == ["Average", "0", "30", "60"]
    assert mirrored.description.startswith("ERM 65.8 ± 14.8 (OOD-Test Acc, average) · ")
    average, *parts = mirrored.runs("column")
    assert {part.data.tags["mlflow.parentRunId"] for part in parts} == {average.info.run_id}
    [shown] = parts[1].inputs.dataset_inputs
    assert (shown.dataset.name, shown.dataset.digest) == ("ERM → 30", "RotatedDigits")


def test_the_description_names_the_best_methods_and_the_baseline_and_has_the_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr("shiftsweep.sweeps.tracking.mirror.MAX_RUNS", 1)
    text = TINY.replace("datasets:", "datasets:\n  Other: {use: RotatedDigits, test_envs: [0]}")
    text += "".join(f"  A{n}: {{use: ERM, lr: {n + 1}}}\n" for n in range(20))
    # ERM's mean is 51, and that of A19 is 61.
    first = [50 + n for n in range(21)] * 2
    mirrored = Mirrored(invented(tmp_path, first + [52] * 42, "seeds=[0, 1]", text=text))
    headline = "A19 61.0 ± 12.7, A18 60.5 ± 12.0, ERM 51.0 ± 1.4 and 18 more (OOD-Test Acc, average, not significant)"
    assert mirrored.description.startswith(f"{headline} · [Table]")
    assert "None of 20 methods is significantly better than ERM" in mirrored.description
    columns = mirrored.runs("column")
    assert ["mlflow.parentRunId" in run.data.tags for run in columns] == [False] * 21 + [True] * 42
    assert len({run.data.tags["mlflow.runColor"] for run in columns if run.data.tags["column"][:3] == "A1 "}) == 1


def test_the_headline_does_not_let_the_first_pass_for_better_nor_hide_an_oracle(tmp_path):
    text = TINY + "  Lucky: {use: ERM, lr: 1}\n  Bad: {use: ERM, lr: 2}\n"
    values = [60, 65, 10, 61, 57, 11.1, 62, 64, 12]
    description = Mirrored(invented(tmp_path, values, "seeds=[0, 1, 2]", "best=ood_test/acc", text=text)).description
    assert description.startswith("Lucky 62.0 ± 4.4, ERM 61.0 ± 1.0, Bad 11.0 ± 1.0 ▼ (")
    assert "(OOD-Test Acc, none significantly better, oracle) · [Table]" in description


def test_under_best_and_with_groups_the_final_values_are_the_table_s(tmp_path):
    text = annotated_sweep(tmp_path, **spurious())
    results, records = train(tmp_path, text, "seeds=[0, 1]", "best=id_valid/nll", "lr=0.5", "max_steps=60")
    assert any(record["step"] < 60 for record in records)
    for run in agreeing(results).runs("reported"):
        assert run.data.metrics["best/ood_test/worst/acc"] == run.data.metrics["ood_test/worst/acc"]


def test_an_ece_curve_has_one_sample_all_along(tmp_path):
    results, _ = train(tmp_path, TINY, "max_steps=30", "eval_sample=16")
    mirrored = agreeing(results)
    [run] = mirrored.runs("reported")
    for name, steps in [("curve/ood_test/75/ece", [10, 20]), ("loss", [10, 20, 30]), ("ood_test/75/ece", [0])]:
        assert sorted(each.step for each in mirrored.client.get_metric_history(run.info.run_id, name)) == steps


def test_under_a_protocol_each_trial_has_its_own_draw_and_step(tmp_path):
    text = TINY.replace("RotatedDigits: {}", "RotatedDigits: {angles: [0, 30, 60], test_envs: [60]}")
    settings = "protocol=domainbed", "num_samples=2", "seeds=[0, 1]", "lr={loguniform: [0.2, 0.9]}", "eval_every=2"
    for rule in ("training-domain", "oracle", "id_valid/ece"):
        results, _ = train(tmp_path, text, *settings, f"select={rule}")
        mirrored = agreeing(results)
        assert (len(mirrored.runs("reported")), len(mirrored.runs("not selected"))) == (2, 2)
    assert any(
        int(run.data.tags["step"]) != results.record(run.data.tags["key"]).step for run in mirrored.runs("reported")
    )


def test_an_imported_sweep(tmp_path):
    for trial in range(2):
        for draw in range(2):
            text = run_text(
                [10 + trial, 20 + 7 * draw + trial, 30], [50, 60 + (draw == trial), 55], trial=trial, draw=draw
            )
            write_run(tmp_path / f"sweep/{trial}{draw}", text)
    assert main(["import", "domainbed", str(tmp_path / "sweep"), "--name=old", f"--results={tmp_path}/results"]) == 0
    reported = agreeing(Results(tmp_path / "results")).runs("reported")
    assert sorted(run.data.metrics["ood_test/acc"] for run in reported) == [0.2, 0.28]


def test_a_search_shows_only_its_winner(tmp_path):
    overrides = ["search={reduction_factor: 2}", "num_samples=3", "lr={loguniform: [1e-4, 1e-1]}", "seeds=[0, 1]"]
    root = tmp_path / "results"
    assert launch(LaunchOptions(sweep_file(tmp_path), results=root, overrides=overrides, debug=True, mlflow=False)) == 0
    mirrored = agreeing(Results(root))
    assert (len(mirrored.in_view("curves")), len(mirrored.runs("search"))) == (2, 3)


def test_a_renamed_experiment_is_found_and_what_a_user_added_stays(tmp_path, either_store):
    mirrored = agreeing(results := invented(tmp_path, [60, 70, 80], "select=null", text=GRID))
    client, [run, *_], [erm, low, _] = mirrored.client, mirrored.runs("reported"), mirrored.runs("column")
    client.rename_experiment(mirrored.id, "mine")
    client.set_experiment_tag(mirrored.id, NOTE, mirrored.description + "\n\nMy *own* words")
    client.update_run(run.info.run_id, name="the odd one")
    for each in (erm, low):
        client.set_tag(each.info.run_id, "verdict", "keep")

    invented(tmp_path, [60, 75], text=TINY + "  CORAL: {}")
    again = agreeing(results)
    assert (again.id, client.get_experiment(again.id).name) == (mirrored.id, "mine")
    assert again.description.endswith("\n\nMy *own* words") and again.description.count("<pre>") == 1
    assert client.get_run(run.info.run_id).info.run_name == "the odd one"
    kept = client.search_runs([again.id], "tags.verdict = 'keep'")
    assert sorted(each.data.tags["role"] for each in kept) == ["column", "superseded"]
    assert "superseded: 70.0 (n=1) · IRMv1 (0.1) · penalty_weight" in [each.info.run_name for each in kept]

    # Another sweep now wants the name that the user gave.
    other = Mirrored(invented(tmp_path, [60], text=TINY.replace("tiny", "mine")))
    assert client.get_experiment(other.id).name == "mine (2)"


def test_a_store_of_an_earlier_release_is_brought_up_to_date(tmp_path, either_store):
    results, [record] = train(tmp_path, TINY, "eval_sample=16")
    own_store = Mirror(results, uri := tracking_uri(results), None, lambda: None).own_store
    client, key, history = MlflowClient(uri), record["key"], results.history(record["key"])
    location = results.mlflow_artifacts.as_uri() if own_store else None
    experiment = client.create_experiment("tiny", location, {NOTE: f"{EARLIER_NOTE}\n\nPlans"})
    tags = {"key": key, "mlflow.source.name": "shiftsweep", "mlflow.runName": "ERM / RotatedDigits / seed 0"}
    theirs = {NOTE: "looks odd", "checked": "yes"}
    tags |= {"role": "reported", "mlflow.shiftsweep.synced": "0123456789abcdef"} | theirs
    old = client.create_run(experiment, int(record["started"] * 1000), tags).info.run_id
    curve = [Metric("ood_test/ece", point.scores["ood_test"]["75"]["ece"], 1, point.step) for point in history]
    client.log_batch(old, [*curve, Metric("my score", 1, 1, 1), Metric("my score", 2, 1, 2)])
    client.log_param(old, "my param", "x")
    client.log_text(old, "mine", "notes/a.txt")

    mirrored = agreeing(results)
    [run] = mirrored.runs("reported")
    assert mirrored.id == experiment and run.info.run_name.endswith(" · ERM · seed 0")
    assert "<pre>old" not in mirrored.description
    assert mirrored.description.endswith("Plans") and run.data.tags.items() >= theirs.items()
    assert run.data.params == params_of(results.record(key).spec) | {"my param": "x"}
    assert [len(client.get_metric_history(run.info.run_id, name)) for name in ("ood_test/ece", "my score")] == [1, 2]
    assert [each.path for each in client.list_artifacts(run.info.run_id, "notes")] == ["notes/a.txt"]


def test_the_runs_of_a_store_that_was_written_directly_keep_their_ids_and_values(tmp_path):
    """That release had other names, two hashes in its mark of a whole run, and no state on the experiment."""
    results, _ = train(tmp_path, TINY, "seeds=[0, 1]")
    client, runs = (mirrored := Mirrored(results)).client, mirrored.runs("reported") + mirrored.runs("column")
    client.delete_experiment_tag(mirrored.id, "mlflow.shiftsweep.state.latest")
    for run in runs:
        tags = run.data.tags
        written = json.loads(tags[WRITTEN]) | {NAME: "ERM / RotatedDigits"}
        earlier = {NAME: written[NAME], WRITTEN: json.dumps(written), SYNCED: f"{tags[SYNCED].split()[1]} 0123"}
        client.log_batch(run.info.run_id, tags=[RunTag(*item) for item in earlier.items()])
    mirrored = agreeing(results)
    again = mirrored.runs("reported") + mirrored.runs("column")
    assert [run.to_dictionary() for run in again] == [run.to_dictionary() for run in runs]
    assert_mirrored(results)


def test_two_folders_on_one_server_each_have_their_own_table(tmp_path, monkeypatch):
    create_own_store(server := Results(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(server.mlflow_store))
    monkeypatch.chdir(tmp_path)
    marks = {}
    for value in (60, 70):
        (folder := tmp_path / str(value)).mkdir()
        mirrored = Mirrored(invented(folder, [value], f"seeds=[{value}]"))
        marks[value] = mirrored.mirror.experiments["tiny"].pages.mark
    for value, mark in marks.items():
        assert [run.data.tags["OOD-Test Acc"][:4] for run in mirrored.in_view(f"{mark}-table")] == [f"{value}.0"] * 2


def test_the_report_is_never_older_than_the_table(tmp_path):
    def report(mirrored):
        [run] = mirrored.runs("table")
        return (results.mlflow_artifacts / run.info.run_id / "artifacts" / "report.html").read_text()

    mirrored = Mirrored(results := invented(tmp_path, [61.5]))
    mirrored.mirror.add_report("tiny")
    assert "61.5" in report(Mirrored(results))
    invented(tmp_path, [72.5], "lr=0.5")
    assert "<code>shiftsweep ui tiny</code>" in report(Mirrored(results))
    shutil.rmtree(results.mlflow_artifacts)
    (mirrored := Mirrored(results)).mirror.add_report("tiny")
    assert "72.5" in report(mirrored)
