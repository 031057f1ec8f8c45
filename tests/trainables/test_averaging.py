"""SMA, EMA and SWAD, against each step's stored weights averaged in NumPy."""

import copy
import itertools
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import THREE_ENVIRONMENTS, setup_of, sweep_of
from support import TINY, StopsAfter, bits, jobs_of, plan, train, train_one, weights
from test_every_algorithm import cases_of
from torch.nn.functional import cross_entropy

from shiftsweep import analysis
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.settings import Average
from shiftsweep.trainables.training import checkpoints
from shiftsweep.trainables.training.averaging import add_check, add_step
from shiftsweep.trainables.training.state import AverageState, copy_weights
from shiftsweep.trainables.trial.attempt import attempt

SMA, EMA = "average={use: sma, start_step: 6}", "average={use: ema, start_step: 6, decay: 0.8}"
# With such noisy steps the validation loss soon rises again, so the window opens and closes.
SWAD = (
    "average={use: swad, every: 2, n_tolerance: 3, tolerance_ratio: 0.01}",
    "lr=0.05",
    "batch_size=1",
    "max_steps=60",
)
NEVER_OPENS = ("average={use: swad, every: 5}", "lr=1e-3")
NET = """
from torch import nn
from shiftsweep.trainables.models import *
class Net(Model):
    freeze: bool = False
    def build(self, shape, classes):
        linear = nn.Linear(shape[0] * shape[1] * shape[2], 8)
        body = nn.Sequential(nn.Flatten(), linear, nn.Dropout(0.5), nn.BatchNorm1d(8))
        body[3].running_mean += 0.25
        return Network(body, nn.Linear(8, classes), self.freeze)
"""


def trajectory(setup):
    """The trained run, and the state dict of the network in training after each step."""
    steps = {}
    run = train_one(
        setup,
        torch.device("cpu"),
        heartbeat=lambda state: steps.setdefault(state.trainer.step, copy_weights(state.trainer.network)),
    )
    return run, steps


def mean_of(steps, first, last, decay=None):
    shares = np.ones(last - first + 1)
    if decay:
        shares = decay ** np.arange(last - first, -1, -1.0)
        shares[1:] *= 1 - decay
    stacked = {name: np.stack([steps[step][name] for step in range(first, last + 1)]) for name in steps[first]}
    return {name: torch.tensor(np.average(each, 0, shares)).float() for name, each in stacked.items()}


def valid_loss(setup, state_dict):
    network = copy.deepcopy(setup.network).eval()
    network.load_state_dict(state_dict)
    environments = setup.splits["id_valid"].values()
    return np.mean([cross_entropy(network(Feed()(each))[0], torch.tensor(each.labels)).item() for each in environments])


def reported_loss(scores):
    return pytest.approx(np.mean([each["nll"] for each in scores["id_valid"].values()]), rel=1e-4)


def plain_window(losses, converge, tolerance, ratio):
    """The window's first and last check, and the check that ends training, counted from 0."""
    starts = [i for i in range(len(losses) - converge + 1) if losses[i] == min(losses[i : i + converge])]
    if not starts:
        return None, None, len(losses) - 1
    threshold = (1 + ratio) * np.mean(losses[starts[0] : starts[0] + converge])
    ends = [
        i
        for i in range(starts[0] + converge, len(losses))
        if min(losses[max(0, i - tolerance + 1) : i + 1]) > threshold
    ]
    end = min(ends, default=len(losses) - 1)
    return starts[0], max(i for i in range(end + 1) if losses[i] <= threshold), end


@pytest.mark.parametrize(("average", "decay"), [(SMA, None), (EMA, 0.8)])
@pytest.mark.parametrize("rule", ["best=id_valid/nll", "stop={metric: id_valid/nll, below: 1.5, record_at: [9]}"])
def test_curves_rules_milestones_and_weights_are_the_mean_s(tmp_path, average, decay, rule):
    setup = setup_of(tmp_path, TINY, average, rule, "eval_every=2", "lr=0.05", "max_steps=40")
    run, steps = trajectory(setup)
    expected = {step: steps[step] if step < 6 else mean_of(steps, 6, step, decay) for step in steps if step % 2 == 0}
    losses = {step: valid_loss(setup, each) for step, each in expected.items()}
    for point in [*run.history, *run.milestones.values(), run.reported]:
        assert losses[point.step] == reported_loss(point.scores)
    averaged = [step for step in losses if step > 6]
    if "best" in rule:
        assert run.reported.step == min(averaged, key=losses.get)
    else:
        assert run.reported.step == next(step for step in averaged if losses[step] < 1.5)
        assert run.milestones["9.0"].step == 8
    assert run.averaged_steps == (6, run.reported.step)
    torch.testing.assert_close(run.weights, expected[run.reported.step])


def test_best_keeps_an_earlier_mean_s_weights(tmp_path):
    run, steps = trajectory(setup_of(tmp_path, TINY, SMA, "best=id_valid/ece", "eval_every=2"))
    assert 6 < run.averaged_steps[1] == run.reported.step < 20
    torch.testing.assert_close(run.weights, mean_of(steps, 6, run.reported.step))


def test_swad_averages_the_window_of_the_plain_run_s_validation_loss(tmp_path):
    setup = setup_of(tmp_path, TINY, *SWAD, "eval_every=4")
    run, _ = trajectory(setup)
    _, steps = trajectory(setup_of(tmp_path, TINY, *SWAD[1:]))
    losses = [valid_loss(setup, steps[step]) for step in range(2, 61, 2)]

    def model_at(step):
        first, last, _ = plain_window(losses[: step // 2], 3, 3, 0.01)
        return steps[step] if first is None else mean_of(steps, 2 * first + 1, 2 * last + 2)

    first, last, end = plain_window(losses, 3, 3, 0.01)
    assert (run.averaged_steps, run.reported.step) == ((2 * first + 1, 2 * last + 2), 2 * end + 2)
    assert (run.outcome, run.reported.step < 60) == ("threshold", True)
    torch.testing.assert_close(run.weights, model_at(run.reported.step))
    for point in run.history:
        assert valid_loss(setup, model_at(point.step)) == reported_loss(point.scores)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(1, 3)), min_size=1, max_size=25),
    st.integers(2, 4),
    st.integers(1, 6),
    st.sampled_from([0.013, 0.31]),
)
def test_swad_s_window_on_invented_losses(checks, converge, tolerance, ratio):
    losses, lengths = zip(*checks, strict=True)
    bounds = [0, *itertools.accumulate(lengths)]
    options = Average(use="swad", n_converge=converge, n_tolerance=tolerance, tolerance_ratio=ratio)
    state, one_hot = AverageState(), torch.eye(bounds[-1] + 1)
    for step in range(1, bounds[-1] + 1):
        add_step(state, options, [one_hot[step]], step)
        if step in bounds:
            add_check(state, options, losses[bounds.index(step) - 1], step)
        assert len(state.segments) <= converge
        if state.closed:
            break
    first, last, end = plain_window(losses, converge, tolerance, ratio)
    assert (step, state.mean is None) == (bounds[end + 1], first is None)
    if state.mean:
        assert (state.mean.first_step, state.mean.last_step) == (bounds[first] + 1, bounds[last + 1])
        torch.testing.assert_close(state.mean.weights[0], one_hot[bounds[first] + 1 : bounds[last + 1] + 1].mean(0))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_averaging_leaves_every_algorithm_s_training_as_it_is(tmp_path, name):
    shared = (tmp_path, cases_of(name)[0], *THREE_ENVIRONMENTS, "max_steps=4", "eval_every=2", "eval_sample=8")
    _, plain = trajectory(setup_of(*shared))
    for average in ("{use: sma, start_step: 1, bn_batches: 1}", "{use: swad, every: 1, bn_batches: 1}"):
        run, steps = trajectory(setup_of(*shared, f"average={average}"))
        assert run.reported.scores
        torch.testing.assert_close(steps, plain, rtol=0, atol=0)


def test_live_batch_norm_is_measured_on_the_training_data_under_the_averaged_weights(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    shared = (tmp_path, TINY, "model=net.py:Net", "batch_size=full")
    setup = setup_of(*shared, SMA)
    run, steps = trajectory(setup)
    torch.testing.assert_close(steps, trajectory(setup_of(*shared))[1], rtol=0, atol=0)
    mean, inputs = mean_of(steps, 6, 20), torch.cat([Feed()(each) for each in setup.splits["id_train"].values()])
    hidden = inputs.flatten(1) @ mean["body.1.weight"].T + mean["body.1.bias"]
    torch.testing.assert_close(run.weights["body.3.running_mean"], hidden.mean(0))
    torch.testing.assert_close(run.weights["body.3.running_var"], hidden.var(0))
    assert valid_loss(setup, run.weights) == reported_loss(run.reported.scores)

    frozen, _ = trajectory(setup_of(*shared, SMA, "model.freeze=true"))
    assert frozen.weights["body.3.running_mean"].tolist() == [0.25] * 8


@pytest.mark.parametrize(
    "overrides",
    [
        (SMA, "best=id_valid/ece", "max_steps=12"),
        (EMA, "stop={metric: id_valid/acc, above: 0.99, record_at: [0.1]}", "max_steps=12"),
        SWAD,
    ],
)
def test_it_resumes_to_the_same_bits_from_any_point(tmp_path_factory, overrides):
    overrides += ("model=net.py:Net", "average.bn_batches=2", "eval_every=4", "checkpoint_seconds=0")
    whole, pieces = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("pieces")
    for folder in (whole, pieces):
        (folder / "net.py").write_text(NET)
    reference, [record] = train(whole, TINY, *overrides)
    sweep_plan, [job] = jobs_of(pieces, TINY, *overrides)
    end = reference.history(record["key"])[-1].step
    for _ in range(2 * end):
        assert attempt(job, StopsAfter(sweep_plan.results.root, reports=2)) is None
    resumed = sweep_plan.results.record(job.spec.key)
    assert (resumed.resumed_from, list(resumed.averaged_steps)) == (end, record["averaged_steps"])
    assert bits(sweep_plan.results, job.spec.key) == bits(reference, record["key"])


def test_a_check_that_a_checkpoint_has_counted_is_not_counted_again(tmp_path):
    def keep_latest(state):
        with (tmp_path / f"{state.trainer.step}.pt").open("wb") as file:
            checkpoints.save(state, "key", 0, file)

    overrides, cpu = (*SWAD, "eval_every=2"), torch.device("cpu")
    whole = train_one(setup_of(tmp_path, TINY, *overrides), cpu, heartbeat=keep_latest)
    for step in (2, whole.averaged_steps[1], whole.reported.step - 2, whole.reported.step):
        resume = partial(checkpoints.restore, key="key", path=str(tmp_path / f"{step}.pt"), device=cpu)
        run = train_one(setup_of(tmp_path, TINY, *overrides), cpu, resume=resume)
        assert (run.reported.step, run.reported.scores) == (whole.reported.step, whole.reported.scores)


@pytest.mark.parametrize("use", ["sma", "ema", "swad"])
def test_a_step_never_reads_from_the_device(use):
    state = AverageState()
    for step in range(99, 103):
        add_step(state, Average(use=use), [torch.nn.Parameter(torch.zeros(3, device="meta"))], step)
    assert (state.mean or state.segments[0]).count > 1


def test_rescoring_scores_the_mean_and_test_data_does_not_move_the_window(tmp_path, tmp_path_factory):
    shared = (TINY, *SWAD, "train_envs=[0, 15]")
    _, [first] = train(tmp_path, *shared, "test_envs=[30]")
    results, [scored] = train(tmp_path, *shared, "test_envs=[75]")
    fresh, [trained] = train(tmp_path_factory.mktemp("fresh"), *shared, "test_envs=[75]")
    assert (scored["trained_as"], scored["averaged_steps"]) == (first["key"], trained["averaged_steps"])
    for part in ("record", "logits", "weights"):
        assert bits(results, scored["key"])[part] == bits(fresh, trained["key"])[part]


def test_a_run_whose_window_never_opens_counts_with_its_last_weights(tmp_path):
    results, [record] = train(tmp_path, TINY, *NEVER_OPENS)
    table = analysis.table(results=results.root)
    assert set(table["n"]) == {1}
    assert "Weights are averaged" not in " ".join(table.attrs["notes"])
    assert "window never opened" in " ".join(table.attrs["notes"])
    _, [plain] = train(tmp_path, TINY, NEVER_OPENS[1])
    torch.testing.assert_close(weights(results, record["key"]), weights(results, plain["key"]), rtol=0, atol=0)


def test_the_table_says_what_is_averaged_and_what_chose_the_window(tmp_path):
    results, [record] = train(tmp_path, TINY, *SWAD)
    said = analysis.table(results=results.root).attrs
    caption, notes = said["caption"], " ".join(said["notes"])
    assert "RotatedDigits: SWAD, over a window chosen by id_valid/nll (every 2 steps)" in notes
    assert "first step {}, last step {}".format(*record["averaged_steps"]) in notes
    assert "ID-Valid is optimistic" in notes
    assert ("a mean over steps" in caption, "Runs are scored at their last step" in caption) == (True, False)

    train(tmp_path, sweep_of("ERM", "{average: ema}"))
    table = analysis.table(results=results.root)
    assert "moving average (decay 0.99) from step 1" in " ".join(table.attrs["notes"])
    assert "optimistic" not in " ".join(table.attrs["notes"])
    assert "step 1 still make up 83% of the average at step 20" in " ".join(table.attrs["notes"])


def test_only_options_that_apply_are_in_the_key(tmp_path):
    def stored(*overrides):
        return plan(tmp_path, TINY, "max_steps=200", *overrides)[0].spec.settings.options().get("average")

    assert stored() is stored("average=null") is None
    assert stored("average=sma") == {"use": "sma", "start_step": 100, "bn_batches": 50}
    assert stored("average=ema", "average.start_step=1") == stored("average=ema")
    assert stored("average=swad") == stored("average={use: swad, every: 10}")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["average=swaad"], "did you mean 'swad'"),
        (["average=sma"], "nothing would be averaged"),
        (["average={use: ema, start_step: 20}"], "nothing would be averaged"),
        (["average={use: sma, decay: 0.9}"], "sma has no `decay`"),
        (["average={decay: 0.9}"], "`use` is required"),
        (["average=swad"], "needs 3 evaluations"),
        (["average=swad", "valid_fraction=0"], "valid_fraction is 0"),
        (["average=swad", "best=id_valid/acc"], "set `best` to null"),
        (["average=swad", "stop={above: 0.5}"], "set `stop` to null"),
    ],
)
def test_what_has_no_meaning_is_refused(tmp_path, overrides, expected):
    with pytest.raises(InputError, match=expected):
        plan(tmp_path, TINY, *overrides)
