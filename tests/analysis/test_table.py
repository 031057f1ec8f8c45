"""Cells, selection and marks."""

import json
import os
import re
import sys

import numpy as np
import pytest
from support import REPOSITORY, TINY, flat, shiftsweep
from table_support import cell, invented, notes_of, said, table, warnings_of

from shiftsweep.analysis import load
from shiftsweep.analysis.summary.cells import make_cell
from shiftsweep.analysis.summary.columns import Column
from shiftsweep.analysis.summary.comparisons import Verdict, compare
from shiftsweep.analysis.summary.examples import ExampleIndex
from shiftsweep.analysis.summary.rows import Row
from shiftsweep.analysis.summary.runs import RunState, ScoredRun
from shiftsweep.analysis.summary.scoring import Scorer
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.results import Results


def test_mean_and_sample_sd_beside_the_published_value(tmp_path):
    results = invented(
        tmp_path,
        [70, 72, 74],
        "seeds=[0, 1, 2]",
        "published.values={RotatedDigits: {ERM: {ood_test/acc: [73.5, 0.4]}}}",
    )
    assert "OOD-Test Acc 72.0 ± 2.0 73.5 ± 0.4" in flat(table(results))
    found = cell(results, "ERM", "ood_test/acc")
    assert (found["dataset"], found["mean"], found["std"], found["n"]) == (
        "RotatedDigits",
        pytest.approx(72),
        pytest.approx(2),
        3,
    )
    assert [(run["seed"], run["step"], round(run["value"])) for run in found["runs"]] == [
        (0, 20, 70),
        (1, 20, 72),
        (2, 20, 74),
    ]
    assert len(json.loads(table(results, "--format", "json"))["cells"]) == 6


def test_one_seed_has_no_spread(tmp_path):
    results = invented(tmp_path, [70])
    assert "70.0 (n=1)" in table(results)
    assert "±" not in table(results)
    assert cell(results, "ERM", "ood_test/acc")["std"] is None


def test_a_diverged_seed_shows_as_four_of_five(tmp_path):
    results = invented(tmp_path, [70, 70, ("diverged", None), 74, 74], "seeds=[0, 1, 2, 3, 4]")
    assert "72.0 ± 2.3 [4/5]" in table(results)
    assert "seed 2 diverged at step 20" in table(results)


def test_missing_and_short_runs_are_shown_and_never_averaged_in(tmp_path):
    results = invented(
        tmp_path, [91, ("step_limit", 40), None, 93], "seeds=[0, 1, 2, 3]", "stop={metric: ood_test/acc, above: 0.9}"
    )
    assert "OOD-Test Acc 92.0 ± 1.4 [2/4] 40.0 (n=1) [1/4]" in flat(table(results))
    for form in ("text", "markdown", "latex", "csv"):
        assert re.search("seed 1 short of the threshold.*seed 2 missing", flat(table(results, "--format", form)))
    assert "oracle" in warnings_of(results)


def test_the_setting_with_the_best_mean_is_selected_and_none_are_pooled(tmp_path):
    # Each split prefers another setting, and lr=3 has the best seed on both but loses its other one.
    valid_and_test = {1: [(90, 88), (60, 92)], 2: [(80, 70), (80, 72)], 3: [(99, 99), None]}
    values = [
        {"id_valid": pair[0], "ood_test": pair[1]} if pair else ("diverged", None)
        for seed in zip(*valid_and_test.values(), strict=True)
        for pair in seed
    ]
    results = invented(tmp_path, values, "seeds=[0, 1]", "lr={grid_search: [1, 2, 3]}")

    def chosen(*arguments):
        found = cell(results, "ERM", "ood_test/acc", *arguments)
        return found["setting"], found["mean"]

    assert chosen() == ({"lr": "2"}, 71)
    assert chosen("--select", "ood_test/acc") == ({"lr": "1"}, 90)
    assert cell(results, "ERM", "id_valid/acc")["mean"] == 80
    assert "ERM (lr=3), seed 1 diverged" in flat(table(results))
    assert said(results, "chosen_on")["settings"] == ["validation"]
    assert said(results, "chosen_on", select="ood_test/acc")["settings"] == ["test"]
    assert cell(results, "ERM (lr=1)", "id_valid/acc", "--select", "none")["mean"] == 75


def test_different_test_environments_are_never_selected_among(tmp_path):
    results = invented(tmp_path, [90, 50], "test_envs={grid_search: [[0], [75]]}")
    assert len({found["dataset"] for found in json.loads(table(results, "--format", "json"))["cells"]}) == 2


def test_a_changed_setting_under_the_same_name_never_mixes_with_the_old(tmp_path):
    invented(tmp_path, [70, 72], "seeds=[0, 1]")
    assert cell(invented(tmp_path, [10, None], "seeds=[0, 1]", "lr=0.5"), "ERM", "ood_test/acc")["mean"] == 10
    assert cell(invented(tmp_path, [None, None], "seeds=[0, 1]"), "ERM", "ood_test/acc")["mean"] == 71


def test_bold_is_the_best_mean_and_significance_has_its_own_mark(tmp_path):
    def row(values):
        results = invented(tmp_path, values, "seeds=[0, 1, 2]", text=TINY + "  IRMv1: {}")
        return table(results, "--format", "markdown", "--row", "ood_test/acc").splitlines()[2]

    assert row([70, 75, 72, 71, 74, 76]) == "| OOD-Test Acc | 72.0 ± 2.0 | **74.0 ± 2.6** |"
    assert row([70, 80, 72, 82.1, 74, 84]) == "| OOD-Test Acc | 72.0 ± 2.0 | **82.0 ± 2.0** ▲ |"
    assert row([80, 70, 82.1, 72, 84, 74]) == "| OOD-Test Acc | **82.0 ± 2.0** | 72.0 ± 2.0 ▼ |"


def test_a_baseline_with_several_settings_is_paired_as_the_caption_says(tmp_path):
    text = TINY + "  IRMv1: {}"
    results = invented(
        tmp_path, [70, 80, 71, 83, 72, 81, 75, 82], "seeds=[0, 1]", "lr={grid_search: [1, 2]}", text=text
    )
    shown = flat(table(results, "--select", "none", "--row", "ood_test/acc", "--compare"))
    assert set(re.findall(r"(\w+ \(lr=\d\)) vs (\w+ \(lr=\d\))", shown)) == {
        ("ERM (lr=2)", "ERM (lr=1)"),
        ("IRMv1 (lr=1)", "ERM (lr=1)"),
        ("IRMv1 (lr=2)", "ERM (lr=2)"),
    }
    assert said(results, "own_baselines", select=None) == {"baseline": "ERM"}
    assert "own_baselines" not in {each.code for each in notes_of(results)}


def test_a_damaged_or_newer_record_is_an_error_and_not_a_gap(tmp_path):
    results = invented(tmp_path, [70])
    [record] = results.root.glob("runs/*/record.json")
    for content, expected in [('{"format": 2}', "Upgrade"), ('{"form', "damaged")]:
        record.write_text(content)
        with pytest.raises(ResultsError, match=expected):
            table(results)


def test_a_thousand_runs_take_under_two_seconds_without_torch_or_ray(tmp_path):
    """It needs a process of its own, since it measures the imports too."""
    invented(
        tmp_path,
        np.random.default_rng(0).uniform(50, 90, 1000),
        f"seeds={list(range(10))}",
        f"lr={{grid_search: {list(range(1, 51))}}}",
        text=TINY + "  IRMv1: {}",
    )
    times = []
    for _ in range(3):
        # Processor time, because other tests run beside this one.
        started = sum(os.times()[2:4])
        done = shiftsweep(
            cwd=tmp_path,
            command=[sys.executable, "-X", "importtime", REPOSITORY / "analysis" / "make_table.py"],
            OPENBLAS_NUM_THREADS="1",
        )
        times.append(sum(os.times()[2:4]) - started)
    assert "the sweep launched last" in done.stderr
    assert "OOD-Test ECE" in done.stdout
    assert not re.search(r"\| +(torch|ray|mlflow|pandas)$", done.stderr, re.M)
    assert min(times) < 2


def test_worst_and_spread_are_taken_within_each_run(trained):
    results, (record, *_) = trained
    cells = json.loads(table(results, "--format", "json", "--environments", "--row", "id_valid/acc"))["cells"]
    values = {found["scope"]: found["runs"][0]["value"] for found in cells if found["algorithm"] == "ERM"}
    accuracies = [100 * scores["acc"] for scores in record["scores"]["id_valid"].values()]
    assert (values["worst of environments"], values["spread of environments"]) == pytest.approx(
        (min(accuracies), np.ptp(accuracies))
    )


def test_the_data_frame_agrees_with_the_table(trained):
    frame = load(results=trained[0].root).query("algorithm == 'ERM' and split == 'id_valid' and metric == 'ece'")
    assert 100 * frame.groupby("seed").value.mean().mean() == pytest.approx(
        cell(trained[0], "ERM", "id_valid/ece")["mean"]
    )


def test_a_mistyped_name_gets_a_suggestion_and_another_word_none(tmp_path):
    results = invented(tmp_path, [70])
    with pytest.raises(ResultsError, match="did you mean 'ood_test/acc'"):
        table(results, "--row", "ood_tset/acc")
    with pytest.raises(ResultsError, match=r"no algorithm 'IRM'\. There are: ERM"):
        table(results, "--temperature", "IRM")


def test_runs_with_scores_and_no_record_fill_cells_and_are_compared(tmp_path):
    def cell_of(algorithm, accuracies):
        runs = tuple(
            ScoredRun(f"{algorithm}{seed}", seed, RunState.OK, {"ood_test": {"a": {"acc": accuracy}}})
            for seed, accuracy in enumerate(accuracies)
        )
        column, results = Column("data", {}, None, algorithm, {}, runs), Results(tmp_path)
        return make_cell(column, Row("ood_test", "acc"), Scorer(results), ExampleIndex(results))

    [comparison] = compare([cell_of("Old", [0.7, 0.72, 0.74]), cell_of("New", [0.8, 0.821, 0.839])], "Old")
    assert (comparison.cell.mean, comparison.verdict) == (pytest.approx(82), Verdict.BETTER)
