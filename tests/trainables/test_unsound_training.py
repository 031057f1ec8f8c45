"""Runs that would train something other than what their name says."""

import copy

import numpy as np
import pytest
import torch
from support import TINY, arrays_sweep, bits, blobs, jobs_of, own_algorithm, plan, train, weights

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.loading.batches import training_batch
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.datasets.loading.samplers import Sampler
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.training.setup import set_up

MODEL = """
import torch
from torch import nn
from shiftsweep.trainables.models import MnistCNN, Model, Network

class Centre(nn.Module):
    def forward(self, inputs):
        return inputs - inputs.mean(dim=0)

class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(16, 16)]
    def forward(self, inputs):
        return self.layers[0](inputs)

class Extended(MnistCNN):
    def build(self, shape, classes):
        network = super().build(shape, classes)
        network.body.append(LAYER)
        return network

class Volumes(Model):
    def build(self, shape, classes):
        return Network(nn.Sequential(nn.Conv3d(1, 2, 3), nn.Flatten()), nn.Linear(16, classes))
"""
EXTENDED = ("model={use: model.py:Extended, width: 8}", "batch_size=24")


@pytest.mark.parametrize("setting", ["weight_decay=1e-3", "optimizer=sgd", "l2=1e-3"])
def test_a_zero_penalty_is_erm_at_any_weight(tmp_path, setting):
    text = own_algorithm(tmp_path, "def penalty(self, step): return 0 * step.risks.sum()", base="Penalized")
    results, (erm, own) = train(tmp_path, text, setting, "algorithms.Own.penalty_weight=1000")
    assert bits(results, erm["key"])["weights"] == bits(results, own["key"])["weights"]


def test_rescale_is_in_a_key_only_as_it_acts(tmp_path):
    def key(options):
        return plan(tmp_path, TINY.replace("ERM: {}", f"IRMv1: {{{options}}}"))[0].key

    for weights_in_force in ("penalty_weight: 1", "penalty_weight: 0.1, warmup_weight: 9"):
        assert key(weights_in_force) == key(f"{weights_in_force}, rescale: true")
    for weights_in_force in ("penalty_weight: 2", "warmup_weight: 9, warmup_steps: 1"):
        assert key(weights_in_force) == key(f"{weights_in_force}, rescale: false")


def losing(*lines, result="step.risks.mean()"):
    return "def loss(self, step):\n" + "".join(f"    {line}\n" for line in lines) + f"    return Loss({result})\n"


SCALED = "torch.nn.functional.cross_entropy(step.environments[0].logits * {}, step.environments[0].labels)"
HEAD = "head(step.environments[0].features).square().mean()"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            losing("t = step.state.setdefault('t', torch.nn.Parameter(torch.ones(())))", result=SCALED.format("t")),
            "never be trained",
        ),
        (
            losing("t = step.state.setdefault('t', torch.ones((), requires_grad=True))", result=SCALED.format("t")),
            "never be trained",
        ),
        (
            "_head: object = None\n" + losing("head = self._head = self._head or torch.nn.Linear(16, 1)", result=HEAD),
            "never be trained",
        ),
        (
            "_mean: float = 0\n" + losing("self._mean = self._mean + step.risks.mean().item()"),
            r"changes self._mean.*step.state",
        ),
        ("_rng: object = np.random.default_rng(0)\n" + losing("self._rng.random()"), "changes self._rng"),
        (losing("step.state['q'] = np.ones(3)"), r"ndarray in step.state\['q'\].*as_tensor"),
        (losing("step.state['q'] = {'mean': [np.float64(1)]}"), "float64 in step.state"),
    ],
)
def test_state_that_would_not_be_trained_or_checkpointed_is_refused_before_training(tmp_path, body, expected):
    with pytest.raises(InputError, match=expected):
        jobs_of(tmp_path, own_algorithm(tmp_path, body))


def test_a_weight_that_is_no_number_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="must each be a number"):
        jobs_of(tmp_path, own_algorithm(tmp_path, losing(result="step.risks.mean(), step.risks.var(), None")))


def test_a_parameter_that_appears_after_a_warm_up_fails_its_run(tmp_path):
    late = "t = step.state.setdefault('t', torch.nn.Parameter(torch.ones(()))) if step.number > 5 else 1"
    with pytest.raises(AssertionError, match="never be trained"):
        train(tmp_path, own_algorithm(tmp_path, losing(late, result=SCALED.format("t"))))


@pytest.mark.parametrize(
    "body",
    [
        losing("t = torch.nn.Parameter(torch.ones(()))", result=SCALED.format("t")),
        losing(
            "t = step.state.setdefault('t', torch.ones((), requires_grad=True))",
            "t.data += 0.01",
            result=SCALED.format("t"),
        ),
        "_head: object = None\n"
        + losing("head = self._head = self._head or torch.nn.Linear(16, 1).requires_grad_(False)", result=HEAD),
        losing("step.state.setdefault('seen', []).append((step.number, 0.5, 'text', step.risks.detach()))"),
    ],
    ids=["new in each step", "updated by hand", "a constant", "plain values"],
)
def test_sound_uses_of_state_train(tmp_path, body):
    assert train(tmp_path, own_algorithm(tmp_path, body))[1][1]["outcome"] == "step_limit"


def test_a_layer_that_the_network_does_not_register_is_refused(tmp_path):
    (tmp_path / "model.py").write_text(MODEL.replace("LAYER", "Listed()"))
    with pytest.raises(InputError, match=r"nn.ModuleList"):
        jobs_of(tmp_path, TINY, *EXTENDED)


@pytest.mark.parametrize(
    ("algorithm", "override", "expected"),
    [
        ("V-REx", "train_envs=[0]", "two or more"),
        ("CORAL", "train_envs=[0]", "two or more"),
        ("GroupDRO", "train_envs=[0]", "two or more"),
        ("CORAL", "model.depth=0", "learns none"),
        ("IB-IRM", "model.depth={grid_search: [1, 0]}", "learns none"),
    ],
)
def test_erm_under_another_name_is_refused(tmp_path, algorithm, override, expected):
    with pytest.raises(InputError, match=expected):
        jobs_of(tmp_path, TINY.replace("ERM", algorithm), "batch_size=full", override)


@pytest.mark.parametrize("layer", ["nn.BatchNorm1d(16)", "Centre()", "nn.Dropout(0.5)", "nn.Tanh()"])
def test_a_subclass_gets_chunks_only_where_they_are_exact(tmp_path, layer):
    (tmp_path / "model.py").write_text(MODEL.replace("LAYER", layer))
    [job] = jobs_of(tmp_path, TINY, *EXTENDED)[1]
    setup = set_up(job.spec, job.data_entry, None)
    plain, batch = (
        copy.deepcopy(setup.network).train(),
        training_batch(Sampler(setup.splits["id_train"], 24), None, 0, 1, Feed()),
    )

    def objective(logits, features):
        return torch.nn.functional.cross_entropy(logits, batch.labels)

    torch.manual_seed(0)
    objective(*plain(batch.inputs)).backward()
    torch.manual_seed(0)
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk, 2) as engine:
        engine.backward(batch.inputs, objective)
    gradients = [[p.grad for p in network.parameters()] for network in (setup.network, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert bool(setup.chunk) == (layer == "nn.Tanh()")


def test_a_model_that_may_use_chunks_keeps_the_label_of_stored_runs(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    assert plan(tmp_path, TINY, *EXTENDED)[0].code["shiftsweep.trainables.chunks"] == "checked"


@pytest.mark.parametrize(
    "model",
    [
        "mlp",
        "lenet",
        "mnist_cnn",
        "{use: resnet18, pretrained: false, freeze_bn: true}",
        "{use: resnet50, pretrained: false, freeze_bn: true}",
    ],
)
def test_built_in_models_keep_their_chunks(tmp_path, model):
    [job] = jobs_of(tmp_path, TINY, f"model={model}")[1]
    assert set_up(job.spec, job.data_entry, None).chunk


def test_a_bfloat16_run_is_scored_as_its_weights_are_in_float32(tmp_path):
    [job] = jobs_of(tmp_path, TINY, "precision=bfloat16")[1]
    results, [record] = train(tmp_path, TINY, "precision=bfloat16")
    setup = set_up(job.spec, job.data_entry, None)
    setup.network.load_state_dict(weights(results, record["key"]))
    expected = setup.network.eval()(Feed()(setup.splits["ood_test"]["75"]))[0].detach()
    np.testing.assert_allclose(results.predictions(record["key"])["ood_test/75/logits"], expected, atol=1e-5)


def test_a_model_with_conv3d_trains(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    _, labels, environments = blobs()
    inputs = np.random.default_rng(0).normal(size=(300, 1, 4, 4, 4)) + labels.reshape(-1, 1, 1, 1, 1)
    text = arrays_sweep(tmp_path, inputs, labels, environments)
    assert (
        train(tmp_path, text, "model={use: model.py:Volumes}", "max_steps=80")[1][0]["scores"]["ood_test"]["c"]["acc"]
        > 0.9
    )
