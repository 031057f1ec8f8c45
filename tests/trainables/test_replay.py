"""Replayed steps against plain ones. On a CPU, a recording of torch's operations takes the place of a CUDA graph."""

import pytest
import torch
from reference import THREE_ENVIRONMENTS, setup_of, sweep_of
from shared_steps import first_job
from support import TINY, StopsAfter, bits, jobs_of, own_algorithm, train
from test_every_algorithm import source_only_cases_of
from test_stacks import RATES, SMALL

from shiftsweep.trainables.algorithms import ALGORITHMS, VREx
from shiftsweep.trainables.backend import graphs
from shiftsweep.trainables.backend.devices import GpuOptions
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.training import replay
from shiftsweep.trainables.training.replay import ReplayDiffers, ReplayingTrainer, trainer_for
from shiftsweep.trainables.training.trainer import RunTrainer
from shiftsweep.trainables.trial import attempt

CPU, STEPS = torch.device("cpu"), 16
REPLAYED = [name for name, kind in ALGORITHMS.items() if vars(kind).get("can_replay")]


def trained(job, cuda_graphs):
    """All that the steps gave, the warnings, and how many steps ran no Python of the pass."""
    setup, warnings, passes = job.set_up(), [], set()
    with running(setup.network, CPU, "float32", None, 1, GpuOptions(cuda_graphs=cuda_graphs)) as engine:
        trainer, backward = trainer_for(setup, engine, warnings.append), engine.backward
        engine.backward = lambda *arguments: passes.add(trainer.number) or backward(*arguments)
        history = [
            (trainer.update(step == STEPS), trainer.checkpointed.penalty_weight or 0) for step in range(1, STEPS + 1)
        ]
        return (history, trainer.network.state_dict(), trainer.modules.state_dict()), warnings, STEPS - len(passes)


def replayed_with_the_same_bits(folder, text, *settings, cuda_graphs="auto", reset=lambda job: None, rounding=0):
    [job] = jobs_of(folder, text, *THREE_ENVIRONMENTS, *settings)[1]
    reset(job)
    ours, warnings, replays = trained(job, cuda_graphs)
    reset(job)
    torch.testing.assert_close(ours, trained(job, False)[0], rtol=0, atol=rounding)
    return " ".join(warnings), replays


@pytest.mark.parametrize("name", REPLAYED)
def test_a_built_in_algorithm_gives_the_same_bits(tmp_path, name):
    for text in source_only_cases_of(name):
        # These two compute with an option, which is then a tensor of float64.
        warning, replays = replayed_with_the_same_bits(tmp_path, text, rounding=1e-4 * (name in ("IB-IRM", "Focal")))
        assert not warning and replays >= 5


@pytest.mark.parametrize("name", REPLAYED)
def test_its_captured_step_has_no_tensor_on_the_host(tmp_path, monkeypatch, name):
    """The meta device is not the host, as a GPU is not. It holds no values, so nothing can be compared there."""
    # The fused optimizers have no kernel for it.
    monkeypatch.setattr(replay, "step_without_hooks", lambda optimizer, rates: None)
    for text in source_only_cases_of(name):
        setup = setup_of(tmp_path, text, *THREE_ENVIRONMENTS)
        with running(setup.network, torch.device("meta"), "float32", None, 1) as engine:
            trainer = ReplayingTrainer(setup, engine, pytest.fail)
            trainer.checkpointed.step = 10
            trainer.start_step()
            trainer.backward(trainer.next_batch())
            assert trainer._capture(trainer.next_batch()).result.terms["loss"].is_meta


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """A trial on the CPU then follows its job's options for a GPU."""
    run = attempt._Trial.run

    def with_its_options(trial, locate):
        monkeypatch.setattr(attempt, "NO_GPU_OPTIONS", trial._job.gpu_options)
        run(trial, locate)

    return lambda: monkeypatch.setattr(attempt._Trial, "run", with_its_options)


@pytest.mark.parametrize("name", ["GroupDRO", "DFR", "Own"])
def test_scoring_averaging_and_resuming_do_not_disturb_a_graph(tmp_path_factory, monkeypatch, as_on_a_gpu, name):
    folders = [tmp_path_factory.mktemp(each) for each in ("plain", "replayed")]
    [text] = {own(each, "1") if name == "Own" else sweep_of(name) for each in folders}
    settings = (*THREE_ENVIRONMENTS, "average=ema", "model.dropout=0.2", "eval_every=7", "checkpoint_seconds=0")
    plain, [record] = train(folders[0], text, *settings)
    (sweep_plan, [job]), replayed, original = jobs_of(folders[1], text, *settings), [], graphs._Recording.replay
    monkeypatch.setattr(graphs._Recording, "replay", lambda recording: replayed.append(original(recording)))
    as_on_a_gpu()
    for writer in (StopsAfter(sweep_plan.results.root, reports=8), Writer(sweep_plan.results.root)):
        assert attempt.attempt(job, writer) is None
    ours = sweep_plan.results.record(record["key"])
    assert (len(replayed), ours.warnings, bool(ours.resumed_from)) == (20, [], True)
    assert bits(sweep_plan.results, record["key"]) == bits(plain, record["key"])


def test_a_stack_is_compared_with_no_graph(tmp_path, monkeypatch, as_on_a_gpu):
    job = first_job(tmp_path, TINY, *SMALL, RATES)
    monkeypatch.setattr(ReplayingTrainer, "_capture", lambda *arguments: pytest.fail("it captures a graph"))
    as_on_a_gpu()
    assert job.stack and attempt.attempt(job, Writer(tmp_path / "results")) is None


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_one_graph_gives_the_same_bits_through_a_schedule_and_the_end_of_a_warm_up(tmp_path, optimizer):
    text = sweep_of("IRMv1", "{warmup_steps: 7, penalty_weight: 50, rescale: true, reset_optimizer: true}")
    settings = ("model={use: mnist_cnn, width: 8, dropout: 0.5}", "augment=true", "l2=0.01", "clip_grad_norm=0.1")
    settings += (f"optimizer={optimizer}", "weight_decay=0.1", "backbone_lr_factor=0.5", "lr_schedule=cosine")
    assert replayed_with_the_same_bits(tmp_path, text, *settings, "envs_per_step=2") == ("", 11)


def own(folder, factor, first="pass", members="", before=""):
    body = f"""
can_replay = True
{members}
def loss(self, step):
    {first}
    return Loss(step.risks.mean() + ({factor}) * step.risks.max())
"""
    return own_algorithm(folder, body, before=before).replace("  ERM: {}\n", "")


NORM = "def build_modules(self, shapes): return {'norm': torch.nn.BatchNorm1d(shapes.features)}"


@pytest.mark.parametrize(
    ("parts", "replays"),
    [
        ({"factor": "1"}, 11),
        ({"factor": "3 if step.number > 9 else 1"}, 6),
        ({"factor": "3 if 9 == step.trainer.number else 1"}, 5),
        ({"factor": "3 if step.trainer.forward(step.batch).number > step.trainer.max_steps / 2 else 1"}, 6),
        ({"factor": "torch.rand(())"}, 11),
        ({"factor": "step.recall('sum').max()", "first": "step.remember('sum', step.recall('sum') + step.risks)"}, 10),
        ({"factor": "step.state.setdefault('n', torch.zeros(())).add_(1).clone()"}, 10),
        ({"factor": "step.modules['norm'](step.features).abs().mean()", "members": NORM}, 11),
        ({"factor": "1", "first": "[step.trainer.log(risk=each) for each in step.risks]"}, 11),
    ],
)
def test_a_user_s_algorithm_is_replayed_as_ours_are(tmp_path, parts, replays):
    assert replayed_with_the_same_bits(tmp_path, own(tmp_path, **parts)) == ("", replays)


@pytest.mark.parametrize("weight", ["step.number / 7", "1 - 0.9**step.number", "2 * (step.number % 3 == 0)"])
def test_a_weight_may_follow_the_step_s_number(tmp_path, weight):
    body = f"can_replay = True\ndef loss(self, step): return Loss(step.risks.mean(), step.risks.max(), {weight})"
    text = own_algorithm(tmp_path, body).replace("  ERM: {}\n", "")
    assert replayed_with_the_same_bits(tmp_path, text, rounding=1e-12) == ("", 11)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"factor": "np.log(step.number)"}, "at step 1"),
        ({"factor": "float(step.number % 10 == 0)"}, "a tensor's value"),
        ({"factor": "float(step.number in {10, 12})"}, "step.number"),
        ({"factor": "len(str(step.number))"}, "step.number"),
        ({"factor": "float(np.sign(np.float64(9) - step.number))"}, "step.number"),
        ({"factor": "float(step.number) if step.number > 9 else 1"}, "at step 10"),
        ({"factor": "float(any(step.number == each for each in range(0, 99, 2)))"}, "has changed 8 times"),
        ({"factor": "step.state['n'] // 10", "first": "step.state['n'] = step.state.get('n', 0) + 1"}, "state['n']"),
        ({"factor": "3 if step.state.setdefault('n', torch.zeros(())).add_(1) > 9 else 1"}, "a tensor's value"),
        ({"factor": "3 if step.risks.tolist()[0] < 2 else 1"}, "a tensor's value"),
        ({"factor": "step.logits[step.labels == 0].sum()"}, "a tensor's value"),
        ({"factor": "torch.tensor([1.0, 2.0]).sum()"}, "makes a tensor"),
        ({"factor": "float(step.random.random() < 0.1)"}, "step.trainer.random"),
        ({"factor": "float(np.random.rand() < 0.1)"}, "NumPy's or Python's generator"),
        ({"factor": "step.trainer.learning_rates()[0]"}, "step.trainer.learning_rates"),
        ({"factor": "step.batch.originals[0].mean()"}, "batch.originals"),
        ({"factor": "1", "first": "step.trainer.parameters[0].detach().mul_(0.9)"}, "a weight in place"),
        ({"factor": "float(isinstance(step.number, int))"}, "its loss in a graph is not that of the plain step"),
    ],
)
def test_a_false_promise_costs_only_time(tmp_path, parts, cause):
    assert cause in replayed_with_the_same_bits(tmp_path, own(tmp_path, **parts))[0]


@pytest.mark.parametrize("factor", ["float(step.environments[0].number == 1)", "step.recall('sum').max()"])
def test_nor_can_a_graph_read_which_environments_were_drawn(tmp_path, factor):
    first = "step.remember('sum', step.risks)" if "sum" in factor else "pass"
    text = own(tmp_path, factor, first, "handles_drawn_environments = True")
    assert "environments were drawn" in replayed_with_the_same_bits(tmp_path, text, "envs_per_step=2")[0]


@pytest.mark.parametrize(
    ("members", "before", "calls"),
    [("", "CALLS = []", "CALLS"), ("calls: ClassVar = []", "from typing import ClassVar", "self.calls")],
)
def test_a_loss_that_counts_its_calls_is_called_once_a_step(tmp_path, members, before, calls):
    text = own(
        tmp_path, f"len({calls}) // 10", f"{calls}.append(1)", f"{members}\ndef reset(self): {calls}.clear()", before
    )
    warning, replays = replayed_with_the_same_bits(tmp_path, text, reset=lambda job: job.spec.algorithm.reset())
    assert "global variable" in warning and not replays


def test_an_edit_to_a_built_in_algorithm_is_checked_too(tmp_path, monkeypatch):
    monkeypatch.setattr(VREx, "penalty", lambda self, step: step.risks.var() * (1 + int(step.number) // 10))
    assert "step.number" in replayed_with_the_same_bits(tmp_path, sweep_of("V-REx"))[0]


def test_a_graph_that_does_nothing_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(graphs._Recording, "replay", lambda recording: None)
    assert "at step 1, ERM cannot be replayed" in replayed_with_the_same_bits(tmp_path, TINY)[0]


@pytest.mark.parametrize("fault", ["no update", "the first rate"])
def test_a_graph_with_a_wrong_update_is_noticed(tmp_path, monkeypatch, fault):
    update = replay.step_without_hooks
    monkeypatch.setattr(replay, "step_without_hooks", lambda optimizer, _: fault == "no update" or update(optimizer))
    assert "its update in a graph" in replayed_with_the_same_bits(tmp_path, TINY, "lr_schedule=linear")[0]


def test_a_card_without_room_for_both_passes_keeps_the_plain_one(tmp_path, monkeypatch):
    def full_at_the_end(trainer, make_pass):
        if trainer.number == STEPS:
            raise torch.OutOfMemoryError
        return RunTrainer.try_pass(trainer, make_pass)

    monkeypatch.setattr(ReplayingTrainer, "try_pass", full_at_the_end)
    assert "no room" in replayed_with_the_same_bits(tmp_path, TINY)[0]


LATE = """
def lr_at(self, step, lr):
    NOW["late"] = step > 6
    return lr
"""


def test_a_change_between_comparisons_is_noticed_before_a_new_graph_hides_it(tmp_path):
    text = own(tmp_path, "NOW['late'] + (step.number > 9)", members=LATE, before="NOW = {}")
    with pytest.raises(ReplayDiffers, match="at step 9"):
        replayed_with_the_same_bits(tmp_path, text)


def test_a_run_whose_graph_fails_late_trains_again_without_one(tmp_path_factory, as_on_a_gpu):
    # A closure, which no fingerprint sees.
    before = "NOW = (lambda kept: lambda: kept)({})"
    folders = [tmp_path_factory.mktemp(name) for name in ("plain", "replayed")]
    [text] = {own(each, "NOW()['late']", members=LATE.replace("NOW", "NOW()"), before=before) for each in folders}
    plain, [record] = train(folders[0], text)
    sweep_plan, [job] = jobs_of(folders[1], text, "checkpoint_seconds=0")
    as_on_a_gpu()
    assert attempt.attempt(job, Writer(sweep_plan.results.root)) is None
    assert bits(sweep_plan.results, record["key"]) == bits(plain, record["key"])
    [warning] = sweep_plan.results.record(record["key"]).warnings
    assert warning.startswith("at step 10, Own cannot be replayed")


@pytest.mark.parametrize(
    ("change", "cause"),
    [("pass", ""), ("self.calls += 1", "an attribute"), ("self.seen = self.seen + 1", "an attribute")],
)
def test_a_user_s_network_is_replayed_on_request_unless_it_keeps_state_in_python(tmp_path, change, cause):
    (tmp_path / "net.py").write_text(f"""
import torch
from torch import nn
from shiftsweep.trainables.models import Model, Network

class Fading(nn.Flatten):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, inputs):
        {change}
        return super().forward(inputs) / (1 + self.calls // 10 + self.seen // 10)

class Net(Model):
    def build(self, shape, classes):
        width = shape[0] * shape[1] * shape[2]
        return Network(nn.Sequential(Fading(), nn.BatchNorm1d(width)), nn.Linear(width, classes))
""")
    warning, replays = replayed_with_the_same_bits(tmp_path, TINY, "model=net.py:Net", cuda_graphs=True)
    assert cause in warning and replays == (0 if cause else 11)


@pytest.mark.parametrize("function", [lambda x: x * torch.rand(()), lambda x: x + torch.ones(3).to(x.device)])
def test_a_graph_holds_no_work_of_the_host(function):
    on_device = torch.ones(3, device="meta")
    with graphs.only_what_a_graph_holds(on_device.device):
        on_device * 2 + torch.rand_like(on_device)
        with pytest.raises(graphs.NotReplayable, match="on the host"):
            function(on_device)


def replays(folder, text, *settings):
    [job] = jobs_of(folder, text, *settings)[1]
    setup = job.set_up()
    with running(setup.network, CPU, setup.precision, None, 1, job.gpu_options) as engine:
        return isinstance(trainer_for(setup, engine), ReplayingTrainer)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], True),
        (["cuda_graphs=false"], False),
        (["sam=0.05"], False),
        (["head_only_steps=2"], False),
        (["algorithms.ERM={use: BIRM}"], False),
        (["model={use: timm, name: test_resnet, pretrained: false}"], False),
        (["model={use: timm, name: test_resnet, pretrained: false}", "cuda_graphs=true"], True),
        (["model={use: timm, name: test_resnet, pretrained: false}", "precision=bfloat16"], True),
    ],
)
def test_which_runs_are_replayed(tmp_path, settings, expected):
    assert replays(tmp_path, TINY, *settings) == expected


def test_a_subclass_is_not_replayed(tmp_path):
    assert not replays(tmp_path, own_algorithm(tmp_path, "pass", base="ERM"), "algorithms.ERM=null")
