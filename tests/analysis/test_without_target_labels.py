"""Selection and conformal sets that read the test inputs, and never their labels."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import entropy
from support import arrays_sweep, blobs, flat, train
from table_support import cell, notes_of, table, warnings_of

from shiftsweep.analysis.stats.decisions import covered_and_sizes, threshold, weighted_thresholds
from shiftsweep.analysis.stats.importance import effective_size, importance_weights, weighted_accuracy
from shiftsweep.trainables.metrics import log_softmax, score
from shiftsweep.trainables.metrics.zeros import EXCLUDED
from shiftsweep.trainables.store.files import ResultsError

GRID = "lr={grid_search: [1e-4, 1e-2, 0.3]}"
RULES = ["ood_test/infomax", "importance-weighted"]


def drawn(mean, count, seed):
    """The logits of a true model of two classes, and labels. The input is normal around `mean`."""
    random = np.random.default_rng(seed)
    inputs = random.normal(mean, size=count)
    return np.column_stack([-inputs, inputs]), (random.random(count) < expit(2 * inputs)).astype(int)


def test_infomax_is_the_mean_divergence_from_the_mean_prediction():
    logits = np.random.default_rng(0).normal(size=(50, 5)) * 3
    logits[:, 3] = EXCLUDED
    each = softmax(logits, axis=1)
    expected = entropy(each, np.broadcast_to(each.mean(axis=0), each.shape), axis=1).mean()
    assert score(logits, np.arange(50) % 2)["infomax"] == pytest.approx(expected)
    assert score(np.eye(4) * 100, np.arange(4))["infomax"] == pytest.approx(math.log(4))


def test_weights_are_the_ratio_of_two_known_densities_in_any_order_of_the_rows():
    (source, _), (target, _) = drawn(1.5, 8000, 0), drawn(0.5, 4000, 1)
    weights, _ = importance_weights(source, target)
    assert np.median(np.abs(np.log(weights) - (1 - source[:, 1]))) < 0.1
    assert effective_size(weights) == pytest.approx(8000 / math.e, rel=0.3)
    np.testing.assert_allclose(importance_weights(source[::-1], target[::-1])[0][::-1], weights, rtol=1e-3)


def test_weights_restore_accuracy_and_coverage_under_covariate_shift():
    (source, labels), (target, truth) = drawn(1.5, 8000, 0), drawn(0.5, 8000, 1)
    accuracy = (target.argmax(axis=1) == truth).mean()
    assert (source.argmax(axis=1) == labels).mean() > accuracy + 0.08
    assert weighted_accuracy(source, labels, target) == pytest.approx(accuracy, abs=0.02)
    scores = log_softmax(source)[np.arange(8000), labels]
    plain, weighted = (
        covered_and_sizes(log_softmax(target), truth, each)[0].mean()
        for each in (threshold(scores, 0.9), weighted_thresholds(scores, *importance_weights(source, target), 0.9))
    )
    assert plain < 0.82 and weighted == pytest.approx(0.9, abs=0.02)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 40), st.sampled_from([0.5, 0.7, 0.8, 0.9]), st.integers(0, 999))
def test_weighted_thresholds_are_weighted_quantiles(count, level, seed):
    random = np.random.default_rng(seed)
    scores, weights, new = (
        -random.integers(9, size=count) / 4,
        random.exponential(size=count),
        random.exponential(size=3),
    )
    assert weighted_thresholds(scores, np.full(count, 0.1), np.array([0.1]), level) == [threshold(scores, level)]
    expected = [
        -np.quantile([*-scores, math.inf], level, weights=[*weights, own], method="inverted_cdf") for own in new
    ]
    assert weighted_thresholds(scores, weights, new, level).tolist() == expected


def trained(folder, *overrides, roll=0):
    inputs, labels, names = blobs(600)
    inputs[names == "c"] *= 0.5
    labels[names == "c"] = np.roll(labels[names == "c"], roll)
    (folder := folder / str(roll)).mkdir(exist_ok=True)
    return train(folder, arrays_sweep(folder, inputs, labels, names), "seeds=[0, 1]", *overrides)[0]


@pytest.fixture(scope="module")
def true_and_permuted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    return trained(folder, GRID), trained(folder, GRID, roll=17)


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_is_marked_is_no_oracle_and_ignores_the_labels(true_and_permuted, rule):
    results, permuted = true_and_permuted
    ours, theirs = (cell(each, "ERM", "ood_test/acc", "--select", rule) for each in (results, permuted))
    assert ours["setting"] == theirs["setting"] and ours["mean"] != theirs["mean"] and ours["saw_test_inputs"]
    assert warnings_of(results, select=rule).keys() & {"oracle", "test_inputs"} == {"test_inputs"}
    assert "chosen on unlabelled test data" in flat(table(results, "--select", rule, "--notes"))


@pytest.mark.parametrize("rule", RULES)
def test_the_sweep_file_can_name_it(true_and_permuted, rule):
    results, _ = true_and_permuted
    named = trained(results.root.parent.parent, GRID, f"select={rule}")
    try:
        assert cell(named, "ERM", "ood_test/acc") == cell(named, "ERM", "ood_test/acc", "--select", rule)
    finally:
        trained(results.root.parent.parent, GRID)


def test_infomax_can_choose_the_step(tmp_path):
    results, permuted = (trained(tmp_path, "best=ood_test/infomax", "eval_every=2", "lr=0.5", roll=n) for n in (0, 17))
    for ours, theirs in zip(*(each.launches()[-1].runs for each in (results, permuted)), strict=True):
        best = max(results.history(ours.key), key=lambda point: point.scores["ood_test"]["c"]["infomax"])
        assert results.record(ours.key).step == permuted.record(theirs.key).step == best.step
    assert warnings_of(results).keys() & {"oracle", "test_inputs"} == {"test_inputs"}


def test_each_rule_s_loss_is_the_difference_of_the_two_tables(true_and_permuted):
    results, _ = true_and_permuted
    found = {each["rule"]: each for each in json.loads(table(results, "--rules", "--format", "json"))["rules"]}
    assert list(found) == ["oracle", "training-domain", "importance-weighted", "ood_test/infomax"]
    means = {rule: cell(results, "ERM", "ood_test/acc", "--select", rule)["mean"] for rule in found}
    for rule, each in found.items():
        assert (each["accuracy"], each["loss"]) == pytest.approx((means[rule], means["oracle"] - means[rule]))
    for name in ("text", "markdown", "latex"):
        assert "InfoMax" in table(results, "--rules", "--format", name)
    assert len(table(results, "--rules", "--format", "csv").splitlines()) == 5
    with pytest.raises(ResultsError, match="--keep-scores cannot keep --rules"):
        table(results, "--rules", "--keep-scores")


def test_rules_need_settings_to_choose_among(tmp_path):
    with pytest.raises(ResultsError, match="several settings"):
        notes_of(trained(tmp_path), rules=True)


def test_weighted_sets_in_a_table(true_and_permuted):
    results, permuted = true_and_permuted
    asked = "--conformal", "0.9", "--weighted"
    for name in ("ood_test/set_size", "ood_test/effective_size"):
        assert cell(results, "ERM", name, *asked)["mean"] == pytest.approx(cell(permuted, "ERM", name, *asked)["mean"])
    assert 1 < cell(results, "ERM", "ood_test/effective_size", *asked)["mean"] < 80
    for name, is_same in {"id_valid/set_size": True, "ood_test/set_size": False}.items():
        assert (cell(results, "ERM", name, *asked)["mean"] == cell(results, "ERM", name, *asked[:2])["mean"]) == is_same
    with pytest.raises(ResultsError, match="--conformal"):
        notes_of(results, weighted=True)
