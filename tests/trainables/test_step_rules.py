"""Which step of a run is reported: `stop`, `record_at` and `best`."""

import json
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, bits, train
from table_support import table

from shiftsweep.datasets.base import Examples
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.metrics import lookup
from shiftsweep.trainables.models import Network
from shiftsweep.trainables.settings import Stop
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.training.evaluation import Evaluator
from shiftsweep.trainables.training.rules import BestStep, Threshold
from shiftsweep.trainables.training.state import BestSoFar, RuleState, Snapshot

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "rule", ["ood_test/acc, above: 0.4", "id_valid/acc, above: 0.55", "id_valid/30/nll, below: 1.2"]
)
def test_a_run_stops_at_the_first_check_that_a_full_evaluation_passes(tmp_path, rule):
    full = ("max_steps=80", "eval_every=2", "eval_sample=9999")
    results, (watched, stopped) = train(tmp_path, TINY, *full, f"stop={{grid_search: [null, {{metric: {rule}}}]}}")
    metric, word, level = rule.replace(",", "").replace(":", "").split()
    sign = 1 if word == "above" else -1
    first = next(p for p in results.history(watched["key"]) if sign * (lookup(p.scores, metric) - float(level)) > 1e-12)
    assert (stopped["outcome"], stopped["step"]) == ("threshold", first.step)
    assert lookup(stopped["scores"], metric) == pytest.approx(lookup(first.scores, metric))


class Tally(torch.nn.Module):
    """Takes its inputs for logits, and counts them."""

    seen = 0

    def forward(self, inputs):
        self.seen += len(inputs)
        return inputs


def threshold_over(logits, above):
    splits = {
        "ood_test": {
            str(n): Examples(env, np.zeros(len(env), int), np.arange(len(env))) for n, env in enumerate(logits)
        }
    }
    network = Network(Tally(), torch.nn.Identity())
    with running(network, CPU, "float32", chunk=4, threads=1) as engine:
        return Threshold(Stop(metric="ood_test/acc", above=above), splits, Evaluator(engine)), network.body


@given(st.integers(0, 2**31), st.lists(st.sampled_from([5, 10, 20, 50]), min_size=1, max_size=3), st.integers(1, 19))
def test_the_cheap_check_always_agrees_with_full_evaluation(seed, sizes, twentieths):
    random, above = np.random.default_rng(seed), twentieths / 20
    logits = [np.zeros((size, 3), np.float32) for size in sizes]
    threshold, _ = threshold_over(logits, above)
    for skill in np.linspace(-1, 3, 12):
        for env in logits:
            # Rounded, for exact ties between classes, and scaled, for margins within the rounding allowance.
            env[:] = (random.normal(size=env.shape) + np.array([skill, 0, 0])).round() * random.choice(
                [1, 1e-4], (len(env), 1)
            )
        accuracy = sum(Fraction(int((env.argmax(axis=1) == 0).sum()), len(env)) for env in logits) / len(logits)
        assert bool(threshold.passed([above])[0]) == (accuracy > Fraction(twentieths, 20))


def test_equal_to_the_threshold_is_not_above_it():
    logits = [np.where(np.arange(100)[:, None] < right, [1, 0], [0, 1]).astype(np.float32) for right in (93, 95)]
    assert threshold_over(logits, 0.94)[0].passed([0.94])[0] == []
    assert threshold_over(logits, 0.939)[0].passed([0.939])[0] == [0.939]


def test_a_failing_check_reads_little_more_than_the_errors_it_needs():
    logits = (np.random.default_rng(0).normal(size=(2000, 2)) + np.array([2, 0])).astype(np.float32)
    threshold, tally = threshold_over([logits], 0.94)
    threshold.passed([0.94])
    tally.seen = 0
    assert threshold.passed([0.94])[0] == []
    assert tally.seen <= 0.06 * 2000 + 4


def test_a_threshold_passed_during_warm_up_shows_the_weight_then_in_force(tmp_path):
    text = TINY + "  IRMv1: {penalty_weight: 1e4, warmup_steps: 500, warmup_weight: 0.5}"
    results, (_, record) = train(tmp_path, text, "max_steps=600", "stop={metric: ood_test/acc, above: 0.2, every: 5}")
    assert record["penalty_weight"] == 0.5
    assert "0.5 for IRMv1" in " ".join(table(results, "--notes").split())


def test_the_best_step_is_reported_and_the_last_is_kept(tmp_path):
    common = ("max_steps=60", "eval_every=3", "eval_sample=9999", "lr=0.1")
    results, (last, best) = train(tmp_path, TINY, *common, "best={grid_search: [null, id_valid/acc]}")
    expected = max(results.history(last["key"]), key=lambda point: lookup(point.scores, "id_valid/acc"))
    assert best["step"] == expected.step < 60
    _, [stopped_there] = train(tmp_path, TINY, *common, f"max_steps={best['step']}")
    assert bits(results, best["key"])["logits"] == bits(results, stopped_there["key"])["logits"]
    assert best["milestones"][0]["scores"] == last["scores"]


def test_a_recorded_threshold_equals_a_run_that_stopped_there(tmp_path):
    rules = "stop={grid_search: [{above: 0.3, every: 2}, {above: 0.45, every: 2, record_at: [0.3]}]}"
    results, (early, late) = train(tmp_path, TINY, "max_steps=200", rules)
    [milestone] = late["milestones"]
    assert (milestone["step"], milestone["scores"]) == (early["step"], early["scores"])
    kept = results.predictions(late["key"], RunFile.MILESTONES)[f"{early['step']}/ood_test/75/logits"]
    np.testing.assert_array_equal(kept, results.predictions(early["key"])["ood_test/75/logits"])


@pytest.mark.parametrize("rule", ["best=id_valid/acc", "stop={metric: id_valid/acc, above: 0.8, every: 1}"])
def test_shuffled_test_labels_change_no_choice(tmp_path, rule):
    random = np.random.default_rng(0)
    labels, choices = random.integers(2, size=300), []
    inputs = random.normal(size=(300, 4)) + labels[:, None]
    text = TINY.replace("RotatedDigits: {}", "A: {use: Arrays, path: a.npz, test_envs: [2]}")
    for test_labels in (labels[200:], 1 - labels[200:]):
        np.savez(
            tmp_path / "a.npz",
            inputs=inputs,
            labels=np.r_[labels[:200], test_labels],
            environments=np.arange(300) // 100,
        )
        results, records = train(tmp_path, text, rule, "eval_every=2", "lr={grid_search: [1e-4, 1e-2, 0.3]}")
        choices.append(
            (json.loads(table(results, "--format", "json"))["cells"][0]["setting"], [r["step"] for r in records])
        )
    assert choices[0] == choices[1]


def test_a_best_step_that_cannot_be_scored_is_divergence_at_that_step():
    examples = Examples(np.ones((2, 2), np.float32), np.zeros(2, int), np.arange(2))
    network = Network(torch.nn.Identity(), torch.nn.Linear(2, 2))
    broken = {name: torch.full_like(tensor, torch.nan) for name, tensor in network.state_dict().items()}
    state, last = RuleState(best=BestSoFar(3, 0.5, 0, broken)), Snapshot(9, 1, {}, {})
    with running(network, CPU, "float32", None, 1) as engine:
        chosen = BestStep({"id_valid": {"a": examples}}, Evaluator(engine), state, "id_valid/acc").choose(last)
    assert (chosen, state.milestones) == (Snapshot(3, 0.5, {}, {}), {"last": last})
