"""Worst groups and the metrics over classes, in tables, MLflow's values and old results."""

import json
import shutil

import numpy as np
import pytest
from annotated import annotated_sweep, spurious
from scipy.special import softmax
from sklearn.metrics import f1_score, roc_auc_score
from support import REPOSITORY, TINY, arrays_sweep, blobs, flat, train
from table_support import cell, notes_of, said, table, warnings_of

from shiftsweep import analysis
from shiftsweep.analysis.stats.calibration import Estimator
from shiftsweep.sweeps.tracking.run_content import final_values
from shiftsweep.trainables.metrics import lookup, top_label
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.results import Results

PUBLISHED = "published: {values: {Mine: {ERM: {ood_test/worst/acc: 21, ood_test/weighted/acc: 97}}}}\n"


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("birds")
    text = annotated_sweep(folder, **spurious()) + "  GroupDRO: {}\n" + PUBLISHED
    return train(folder, text, "seeds=[0, 1, 2, 3]", "max_steps=40")


def cells(results, *arguments, algorithm="ERM"):
    found = json.loads(table(results, "--format", "json", *arguments))["cells"]
    return {(c["split"], c["scope"], c["metric"]): c for c in found if c["algorithm"] == algorithm}


def saved(results, key, split="ood_test"):
    arrays = results.predictions(key)
    return (arrays[f"{split}/all/{name}"] for name in ("logits", "labels", "attributes"))


def test_the_default_table_shows_and_tests_the_worst_group(birds):
    results, _ = birds
    found = cells(results)
    assert [split for split, scope, _ in found if scope == "worst group"] == ["id_valid", "ood_test"]
    worst, weighted = (found["ood_test", scope, "acc"] for scope in ("worst group", "weighted as in training"))
    for run, weighted_run in zip(worst["runs"], weighted["runs"], strict=True):
        logits, labels, attributes = saved(results, run["key"])
        right = [(logits.argmax(axis=1) == labels)[2 * labels + attributes == group].mean() for group in range(4)]
        _, labels, attributes = saved(results, run["key"], "id_train")
        assert run["value"] == pytest.approx(100 * min(right))
        assert weighted_run["value"] == pytest.approx(100 * np.bincount(2 * labels + attributes) @ right / 1000)
    assert (worst["published"], weighted["published"], found["ood_test", None, "acc"]["published"]) == (21, 97, None)
    assert cells(results, algorithm="GroupDRO")["ood_test", "worst group", "acc"]["verdict"] == "better"


def test_every_group_is_shown_with_its_size(birds):
    results, [record, *_] = birds
    _, labels, attributes = saved(results, record["key"])
    text = flat(table(results, "--environments"))
    assert f"OOD-Test Acc, 1 × land (n={np.sum((labels == 1) & (attributes == 0))})" in text
    assert "OOD-Test ECE, worst attribute" in text
    assert said(results, "attributes_for_groups", environments=True) == {"metrics": ["ECE"]}
    assert ["small_groups" in warnings_of(results, environments=each) for each in (True, False)] == [True, False]
    loaded = analysis.load(results=results.root, groups=True).query("key == @record['key'] and metric == 'acc'")
    assert loaded.groupby("split").n.sum().to_dict() == {"id_train": 3000, "id_valid": 1200, "ood_test": 1200}


def test_estimators_and_temperatures_reach_attributes_and_outlive_the_logits(birds, tmp_path):
    results = Results(shutil.copytree(birds[0].root, tmp_path / "results"))
    options = ("--row", "ood_test/worst/ece", "--row", "ood_test/worst/nll", "--ece", "equal-mass")
    run = cells(results, *options)["ood_test", "worst attribute", "ece"]["runs"][0]
    logits, labels, attributes = saved(results, run["key"])
    errors = [Estimator("equal-mass")(*top_label(logits[attributes == a], labels[attributes == a])) for a in (0, 1)]
    assert run["value"] == pytest.approx(100 * max(errors))
    plain, scaled = (cells(results, *options, "--temperature", algorithm=a) for a in ("ERM", "ERM + temperature"))
    assert all(plain[row]["mean"] != scaled[row]["mean"] for row in plain)
    before = [table(results, *options, "--temperature", "--floor", "--keep-scores"), table(results, *options)]
    for path in results.root.glob("runs/*/predictions.npz"):
        path.unlink()
    assert [table(results, *options, "--temperature", "--floor"), table(results, *options)] == before


def test_a_temperature_adds_no_test_of_what_it_cannot_change(birds):
    rows = [part for name in ("auroc", "f1", "worst/acc", "nll") for part in ("--row", f"ood_test/{name}")]
    found = json.loads(table(birds[0], *rows, "--temperature", "--compare", "--format", "json"))["comparisons"]
    assert {c["metric"] for c in found if c["algorithm"].endswith("temperature")} == {"nll"}


def test_mlflow_gets_the_worst_group_and_each_group(birds):
    results, [record, *_] = birds
    values = final_values(results, results.record(record["key"]), None)
    for name in ("ood_test/worst/acc", "ood_test/weighted/acc", "id_valid/auroc"):
        assert values[name, 0].value == lookup(record["scores"], name)
    assert values["ood_test/groups/1 x land/acc", 0].value == record["scores"]["ood_test/groups"]["1 × land"]["acc"]


def test_an_absent_group_is_named_and_leaves_no_weighted_mean(tmp_path):
    data = spurious()
    data["attributes"][(data["official"] == "test") & (data["labels"] == 1)] = "water"
    results, _ = train(tmp_path, annotated_sweep(tmp_path, **data))
    assert ("1 × land", "ood_test") in said(results, "absent_groups")["groups"]
    options = ("--row", "ood_test/weighted/acc", "--row", "ood_test/worst/auroc")
    assert [found["mean"] for found in cells(results, *options).values()] == [None, None]
    text = flat(table(results, *options))
    assert "a training group that OOD-Test lacks" in text and "OOD-Test land has only one class" in text


def test_an_undefined_auroc_empties_its_cell_and_the_average_and_says_why(tmp_path):
    inputs, labels, environments = blobs()
    text = arrays_sweep(tmp_path, inputs, np.where(environments == "b", 0, labels), environments)
    results, _ = train(tmp_path, text, "test_envs=each", "lr={grid_search: [0.1, 0.2]}")
    found = json.loads(table(results, "--format", "json", "--row", "ood_test/auroc"))
    assert {c["held_out"] for c in found["cells"] if c["mean"] is None} == {"b", "Average"}
    assert "OOD-Test b has only one class" in found["notes"][0]
    with pytest.raises(ResultsError, match="undefined there"):
        table(results, "--select", "id_valid/auroc")


def test_select_on_the_worst_environment_of_ood_valid(tmp_path):
    text = TINY.replace("RotatedDigits: {}", "RotatedDigits: {valid_envs: [45, 60], test_envs: [75]}")
    results, records = train(tmp_path, text, "select=ood_valid/worst/f1", "lr={grid_search: [1e-5, 1e-2, 3]}")
    best = max(records, key=lambda record: min(env["f1"] for env in record["scores"]["ood_valid"].values()))
    assert cell(results, "ERM", "ood_test/f1")["runs"][0]["key"] == best["key"]
    text = flat(table(results, "--temperature"))
    assert "OOD-Valid Macro F1, worst of environments" in text
    assert {"optimistic_ood_valid", "temperatures"} <= {each.code for each in notes_of(results, temperature=[])}


def test_runs_of_format_1_get_the_new_metrics_from_their_logits(tmp_path):
    results = Results(shutil.copytree(REPOSITORY / "tests/fixtures/format-1/results", tmp_path / "results"))
    rows = analysis.load(results=results.root).query("metric in ('auroc', 'f1')")
    assert len(rows)
    for row in rows.itertuples():
        assert row.metric not in results.record(row.key).scores[row.split][row.environment]
        logits, labels = (
            results.predictions(row.key)[f"{row.split}/{row.environment}/{a}"] for a in ("logits", "labels")
        )
        expected = f1_score(labels, logits.argmax(axis=1), average="macro", labels=np.unique(labels))
        if row.metric == "auroc":
            probabilities = softmax(np.float64(logits), axis=1)
            expected = np.mean([roc_auc_score(labels == c, probabilities[:, c]) for c in np.unique(labels)])
        assert row.value == pytest.approx(expected)
    assert cells(results, "--row", "id_valid/worst/auroc")["id_valid", "worst of environments", "auroc"]["mean"]


def test_the_worst_group_is_averaged_and_tested_over_held_out_environments(tmp_path):
    data = spurious()
    del data["official"]
    text = annotated_sweep(tmp_path, environments=np.arange(1800) % 2, **data) + "  GroupDRO: {}\n"
    results, _ = train(tmp_path, text, "test_envs=each", "seeds=[0, 1]", "max_steps=5")
    found = json.loads(table(results, "--format", "json", "--compare"))
    worst = {c["held_out"]: c["mean"] for c in found["cells"] if (c["scope"], c["algorithm"]) == ("worst group", "ERM")}
    assert worst["Average"] == pytest.approx((worst["0"] + worst["1"]) / 2)
    assert {c["held_out"] for c in found["comparisons"] if c["scope"] == "worst group"} == {"0", "1", "Average"}
