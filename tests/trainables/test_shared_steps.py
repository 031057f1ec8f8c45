"""Runs that start from another run's state, against the same runs trained alone."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import THREE_ENVIRONMENTS, sweep_of
from shared_steps import assert_as_alone, reused_steps, train_sharing
from support import TINY, own_algorithm, plan
from test_every_algorithm import cases_of

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.trainables.algorithms import ALGORITHMS, IRMv1
from shiftsweep.trainables.code_tracking.edited_code import EditedCode
from shiftsweep.trainables.training.trainer import RunTrainer
from shiftsweep.trainables.training.trajectory import trajectory_of

SMALL = (*THREE_ENVIRONMENTS, "eval_every=3", "eval_sample=8")
OTHER_VALUES = {
    "penalty_weight": 7,
    "warmup_steps": 5,
    "reset_optimizer": "NOT",
    "rescale": "NOT",
    "quantile": 0.75,
    "log_tail": -50,
    "quantile_lr": 0.03,
    "cosine_steps": 2,
    "preference": [1, 2, 3],
    "tolerance": 10,
    "sgd_lr": 0.3,
    "mistake_weight": 3,
}
WEIGHTS = "IRMv1: {warmup_steps: 8, penalty_weight: {grid_search: [1, 10, 100]}}"
BRANCHING = TINY.replace("ERM: {}", WEIGHTS)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_more_steps_continue_every_algorithm(tmp_path, name):
    text = cases_of(name)[-1]
    train_sharing(tmp_path, text, *SMALL, "max_steps=4")
    longer = train_sharing(tmp_path, text, *SMALL, "max_steps=7")
    # JTT's first stage grows with the run, and so do the others' ramps.
    assert reused_steps(longer) == [0 if name in ("JTT", "CDAN", "PseudoLabel", "FixMatch") else 4]
    assert_as_alone(longer, text, *SMALL, "max_steps=7")


@pytest.mark.parametrize("name", [name for name, kind in ALGORITHMS.items() if kind().late_options(8)])
def test_no_option_that_is_declared_late_acts_earlier(tmp_path, name):
    first = {"warmup_steps": 4} if "warmup_steps" in ALGORITHMS[name].model_fields else {}
    first |= {"random_start": True} if name == "MIRO" else {}
    algorithm = ALGORITHMS[name](**first)
    other = {option: OTHER_VALUES[option] for option in algorithm.late_options(8)}
    other = {option: not getattr(algorithm, option) if value == "NOT" else value for option, value in other.items()}
    text = sweep_of(name, first) + f"  Other: { {'use': name} | first | other }\n"
    both = train_sharing(tmp_path, text, *SMALL, "max_steps=8")
    assert reused_steps(both) == [0, 4]
    assert_as_alone(both, text, *SMALL, "max_steps=8")


@pytest.mark.parametrize(
    ("setting", "reused"),
    [
        ("best=id_valid/ece", 7),
        ("best=id_valid/acc", 7),
        ("stop={above: 0.99, record_at: [0.05, 0.2, 0.25, 0.3, 0.35, 0.4]}", 7),
        ("stop={above: 0.05}", 3),
        ("average={use: sma, start_step: 2}", 7),
        ("average=ema", 7),
        ("average={use: swad, n_converge: 2}", 7),
        ("eval_whole=true", 7),
        ("eval_every=7", 7),
        ("lr_schedule={use: step, steps: [5, 9], warmup_steps: 2}", 7),
        ("lr_schedule=cosine", 0),
        ("lr_schedule=linear", 0),
        ("head_only_steps=9", 7),
        ("model={use: mnist_cnn, width: 8, dropout: 0.5}", 7),
    ],
)
def test_the_last_check_and_point_of_a_shorter_run_leave_no_trace(tmp_path, setting, reused):
    train_sharing(tmp_path, TINY, *SMALL, setting, "max_steps=7")
    longer = train_sharing(tmp_path, TINY, *SMALL, setting, "max_steps=11")
    assert reused_steps(longer) == [reused]
    assert_as_alone(longer, TINY, *SMALL, setting, "max_steps=11")


def test_a_longer_run_cannot_report_the_step_that_only_the_shorter_one_checked(tmp_path):
    body = "def loss(self, step): return Loss(step.risks.mean() * (1 if step.number <= 7 else -2))"
    text = own_algorithm(tmp_path, body).replace("  ERM: {}\n", "")
    overrides = (*SMALL, "optimizer=sgd", "momentum=0", "lr=0.1", "batch_size=full", "best=id_train/nll")
    plans = [train_sharing(tmp_path, text, *overrides, f"max_steps={steps}") for steps in (7, 11)]
    assert [each.results.record(each.runs()[0].key).step for each in plans] == [7, 6]
    assert reused_steps(plans[1]) == [7]


@settings(max_examples=12)
@given(
    lengths=st.lists(st.integers(4, 14), min_size=2, max_size=3, unique=True),
    warmups=st.lists(st.integers(0, 12), min_size=1, max_size=2, unique=True),
    every=st.integers(1, 5),
    watched=st.sampled_from(
        [
            "best=id_valid/ece",
            "stop={above: 0.2, record_at: [0.15]}",
            "average={use: swad, every: 2, n_converge: 2, n_tolerance: 1, tolerance_ratio: 1e-4}",
            "average={use: sma, start_step: 3}",
        ]
    ),
)
def test_any_series_of_launches_ends_as_the_last_would_alone(tmp_path_factory, lengths, warmups, every, watched):
    options = {"warmup_steps": {"grid_search": warmups}, "penalty_weight": {"grid_search": [1, 1000]}}
    folder, text = tmp_path_factory.mktemp("series"), sweep_of("V-REx", options)
    for length in lengths:
        overrides = (*SMALL, watched, f"eval_every={every}", f"max_steps={length}")
        sweep_plan = train_sharing(folder, text, *overrides)
    assert all(reused_steps(sweep_plan)) or lengths[-1] == min(lengths)
    assert_as_alone(sweep_plan, text, *overrides)


@pytest.mark.parametrize("name", ["Fishr", "EQRM"])
def test_a_default_warm_up_that_grows_with_the_run_is_not_continued(tmp_path, name):
    train_sharing(tmp_path, sweep_of(name), *SMALL, "max_steps=4")
    longer = train_sharing(tmp_path, sweep_of(name), *SMALL, "max_steps=12")
    assert reused_steps(longer) == [0]


@pytest.mark.parametrize(
    ("algorithm", "setting", "reused"),
    [
        ("ERM: {}", "max_steps={grid_search: [10, 4, 13, 7]}", [0, 4, 10, 7]),
        ("IRMv1: {penalty_weight: 9, warmup_steps: {grid_search: [5, 2, 9, 30]}}", "max_steps=12", [0, 2, 5, 9]),
        (WEIGHTS, "max_steps=5", [0, 5, 5]),
        (WEIGHTS, "lr_schedule=cosine", [0, 8, 8]),
        (WEIGHTS, "stop={above: 0.05}", [0, 3, 3]),
        (WEIGHTS, "best=id_valid/acc", [0, 8, 8]),
        # The default `rescale` follows the weight, and acts in a warm-up at a weight above 1.
        ("IRMv1: {warmup_steps: 8, warmup_weight: 2, rescale: {grid_search: [true, false]}}", "max_steps=9", [0, 0]),
    ],
)
@pytest.mark.parametrize("keep", ["true", "false"])
def test_the_runs_of_a_launch_branch(tmp_path, algorithm, setting, reused, keep):
    text, overrides = TINY.replace("ERM: {}", algorithm), (*SMALL, setting, f"keep_state={keep}")
    sweep_plan = train_sharing(tmp_path, text, *overrides)
    assert reused_steps(sweep_plan) == reused
    assert bool(list(sweep_plan.results.root.rglob("state-*"))) == (keep == "true")
    if keep == "false":
        assert_as_alone(sweep_plan, text, *overrides)


@pytest.mark.parametrize(
    "change",
    ["seeds=[1]", "lr=0.02", "eval_every=2", "eval_sample=9", "test_envs=[45]", "resources.cpu=2", "model.width=8"],
)
def test_any_other_difference_makes_another_trajectory(tmp_path, change):
    train_sharing(tmp_path, TINY, *SMALL, "max_steps=3", "stop={above: 0.99, record_at: [0.9]}")
    longer = train_sharing(tmp_path, TINY, *SMALL, "max_steps=4", "stop={above: 0.99, record_at: [0.9]}", change)
    assert reused_steps(longer) == [0]
    assert not longer.results.record(longer.runs()[0].key).warnings


def test_other_code_makes_another_trajectory_that_can_be_shared_as_well(tmp_path):
    spec = plan(tmp_path, BRANCHING)[0].spec
    released, edited = trajectory_of(spec, {}), trajectory_of(spec, {"shiftsweep.trainables.algorithms.irm": "1"})
    assert (list(edited.last_steps.values()), edited.any_length) == ([8, 20], True)
    assert released.last_steps.keys().isdisjoint(edited.last_steps)


def test_a_new_metric_of_the_user_s_is_on_the_whole_curve(tmp_path):
    (tmp_path / "cost.py").write_text("def cost(probabilities, labels):\n    return probabilities.max()\n")
    train_sharing(tmp_path, TINY, *SMALL, "max_steps=4")
    text = TINY + "metrics: {cost: {use: cost.py:cost, better: lower}}\n"
    assert reused_steps(train_sharing(tmp_path, text, *SMALL, "max_steps=7")) == [0]


@pytest.mark.parametrize(
    ("body", "reused"),
    [
        ("def loss(self, step): return Loss(2 * step.risks.mean())", 4),
        ("def loss(self, step): return Loss(step.risks.mean() / step.trainer.max_steps)", 0),
        ("def loss(self, step): return Loss(step.risks.mean() / step.trainer.settings.max_steps)", 0),
        ("reads_max_steps = True", 0),
        ("def loss(self, step): return Loss(step.risks.mean() / getattr(step.trainer, 'max' + '_steps'))", 0),
        (
            "_length: int = 1\n"
            "def for_run(self, length): copy = self.model_copy(); copy._length = length; return copy\n"
            "def loss(self, step): return Loss(step.risks.mean() / self._length)",
            0,
        ),
    ],
)
def test_a_user_s_algorithm_is_continued_unless_it_reads_the_run_s_length(tmp_path, body, reused):
    text = own_algorithm(tmp_path, body).replace("  ERM: {}\n", "")
    train_sharing(tmp_path, text, *SMALL, "max_steps=4")
    longer = train_sharing(tmp_path, text, *SMALL, "max_steps=7")
    assert reused_steps(longer) == [reused]
    assert_as_alone(longer, text, *SMALL, "max_steps=7")


@pytest.mark.parametrize(
    ("body", "reused"),
    [
        ("def penalty(self, step): return step.risks.var() * self.penalty_weight", 0),
        ("def late_options(self, max_steps): return super().late_options(max_steps)", 4),
    ],
)
def test_a_user_s_subclass_branches_only_if_it_says_so(tmp_path, body, reused):
    options = "own.py:Own, warmup_steps: 4, penalty_weight: {grid_search: [2, 30]}"
    text = own_algorithm(tmp_path, body, "VREx").replace("  ERM: {}\n", "").replace("own.py:Own", options)
    both = train_sharing(tmp_path, text, *SMALL, "max_steps=7")
    assert reused_steps(both) == [0, reused]
    assert_as_alone(both, text, *SMALL, "max_steps=7")


@pytest.mark.parametrize(("acts_early", "reused"), [(False, 8), (True, 0)])
def test_the_late_options_of_an_edited_built_in_algorithm_are_tried(tmp_path, monkeypatch, acts_early, reused):
    monkeypatch.setattr(EditedCode, "of_run", lambda *components: {IRMv1.__module__: "edited"})
    monkeypatch.setattr(IRMv1, "penalty", lambda self, step: step.risks.var() * self.penalty_weight**acts_early)
    assert reused_steps(train_sharing(tmp_path, BRANCHING, *SMALL)) == [0, reused, reused]


def test_a_fast_path_is_compared_where_other_runs_start_from_its_state(tmp_path, monkeypatch):
    compared, update = set(), RunTrainer.update

    def watched(trainer, is_scored):
        compared.add((trainer.checkpointed.step + 1) * is_scored)
        return update(trainer, is_scored)

    monkeypatch.setattr(RunTrainer, "update", watched)
    train_sharing(tmp_path, BRANCHING)
    assert compared - {0} == {8, 10, 20}


def test_an_algorithm_from_an_installed_package_is_not_continued(tmp_path):
    spec = replace(plan(tmp_path)[0].spec, algorithm=type("Theirs", (IRMv1,), {"__module__": "theirs.methods"})())
    assert [trajectory_of(spec, code).any_length for code in ({}, {"theirs.methods": "on the path"})] == [False, True]


@pytest.mark.parametrize(("late", "message"), [("{'wieght': 3}", "names 'wieght'"), ("['weight']", "must return")])
def test_a_wrong_declaration_is_refused(tmp_path, late, message):
    text = own_algorithm(tmp_path, f"weight: float = 1\ndef late_options(self, max_steps): return {late}")
    with pytest.raises(InputError, match=message):
        train_sharing(tmp_path, text)


@pytest.mark.parametrize(("change", "reused"), [("0", 4), ("self.training", 0)])
def test_a_network_that_keeps_state_outside_its_state_dict_trains_alone(tmp_path, change, reused):
    (tmp_path / "net.py").write_text(f"""
from torch import nn
from shiftsweep.trainables.models import Model, Network

class Fading(nn.Flatten):
    def __init__(self):
        super().__init__()
        self.calls = 1

    def forward(self, inputs):
        self.calls += {change}
        return super().forward(inputs) / self.calls

class Net(Model):
    def build(self, shape, classes):
        return Network(Fading(), nn.Linear(shape[0] * shape[1] * shape[2], classes))
""")
    train_sharing(tmp_path, TINY, *SMALL, "model=net.py:Net", "max_steps=4")
    longer = train_sharing(tmp_path, TINY, *SMALL, "model=net.py:Net", "max_steps=7")
    assert reused_steps(longer) == [reused]
    assert_as_alone(longer, TINY, *SMALL, "model=net.py:Net", "max_steps=7")
