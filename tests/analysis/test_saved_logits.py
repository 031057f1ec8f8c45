"""What a table computes from saved logits, and what it does without them."""

import json
import re

import pytest
from support import TINY, flat, train
from table_support import cell, edit_record, table

from shiftsweep.analysis import load
from shiftsweep.analysis.report.figure_choice import FigureChoice
from shiftsweep.analysis.report.page import write_report
from shiftsweep.analysis.report.reliability_figures import reliability_plots
from shiftsweep.analysis.stats.calibration import ESTIMATORS
from shiftsweep.analysis.summary.summarize import View, summarize
from shiftsweep.trainables.metrics import ece, score, top_label
from shiftsweep.trainables.metrics.temperature import fit_temperature
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.layout import RunFile


def test_bins_batches_and_temperature_come_from_the_saved_logits(trained):
    results, (record, *_) = trained
    saved = results.predictions(record["key"])
    logits, labels = saved["ood_test/75/logits"], saved["ood_test/75/labels"]

    def first(algorithm, *arguments):
        return cell(results, algorithm, "ood_test/ece", *arguments)["runs"][0]["value"] / 100

    assert first("ERM") == pytest.approx(ece(*top_label(logits, labels)))
    assert first("ERM", "--ece-bins", "37") == pytest.approx(ece(*top_label(logits, labels), 37))
    assert first("ERM", "--ece-batch", "16") == first("ERM", "--ece-batch", "16") > first("ERM")
    assert "batches of 16" in flat(table(results, "--ece-batch", "16"))
    valid = [
        (saved[f"id_valid/{name}/logits"], saved[f"id_valid/{name}/labels"]) for name in record["spec"]["train_envs"]
    ]
    assert first("ERM + temperature", "--temperature", "ERM") == pytest.approx(
        score(logits / fit_temperature(valid), labels)["ece"]
    )
    assert first("ERM", "--at", "0.30") == pytest.approx(record["milestones"][1]["scores"]["ood_test"]["75"]["ece"])
    assert re.search(
        r"\[floor \d.*(over|under)\]",
        table(results, "--floor", "--at", "0.2", "--ece", "smooth", "--row", "ood_test/ece"),
    )


def test_without_logits_another_estimator_is_never_replaced_by_the_recorded_one(trained, results):
    results.run_file(trained[1][0]["key"], RunFile.PREDICTIONS).unlink()
    assert [cell(results, "ERM", "ood_test/ece", *more)["n"] for more in ([], ["--ece-bins", "5"])] == [2, 1]
    assert "seed 0 without saved logits" in table(results, "--ece-bins", "5")


def test_kept_scores_outlast_the_logits_for_the_same_method_and_record_only(trained, results):
    views = [["--temperature", "--compare"], ["--ece-batch", "16"], ["--ece-batch", "16", "--at", "0.3", "--floor"]]
    before = [table(results, *view) for view in views]
    assert not list(results.root.glob("runs/*/kept_scores.json"))
    for view in views:
        table(results, "--keep-scores", *view)
    for logits in results.root.glob("runs/*/*.npz"):
        logits.unlink()
    assert [table(results, *view) for view in views] == before
    for other in (
        ["--ece-batch", "17"],
        ["--ece-batch", "16", "--ece-bins", "5"],
        ["--ece-batch", "16", "--at", "0.3"],
    ):
        with pytest.raises(ResultsError, match="needs the runs' logits"):
            table(results, *other)

    edit_record(results, trained[1][0]["key"], finished=trained[1][0]["finished"] + 1)
    assert cell(results, "ERM", "ood_test/ece", "--ece-batch", "16")["n"] == 1
    assert "seed 0 without saved logits" in table(results, "--ece-batch", "16")


def test_kept_confidences_give_every_estimator_and_the_diagrams_without_logits(trained, results):
    views = [["--ece", name] for name in ESTIMATORS] + [["--ece-bins", "200", "--floor"], ["--ece-batch", "16"]]
    before = [cell(results, "IRMv1", "ood_test/ece", *view)["mean"] for view in views]
    table(results, "--keep-scores")
    for logits in results.root.glob("runs/*/predictions.npz"):
        logits.unlink()
    assert [cell(results, "IRMv1", "ood_test/ece", *view)["mean"] for view in views] == pytest.approx(before, abs=1e-3)
    [caption] = {
        plot.caption for plot in reliability_plots(summarize(results, results.launches()[-1], View()), FigureChoice())
    }
    assert "left out" not in caption

    edit_record(results, trained[1][0]["key"], finished=trained[1][0]["finished"] + 1)
    assert cell(results, "ERM", "ood_test/ece", "--ece-bins", "5")["n"] == 1


def test_published_eces_stand_beside_rows_of_the_estimator_that_the_sweep_names(tmp_path):
    values = "{RotatedDigits: {ERM: {ood_test/ece: 5, ood_test/acc: 50}}}"
    text = TINY + f"  IRMv1: {{}}\npublished: {{ece: {{bins: 200, inferred: true}}, values: {values}}}"
    results, _ = train(tmp_path, text, "seeds=[0, 1]")
    ours, theirs = (cell(results, "ERM", f"ood_test/{name}") for name in ("ece", "published_ece"))
    asked = cell(results, "ERM", "ood_test/ece", "--ece-bins", "200")
    assert (ours["published"], theirs["published"], asked["published"]) == (None, 5, 5)
    assert (
        ours["mean"] == cell(results, "ERM", "ood_test/ece", "--no-published")["mean"] < theirs["mean"] == asked["mean"]
    )
    assert flat(table(results)).count("ECE, 200 bins") == 1
    assert "is our inference" in flat(table(results, "--notes"))
    assert {each["metric"] for each in json.loads(table(results, "--format", "json", "--compare"))["comparisons"]} == {
        "acc",
        "ece",
    }
    assert "200 bins" not in table(results, "--no-published")
    assert "ECE, 200 bins" in write_report(results, results.launches()[-1], View(), tmp_path / "report").read_text()


def remove_metric(results, metric):
    """Make every record look as if it were written before that metric existed."""
    for key in results.started_keys():
        stored = results.record(key).to_json()
        for scores in [stored["scores"], *(milestone["scores"] for milestone in stored["milestones"])]:
            for envs in scores.values():
                for values in envs.values():
                    del values[metric]
        edit_record(results, key, scores=stored["scores"], milestones=stored["milestones"])


def test_a_metric_that_a_record_lacks_is_computed_from_its_logits(trained, results):
    remove_metric(results, "brier")
    for view in ([], ["--at", "0.3"], ["--select", "id_valid/brier"], ["--temperature", "--environments"]):
        assert table(results, "--row", "brier", *view) == table(trained[0], "--row", "brier", *view)
    assert list(load(results=results.root).value) == pytest.approx(list(load(results=trained[0].root).value))

    table(results, "--row", "brier", "--keep-scores")
    for key in results.started_keys():
        results.run_file(key, RunFile.PREDICTIONS).unlink()
    assert table(results, "--row", "brier") == table(trained[0], "--row", "brier")


def test_a_metric_that_a_record_lacks_is_left_empty_without_logits(trained, results):
    remove_metric(results, "brier")
    results.run_file(trained[1][0]["key"], RunFile.PREDICTIONS).unlink()
    assert cell(results, "ERM", "ood_test/brier", "--row", "brier")["n"] == 1
    assert "seed 0 without saved logits" in flat(table(results, "--row", "brier"))

    for key in results.started_keys():
        results.run_file(key, RunFile.PREDICTIONS).unlink(missing_ok=True)
    assert table(results) == table(trained[0])
    assert "OOD-Test Brier – –" in flat(table(results, "--row", "brier"))
    assert set(load(results=results.root).query("value.isna()").metric) == {"brier"}
    with pytest.raises(ResultsError, match="neither that metric nor saved logits"):
        table(results, "--select", "id_valid/brier")
