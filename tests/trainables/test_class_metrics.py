"""AUROC, balanced accuracy, macro F1 and the worst group, against scikit-learn and pandas."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from annotated import annotated_sweep, spurious
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit, softmax
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score
from support import TINY, arrays_sweep, blobs, plan, sweep_plan_of, train

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.sweeps.planning.start_check import check_metrics_are_defined
from shiftsweep.trainables.metrics import blocks, find, lookup, score
from shiftsweep.trainables.metrics.auroc import log_odds
from shiftsweep.trainables.metrics.scoring import Scoring

seeds = st.integers(0, 2**31)


@pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label")
@given(seeds, st.integers(2, 7), st.integers(1, 7), st.integers(1, 60), st.sampled_from([7, 64, 2**20]))
def test_they_agree_with_scikit_learn_with_ties_and_absent_classes(seed, classes, present, n, block_values):
    random = np.random.default_rng(seed)
    # Few distinct rows, so that many examples tie.
    logits = random.normal(0, 3, (9, classes)).astype(np.float32)[random.integers(9, size=n)]
    labels = random.choice(random.permutation(classes)[:present], n)
    whole = score(logits, labels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_VALUES", block_values)
        assert score(logits, labels) == whole | {"infomax": pytest.approx(whole["infomax"], abs=1e-12)}
    found, predicted, probabilities = np.unique(labels), logits.argmax(axis=1), softmax(np.float64(logits), axis=1)
    assert whole["balanced_acc"] == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert whole["f1"] == pytest.approx(f1_score(labels, predicted, average="macro", labels=found))
    if len(found) == 1:
        assert "auroc" not in whole
    elif len(found) == classes > 2:
        assert whole["auroc"] == pytest.approx(roc_auc_score(labels, probabilities, multi_class="ovr"))
    else:
        areas = [roc_auc_score(labels == each, probabilities[:, each]) for each in found]
        assert whole["auroc"] == pytest.approx(np.mean(areas))


@given(seeds, st.integers(2, 6))
def test_log_odds_are_those_of_the_softmax(seed, classes):
    logits = np.random.default_rng(seed).normal(0, 2, (20, classes)).round()
    np.testing.assert_allclose(log_odds(logits), logit(softmax(logits, axis=1)), atol=1e-8)


@pytest.mark.parametrize("margin", [50, 5000])
def test_saturated_probabilities_make_no_ties(margin):
    logits, labels = np.float32([[0, margin + gap, -1] for gap in range(4)]), np.array([0, 0, 1, 1])
    assert roc_auc_score(labels, softmax(np.float64(logits), axis=1)[:, 1]) == 0.5
    assert score(logits, labels)["auroc"] == score(logits[:, :2], labels)["auroc"] == 1


def test_scoring_makes_no_copy_of_all_the_logits(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 2**16)
    random = np.random.default_rng(0)
    logits, labels = random.random((10_000, 345), np.float32), random.integers(345, size=10_000)
    tracemalloc.start()
    score(logits, labels)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < logits.nbytes / 2


@given(seeds)
def test_groups_are_pooled_over_environments(seed):
    random, scoring = np.random.default_rng(seed), Scoring(["a", "b", "c"], ["unused", "x", "y"])
    logits, labels, attributes = random.normal(size=(200, 3)), random.integers(3, size=200), random.integers(1, 3, 200)
    scores = {}
    for split, rows in {"id_train": [slice(100, 200)], "ood_test": [slice(10), slice(10, 200)]}.items():
        envs = {str(part): (logits[part], labels[part]) for part in rows}
        scores |= scoring.split(split, envs, [attributes[part] for part in rows])
    frame = pd.DataFrame({"y": labels, "a": attributes, "predicted": logits.argmax(axis=1)})
    frame = frame.assign(acc=frame.y == frame.predicted, nll=-np.log(softmax(logits, axis=1)[range(200), labels]))
    groups, sizes = frame.groupby(["y", "a"]).mean(), frame[100:].groupby(["y", "a"]).size()
    assert lookup(scores, "ood_test/worst/acc") == pytest.approx(groups.acc.min())
    assert lookup(scores, "ood_test/worst/nll") == pytest.approx(groups.nll.max())
    assert lookup(scores, "ood_test/weighted/acc") == pytest.approx((groups.acc * sizes).sum() / 100)
    by_attribute = [f1_score(part.y, part.predicted, average="macro") for _, part in frame.groupby("a")]
    assert lookup(scores, "ood_test/worst/f1") == pytest.approx(min(by_attribute))


def test_without_groups_worst_is_an_environment_and_an_undefined_one_is_not_dropped():
    scores = {"ood_test": {"a": {"acc": 0.9, "auroc": 0.7, "ece": 0.1}, "b": {"acc": 0.6, "ece": 0.3}}}
    assert [lookup(scores, f"ood_test/worst/{name}") for name in ("acc", "ece")] == [0.6, 0.3]
    assert [find(scores, f"ood_test/{env}auroc") for env in ("", "worst/", "a/")] == [None, None, 0.7]


def test_an_environment_named_worst_keeps_its_meaning(tmp_path):
    scores = {"id_valid": {"worst": {"acc": 0.9}, "b": {"acc": 0.6}}, "ood_test": {"c": {"acc": 0.1}}}
    assert (find(scores, "id_valid/worst/acc"), find(scores, "ood_test/worst/acc")) == (0.9, None)
    inputs, labels, environments = blobs()
    text = arrays_sweep(tmp_path, inputs, labels, np.where(environments == "a", "worst", environments))
    with pytest.raises(InputError, match="unknown ood_test environment 'worst'"):
        plan(tmp_path, text, "best=ood_test/worst/acc")


@pytest.mark.parametrize("metric", ["id_valid/worst/acc", "id_valid/auroc", "id_valid/worst/f1"])
@pytest.mark.parametrize("groups", [True, False])
def test_rules_choose_the_step_that_the_whole_curve_shows(tmp_path, metric, groups):
    text = annotated_sweep(tmp_path, **spurious()) if groups else TINY
    common = ("max_steps=30", "eval_every=3", "eval_sample=99999")
    results, [best] = train(tmp_path, text, *common, f"best={metric}")
    curve = {point.step: lookup(point.scores, metric) for point in results.history(best["key"])}
    assert best["step"] == max(curve, key=curve.get)
    # A value that the curve takes exactly is not yet above itself.
    level = float(f"{sorted(set(curve.values()))[-3]:.13g}")
    _, [stopped] = train(tmp_path, text, *common, f"stop={{metric: {metric}, above: {level}}}")
    assert stopped["step"] == min(step for step, value in curve.items() if value > level + 1e-12)


def test_the_mean_over_environments_does_not_rule_out_the_worst_group(tmp_path):
    inputs, labels, _ = blobs(600)
    inputs[:, 0] += 20 * (labels - 0.5)
    environments = np.repeat(["a", "b", "c"], [200, 390, 10])
    labels[-10:] = 1 - labels[-10:]
    text = annotated_sweep(tmp_path, inputs, labels, environments, attributes=np.arange(600) % 2)
    text = text.replace("annotated.npz", "annotated.npz, train_envs: [a]")
    _, [record] = train(tmp_path, text, "stop={metric: ood_test/worst/acc, above: 0.9}")
    assert (record["outcome"], lookup(record["scores"], "ood_test/acc")) == ("threshold", 0.5)


def test_the_curves_sample_keeps_rare_groups_and_does_not_skew_the_rest(tmp_path):
    results, [record] = train(tmp_path, annotated_sweep(tmp_path, **spurious()), "eval_sample=20", "lr=1e-12")
    sampled, whole = results.history(record["key"])[0].scores, record["scores"]
    assert sampled["id_train"]["all"]["n"] == 20
    for name, values in whole["id_train/groups"].items():
        assert sampled["id_train/groups"][name]["n"] == min(values["n"], 32)
        if values["n"] <= 32:
            assert sampled["id_train/groups"][name] == pytest.approx(values)
    assert min(values["n"] for values in whole["id_train/groups"].values()) <= 32
    assert [values["n"] for values in sampled["id_train/attributes"].values()] == [32, 32]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["best=id_valid/auroc"], "`best` names id_valid/auroc, which is undefined .* 'b' has only one class"),
        (["stop={metric: id_valid/worst/auroc, above: 0.9}"], "`stop` names"),
        (["select=id_valid/auroc", "lr={grid_search: [0.1, 0.2]}"], "`select` names"),
        (["search={metric: id_valid/auroc}", "num_samples=2", "lr={uniform: [0.1, 0.2]}"], "`search` names"),
        (["best=id_valid/weighted/acc"], "needs groups"),
        (["best=id_valid/a/auroc"], None),
    ],
)
def test_a_rule_on_an_undefined_metric_is_refused_before_training(tmp_path, overrides, message):
    inputs, labels, environments = blobs()
    text = arrays_sweep(tmp_path, inputs, np.where(environments == "b", 0, labels), environments)

    def check():
        sweep_plan = sweep_plan_of(tmp_path, text, *overrides, prepare=True)
        check_metrics_are_defined(sweep_plan.work(), sweep_plan.file.header, sweep_plan.data)

    if message:
        with pytest.raises(InputError, match=message):
            check()
    else:
        check()
        assert train(tmp_path, text, *overrides)[1][0]["outcome"] == "step_limit"
