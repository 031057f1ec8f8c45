"""A row for each algorithm, and the average over datasets."""

import json
import re

import numpy as np
import pytest
from scipy import stats
from support import TINY, sweep_plan_of
from table_support import invented, table

from shiftsweep import analysis

SEEDS = "seeds=[0, 1, 2]"


def two_datasets(algorithms, name="A"):
    text = TINY.replace("datasets:", "datasets:\n  Other: {use: RotatedDigits, test_envs: [0], max_steps: 30}")
    return text + "".join(f"  {name}{n}: {{use: ERM, lr: {n}}}\n" for n in range(1, algorithms))


def drawn(folder, text, *overrides, lost=lambda run: False):
    """Results with random accuracies, and each run of the launch with its own."""
    values = np.random.default_rng(0).uniform(40, 90, len(sweep_plan_of(folder, text, SEEDS, *overrides).runs()))
    results = invented(folder, [None] * len(values), SEEDS, *overrides, text=text)
    runs = list(zip(results.launches()[-1].runs, values, strict=True))
    invented(folder, [None if lost(run) else value for run, value in runs], SEEDS, *overrides, text=text)
    return results, runs


def by_seed(runs, algorithm):
    """The mean over datasets of each one's mean over its held-out environments."""

    def mean(dataset, seed):
        return np.mean(
            [value for run, value in runs if (run.dataset, run.algorithm, run.seed) == (dataset, algorithm, seed)]
        )

    return np.array([(mean("Other", seed) + mean("RotatedDigits", seed)) / 2 for seed in range(3)])


def as_json(results, *arguments):
    return json.loads(table(results, "--format", "json", "--row", "ood_test/acc", "--compare", *arguments))


def averages(items):
    return {item["algorithm"]: item for item in items if item["dataset"] == "Average of 2"}


@pytest.mark.parametrize("test_envs", ["[75]", "each"])
def test_the_average_is_taken_within_each_seed_and_tested_as_scipy_does(tmp_path, test_envs):
    text = two_datasets(2).replace("RotatedDigits: {}", f"RotatedDigits: {{test_envs: {test_envs}}}")
    results, runs = drawn(tmp_path, text)
    shown, erm, other = as_json(results, "--average"), by_seed(runs, "ERM"), by_seed(runs, "A1")
    cell, pair = averages(shown["cells"])["A1"], averages(shown["comparisons"])["A1"]
    assert (cell["mean"], cell["std"]) == pytest.approx((other.mean(), other.std(ddof=1)))
    test = stats.ttest_rel(other, erm)
    assert (pair["adjusted_p"], *pair["interval"]) == pytest.approx((test.pvalue, *test.confidence_interval()))
    assert [each for each in shown["comparisons"] if each != pair] == as_json(results)["comparisons"]
    assert f"{other.mean():.1f} ± {other.std(ddof=1):.1f}" in table(results, "--average")


def test_a_method_or_a_seed_that_lacks_a_dataset_is_not_averaged(tmp_path):
    def lost(run):
        return run.dataset == "Other" and (run.algorithm == "A1" or (run.algorithm, run.seed) == ("A2", 0))

    results, runs = drawn(tmp_path, two_datasets(5), lost=lost)
    found = averages(as_json(results, "--average")["cells"])
    assert list(found) == ["ERM", "A2", "A3", "A4"]
    assert (found["A2"]["n"], found["A2"]["mean"]) == (2, pytest.approx(by_seed(runs, "A2")[1:].mean()))
    printed = table(results, "--row", "ood_test/acc", "--format", "markdown")
    assert re.search(r"^\| A1 .* – \|\n\| A2 .*\\\[2/3\\\] \|$", printed, re.M)
    assert "only k of n seeds count" in as_json(results)["caption"]


def test_five_algorithms_get_rows_and_an_average_that_exports_have_only_on_request(tmp_path):
    def heading(*arguments):
        return table(results, "--row", "ood_test/acc", "--format", "markdown", *arguments).split("\n")[0]

    results, _ = drawn(tmp_path, two_datasets(4))
    assert heading().startswith("|  | Other ERM | Other A1 |")
    assert heading("--layout", "rows") == "|  | OOD-Test Acc Other | OOD-Test Acc RotatedDigits |"
    results, _ = drawn(tmp_path, two_datasets(5))
    assert heading() == "|  | OOD-Test Acc Other | OOD-Test Acc RotatedDigits | OOD-Test Acc Average of 2 |"
    assert heading("--layout", "columns", "--no-average").endswith("| RotatedDigits A4 |")
    assert "Average" not in table(results, "--format", "csv") + table(results, "--format", "json")
    assert [len(set(analysis.table(results=results.root, **view).dataset)) for view in ({}, {"average": True})] == [
        2,
        3,
    ]
