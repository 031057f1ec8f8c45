"""`precision: auto` on a processor with bfloat16 instructions. On any other, torch emulates them."""

import json

import numpy as np
import pytest
import torch
from reference import THREE_ENVIRONMENTS, setup_of
from support import TINY, StopsAfter, bits, jobs_of, plan, train
from test_every_algorithm import cases_of
from tiny_models import CLIP_SWEEP, clip_study

from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.backend import devices
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.training.evaluation import Evaluator
from shiftsweep.trainables.training.replay import trainer_for
from shiftsweep.trainables.trial.attempt import attempt

CPU = torch.device("cpu")
CNN = "model={use: mnist_cnn, width: 8}"
SHORT = ("train_envs=[0, 15]", "test_envs=[75]", "max_steps=4", "eval_every=2", "optimizer=sgd", "lr=1e-3")
FROZEN = "model={use: timm, name: test_resnet, pretrained: false, frozen: true}"
OWN_MODEL = "from shiftsweep.trainables.models import MnistCNN\n\nclass Net(MnistCNN):\n    pass\n"


@pytest.fixture(autouse=True)
def with_bfloat16(monkeypatch):
    monkeypatch.setattr(devices, "processor_has_bfloat16", lambda: True)


def gap(one, other):
    return np.linalg.norm(one - other) / np.linalg.norm(other)


def logits_of(results, record):
    return results.predictions(record["key"])["ood_test/75/logits"]


@pytest.mark.parametrize(
    ("model", "is_mixed"), [(CNN, True), (FROZEN, True), ("model=mlp", False), ("model=net.py:Net", False)]
)
def test_auto_is_the_default_and_has_keys_of_its_own_only_where_it_may_act(tmp_path, model, is_mixed):
    (tmp_path / "net.py").write_text(OWN_MODEL)
    usual, auto, plain = (
        plan(tmp_path, TINY, model, *setting)[0].key for setting in ([], ["precision=auto"], ["precision=float32"])
    )
    assert usual == auto and (auto != plain) == is_mixed


@pytest.mark.parametrize("model", [CNN])
def test_it_rounds_a_little_and_a_run_that_asks_for_float32_gets_it(tmp_path, monkeypatch, model):
    results, [mixed] = train(tmp_path, TINY, *SHORT, model)
    _, [plain] = train(tmp_path, TINY, *SHORT, model, "precision=float32")
    assert 1e-5 < gap(logits := logits_of(results, mixed), logits_of(results, plain)) < 0.05
    assert (torch.from_numpy(logits).bfloat16().float().numpy() != logits).mean() > 0.9

    monkeypatch.setattr(devices, "processor_has_bfloat16", lambda: False)
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "other cache"))
    (folder := tmp_path / "other machine").mkdir()
    elsewhere, [record] = train(folder, TINY, *SHORT, model)
    np.testing.assert_array_equal(logits_of(elsewhere, record), logits_of(results, plain))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_has_nearly_its_loss_in_float32_and_keeps_float32_weights(tmp_path, name):
    losses = []
    for precision in ("auto", "float32"):
        setup = setup_of(tmp_path, cases_of(name)[0], *THREE_ENVIRONMENTS, CNN, f"precision={precision}")
        with running(setup.network, CPU, setup.precision, setup.chunk, 1) as engine:
            losses.append(trainer_for(setup, engine, pytest.fail).update()["loss"].item())
        assert {weight.dtype for weight in engine.parameters} == {torch.float32}
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.03, abs=1e-3)


def test_neither_cores_nor_an_interruption_change_a_bit(tmp_path_factory):
    settings = (*SHORT, CNN, "batch_size=40", "checkpoint_seconds=0", "average=ema")
    whole, [record] = train(tmp_path_factory.mktemp("whole"), TINY, *settings)
    sweep_plan, [job] = jobs_of(tmp_path_factory.mktemp("parts"), TINY, *settings, "resources.cpu=2")
    for writer in (StopsAfter(sweep_plan.results.root, reports=3), Writer(sweep_plan.results.root)):
        assert attempt(job, writer) is None
    assert sweep_plan.results.record(record["key"]).resumed_from
    assert bits(sweep_plan.results, record["key"]) == bits(whole, record["key"])


@pytest.mark.parametrize(("scale", "stays"), [(1, True), (1e7, False)])
def test_scoring_leaves_float16_if_the_network_overflows_it(tmp_path, scale, stays):
    setup = setup_of(tmp_path, TINY, *SHORT, CNN, "precision=float32")
    setup.network.body[0].weight.data *= scale
    examples = setup.splits["ood_test"]["75"].take(slice(8))
    with running(setup.network, CPU, setup.precision, None, 1) as engine:
        expected = Evaluator(engine).logits(examples)
        engine.scoring_dtype = torch.float16
        assert gap(Evaluator(engine).logits(examples), expected) < (0.01 if stays else 1e-9)
    assert (engine.scoring_dtype is torch.float16) == stays


def test_zero_shot_clip_stays_in_float32_and_fine_tuning_does_not(tmp_path):
    clip_study(tmp_path)
    runs = plan(tmp_path, CLIP_SWEEP + "  Zero-shot: {use: ERM, max_steps: 0}\n  ERM: {}")
    assert [run.spec.settings.precision for run in runs] == ["float32", "auto"]


def test_a_sweep_keeps_the_default_that_it_began_with(tmp_path):
    def precision_of(name):
        return plan(tmp_path, TINY, CNN, f"name={name}")[0].spec.settings.precision

    for name in ("new", "old"):
        results = jobs_of(tmp_path, TINY, CNN, f"name={name}")[0].results
    assert {precision_of(name) for name in ("new", "old", "next")} == {"auto"}
    for path in results.launches_folder.glob("*.json"):
        if (launch := json.loads(path.read_text()))["name"] == "old":
            del launch["default_precision"]
            path.write_text(json.dumps(launch))
    assert [precision_of(name) for name in ("new", "old", "next")] == ["auto", "float32", "float32"]
