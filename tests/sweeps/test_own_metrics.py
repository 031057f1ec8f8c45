"""A user's function as a metric, through the launch itself."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from annotated import annotated_sweep, spurious
from scipy.special import softmax
from support import TINY, flat, jobs_of, plan, sweep_file
from table_support import cell, table

from shiftsweep import analysis
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.importing.predictions import import_predictions
from shiftsweep.sweeps.launch import launch
from shiftsweep.trainables.metrics.temperature import fit_temperature
from shiftsweep.trainables.store.results import Results

METRICS = "metrics: {cost: {use: ./cost.py:cost, better: lower, title: Cost}}\n"
COST = "return 5 * probabilities[labels == 1, 0].sum() / len(labels) + probabilities[labels == 0, 1].mean()"


def write(folder, body=COST, arguments="probabilities, labels", before=""):
    (folder / "cost.py").write_text(f"{before}\ndef cost({arguments}):\n    {body}\n")


def expected_cost(logits, labels, temperature=1):
    probabilities = softmax(np.float64(logits) / temperature, axis=1)
    return 5 * probabilities[labels == 1, 0].sum() / len(labels) + probabilities[labels == 0, 1].mean()


def run(folder, text, *overrides, mlflow=False):
    path, root = sweep_file(folder, text), folder / "results"
    assert launch(LaunchOptions(str(path), results=root, overrides=list(overrides), debug=True, mlflow=mlflow)) == 0
    results = Results(root)
    return results, [results.record(entry.key) for entry in results.launches()[-1].runs]


def saved(results, key, split, *names):
    return [results.predictions(key)[f"{split}/all/{name}"] for name in ("logits", "labels", *names)]


@pytest.fixture
def birds(tmp_path):
    write(tmp_path)
    return annotated_sweep(tmp_path, **spurious((200, 100, 100)))


def test_a_launch_computes_it_for_predictions_that_were_imported_beside_it(tmp_path, birds):
    results, _ = run(tmp_path, birds)
    frame = analysis.predictions(results=results.root, probabilities=True)
    frame.assign(algorithm="Copy").to_csv(tmp_path / "copy.csv")
    import_predictions(tmp_path / "copy.csv", "copy", results)
    run(tmp_path, birds + METRICS)
    ours, theirs = (cell(results, name, "ood_test/cost", "annotated", "copy")["mean"] for name in ("ERM", "Copy"))
    assert theirs == pytest.approx(ours)


def test_finished_runs_get_it_without_training_and_an_edit_leaves_nothing_stale(tmp_path, birds):
    results, [before] = run(tmp_path, birds)
    _, [record] = run(tmp_path, birds + METRICS)
    assert record == before
    logits, labels, attributes = saved(results, record.key, "ood_test", "attributes")
    assert cell(results, "ERM", "ood_test/cost")["mean"] == pytest.approx(expected_cost(logits, labels))
    scaled = expected_cost(logits, labels, fit_temperature([saved(results, record.key, "id_valid")]))
    assert cell(results, "ERM + temperature", "ood_test/cost", "--temperature")["mean"] == pytest.approx(scaled)
    [worst] = analysis.table(results=results.root, rows=["ood_test/worst/cost"])["mean"]
    assert worst == pytest.approx(max(expected_cost(logits[attributes == a], labels[attributes == a]) for a in (0, 1)))
    assert "except for Cost" in flat(table(results))
    assert "cost.py:cost, where lower is better" in flat(table(results, "--notes"))

    write(tmp_path, "return len(classes) + float(open(__file__ + '.txt').read())", "probabilities, labels, classes")
    for offset in (1, 2):
        (tmp_path / "cost.py.txt").write_text(str(offset))
        assert run(tmp_path, birds + METRICS)[1] == [before]
        assert set(analysis.load(results=results.root).query("metric == 'cost'").value) == {2 + offset}

    (results.run_folder(record.key) / "predictions.npz").unlink()
    assert cell(run(tmp_path, birds + METRICS)[0], "ERM", "ood_test/cost")["mean"] == 4
    write(tmp_path, "return 7")
    assert cell(run(tmp_path, birds + METRICS)[0], "ERM", "ood_test/cost")["mean"] is None
    assert "Cost has not been computed" in flat(table(results))


def test_it_chooses_steps_and_settings_and_only_a_step_rule_puts_it_in_the_key(tmp_path, birds):
    common = ("eval_every=2", "lr={grid_search: [1e-4, 0.3]}", "select=id_valid/cost")
    results, records = run(tmp_path, birds + METRICS, *common, "best=id_valid/cost")
    curves = analysis.load(results=results.root, curves=True).query("metric == 'cost' and split == 'id_valid'")
    for record in records:
        assert record.step == curves[curves.key == record.key].set_index("step").value.idxmin()
    best = min(records, key=lambda record: expected_cost(*saved(results, record.key, "id_valid")))
    assert cell(results, "ERM", "id_valid/cost")["runs"][0]["key"] == best.key
    last = cell(results, "ERM", "id_valid/cost", "--at", "last")
    assert last["mean"] == pytest.approx(curves.query("step == 20").value.min())
    _, [stopped] = run(tmp_path, birds + METRICS, "eval_every=2", "stop={metric: id_valid/cost, below: 1.4}")
    assert stopped.outcome == "threshold" and expected_cost(*saved(results, stopped.key, "id_valid")) < 1.4

    def keys(text):
        return [plan(tmp_path, text, f"best={rule}")[0].key for rule in ("id_valid/cost", "id_valid/acc")]

    as_written, upside_down = keys(birds + METRICS), keys(birds + METRICS.replace("lower", "higher"))
    write(tmp_path, "return 1")
    ruled, unruled = zip(as_written, upside_down, keys(birds + METRICS), strict=True)
    assert len(set(ruled)) == 3 and set(unruled) == {plan(tmp_path, birds, "best=id_valid/acc")[0].key}


def test_a_search_prunes_by_it_and_an_edit_searches_again(tmp_path, birds):
    search = ("search={metric: id_valid/cost, searcher: random}", "num_samples=6", "lr={loguniform: [1e-4, 0.1]}")
    winners = []
    for body in (COST, COST.replace("return", "return -1 * (") + ")"):
        write(tmp_path, body)
        results, records = run(tmp_path, birds + METRICS, *search, "eval_every=4")
        assert None in records
        winners.append(records[-1].spec.settings["lr"])
    rates = [results.status(key).latest.spec.settings["lr"] for key in results.started_keys()]
    assert winners == [max(rates), min(rates)]


def test_a_table_runs_none_of_the_code_and_a_worker_needs_no_file(tmp_path, birds):
    write(tmp_path, before=f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    _, [job] = jobs_of(tmp_path, TINY + METRICS)
    run(tmp_path, birds + METRICS)
    (tmp_path / "ran").unlink()
    (tmp_path / "cost.py").unlink()
    (tmp_path / "metric").write_bytes(pickle.dumps(pickle.loads(pickle.dumps(job)).spec.settings.own_metrics[0]))
    script = """
import os, pickle, sys, numpy
from shiftsweep import analysis
assert analysis.table(results="results", temperature=[]).query("metric == 'cost'")["mean"].notna().all()
assert not os.path.exists("ran") and "torch" not in sys.modules
print(pickle.load(open("metric", "rb"))(numpy.zeros((2, 2)), numpy.arange(2), []))
"""
    done = subprocess.run([sys.executable, "-P", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "1.75\n", done.stderr


@pytest.mark.parametrize("failure", ["float('nan')", "None", "1 / 0"])
def test_where_it_has_no_value_the_cell_is_empty_and_a_rule_is_refused(tmp_path, birds, failure, caplog):
    write(tmp_path, f"return {failure} if len(labels) == 100 else 1")
    with pytest.raises(InputError, match=r"ZeroDivisionError|`best` names id_valid/cost, which is undefined"):
        run(tmp_path, birds + METRICS, "best=id_valid/cost")
    results, _ = run(tmp_path, birds + METRICS)
    found = json.loads(table(results, "--format", "json", "--row", "cost"))
    assert [each["mean"] for each in found["cells"]] == [1, None, None]
    assert "its function gave no value for OOD-Test all" in found["notes"][0]
    assert ("ZeroDivisionError" in caplog.text) == (failure == "1 / 0")


@pytest.mark.parametrize(
    ("old", "new", "body", "message"),
    [
        ("{cost:", "{acc:", COST, "built in"),
        ("{cost:", "{a/b:", COST, "a metric's name"),
        (", better: lower", "", COST, "`better` is required"),
        ("py:cost", "py:cots", COST, "did you mean 'cost'"),
        ("./cost.py:cost", "cost", COST, "expected ./file.py:function"),
        ("\n", "\nselect: id_valid/cots\n", COST, "did you mean 'id_valid/cost'"),
        ("", "", "return labels", "must return one number, not ndarray"),
        ("", "", "return undefined_name", "line 3, in cost"),
    ],
)
def test_mistakes_are_refused_before_training(tmp_path, birds, old, new, body, message):
    write(tmp_path, body)
    with pytest.raises(InputError, match=message):
        run(tmp_path, birds + METRICS.replace(old, new))
    assert not (tmp_path / "results").exists()


def test_mlflow_has_the_values_of_the_latest_function(tmp_path, birds):
    from mlflow import MlflowClient

    from shiftsweep.sweeps.tracking.addresses import tracking_uri
    from shiftsweep.sweeps.tracking.mirror import Mirror

    for value, steps in [(1, [10, 20]), (2, [])]:
        write(tmp_path, f"return {value}")
        results, _ = run(tmp_path, birds + METRICS)
        Mirror(results, uri := tracking_uri(results), "annotated", lambda: None).sync()
        client = MlflowClient(uri)
        [mirrored] = client.search_runs(
            [client.get_experiment_by_name("annotated").experiment_id], "tags.role = 'reported'"
        )
        assert mirrored.data.metrics["ood_test/cost"] == value
        logged = client.get_metric_history(mirrored.info.run_id, "curve/ood_test/cost")
        assert sorted((each.step, each.value) for each in logged) == [(step, value) for step in steps]


def test_under_a_protocol_select_chooses_the_step_so_it_is_in_the_key(tmp_path):
    text, keys = f"{TINY}{METRICS}protocol: domainbed\nnum_samples: 1\n", []
    for body in ("return 1", "return 2"):
        write(tmp_path, body)
        keys.append([plan(tmp_path, text, f"select=id_valid/{name}")[0].key for name in ("cost", "acc")])
    assert keys[0][0] != keys[1][0] and keys[0][1] == keys[1][1]
