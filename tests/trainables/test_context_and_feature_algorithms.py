"""MTL and ARM, which predict from their batch, and SagNet, RSC, SelfReg and MIRO, which act on the features."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from formulas import selfreg
from reference import THREE_ENVIRONMENTS, changes_by_both, distance, setup_of, sweep_of
from support import arrays_sweep, bits, blobs, train
from torch import nn

from shiftsweep.datasets.base import Examples
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.inputs import Vectors
from shiftsweep.trainables.algorithms import ALGORITHMS, Batch, Shapes
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.metrics import lookup
from shiftsweep.trainables.models import MLP, Network
from shiftsweep.trainables.models.backbones import ResNet18
from shiftsweep.trainables.training.evaluation import Evaluator
from shiftsweep.trainables.training.trainer import RunTrainer

CPU = torch.device("cpu")
OPTIONS = {"MTL": "{}", "ARM": "{context_width: 2}", "SagNet": "{}", "RSC": "{}", "SelfReg": "{}"}
OPTIONS["MIRO"] = "{random_start: true}"
predicts_from_its_batch = pytest.mark.parametrize("name", ["MTL", "ARM"])


def adapted(name, network, shape, batch_size):
    return ALGORITHMS[name]().adapt_network(Shapes(Vectors(shape), 2, 2, batch_size, network))


def reads_only_its_context(name):
    """It predicts class 1 for all of a batch whose mean pixel is positive, and class 0 for all of any other."""
    layers = nn.Sequential(nn.Flatten(), nn.Linear(1, 2))
    network = adapted(name, Network(layers, nn.Identity()) if name == "ARM" else Network(*layers), (1, 1, 1), 20)
    if name == "ARM":
        network.context = nn.Identity()
    weight, bias = network.parameters()
    weight.data, bias.data = torch.tensor([[0.0, -1], [0, 1]]), torch.zeros(2)
    return network


def examples_of(pixels, labels):
    return Examples(np.float32(pixels).reshape(-1, 1, 1, 1), np.array(labels), np.arange(len(labels)))


def scored(network, **environments):
    with running(network, CPU, "float32", None, 1) as engine:
        return Evaluator(engine).evaluate({"ood_test": environments})


def losses_of(setup, steps=2):
    with running(setup.network, CPU, setup.spec.settings.precision, setup.chunk, 1) as engine:
        trainer = RunTrainer(setup, engine)
        losses = [trainer.update() for _ in range(steps)]
    assert all(weight.isfinite().all() for weight in trainer.parameters)
    return losses


def small_images(folder, name, sizes, labels):
    inputs = np.random.default_rng(0).integers(256, size=(sum(sizes), 2, 2, 1), dtype=np.uint8)
    text = arrays_sweep(folder, inputs, labels, np.repeat(["a", "b", "c"], sizes))
    return text.replace("ERM: {}", f"{name}: {OPTIONS[name]}")


@predicts_from_its_batch
def test_data_stored_class_by_class_does_not_give_its_labels_away(name):
    network, labels = reads_only_its_context(name), np.repeat([0, 1], 400)
    examples = examples_of(2 * labels - 1, labels)
    in_stored_order = [network.eval()(part)[0] for part in torch.tensor(examples.inputs).split(20)]
    assert torch.cat(in_stored_order).argmax(dim=1).tolist() == labels.tolist()
    # An example is a twentieth of its own context, which is worth 59%.
    assert lookup(scored(network, a=examples)[0], "ood_test/acc") < 0.65


@predicts_from_its_batch
def test_scoring_takes_each_context_from_one_environment(name):
    # Neither size is a multiple of the batch's.
    environments = {"a": examples_of([3] * 27, [0] * 27), "b": examples_of([-5] * 9, [0] * 9)}
    _, predictions = scored(reads_only_its_context(name), **environments)
    np.testing.assert_allclose(predictions["ood_test/a/logits"], [[-3, 3]] * 27, rtol=1e-6)
    np.testing.assert_allclose(predictions["ood_test/b/logits"], [[5, -5]] * 9, rtol=1e-6)


@predicts_from_its_batch
def test_a_stop_check_and_a_final_score_agree(tmp_path, name):
    text, rule = sweep_of(name, OPTIONS[name]), "stop={metric: id_valid/acc, above: 0.3, every: 4}"
    common = ("train_envs=[0, 15]", "test_envs=[30]", "batch_size=32")
    results, [stopped] = train(tmp_path, text, *common, "max_steps=200", rule)
    _, [ended] = train(tmp_path, text, *common, f"max_steps={stopped['step']}")
    _, [earlier] = train(tmp_path, text, *common, f"max_steps={stopped['step'] - 4}")
    assert stopped["outcome"] == "threshold"
    assert lookup(earlier["scores"], "id_valid/acc") <= 0.3 < lookup(ended["scores"], "id_valid/acc")
    assert bits(results, stopped["key"])["logits"] == bits(results, ended["key"])["logits"]


@predicts_from_its_batch
def test_saved_weights_score_an_added_environment_as_a_new_run_would(tmp_path, tmp_path_factory, name):
    common = (sweep_of(name, OPTIONS[name]), "train_envs=[0, 15]", "max_steps=5")
    _, [first] = train(tmp_path, *common, "test_envs=[30]")
    results, [rescored] = train(tmp_path, *common, "test_envs=[30, 75]")
    fresh, [trained] = train(tmp_path_factory.mktemp("fresh"), *common, "test_envs=[30, 75]")
    assert rescored["trained_as"] == first["key"]
    assert bits(results, rescored["key"])["logits"] == bits(fresh, trained["key"])["logits"]


@pytest.mark.parametrize("sizes", [[20, 20], [40, 20, 33]])
def test_arm_trains_on_one_context_for_each_environment(sizes):
    environments = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    batch = Batch(environments.float().view(-1, 1, 1, 1), environments, sizes)
    batch = ALGORITHMS["ARM"]().transform_batch(batch, np.random.default_rng(0))
    logits, _ = reads_only_its_context("ARM")(batch.inputs)
    assert logits[:, 1].tolist() == batch.labels.tolist() == np.repeat(range(len(sizes)), 20).tolist()


@pytest.mark.parametrize("channels", [1, 3])
def test_arm_keeps_what_a_pretrained_resnet_computes(channels):
    shape = (channels, 16, 16)
    plain, images = ResNet18().build(shape, 2).eval(), torch.rand(4, *shape)
    network = adapted("ARM", copy.deepcopy(plain), shape, 4).train()
    live = {layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d) and layer.training}
    assert live == {network.context[1], network.context[4]}
    network(images)[0].sum().backward()
    assert all(weight.grad.any() for weight in network.context.parameters())
    for weight in network.context[-1].parameters():
        nn.init.zeros_(weight)
    torch.testing.assert_close(network(images), plain(images), rtol=1e-4, atol=1e-4)


def test_what_cannot_take_a_context_is_refused(tmp_path):
    with pytest.raises(InputError, match="adds a channel to an image"):
        setup_of(tmp_path, arrays_sweep(tmp_path, *blobs()).replace("ERM", "ARM"))
    with pytest.raises(InputError, match="ARM widens the body"):
        adapted("ARM", Network(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), nn.Linear(1, 2)), (1, 2, 2), 4)
    with pytest.raises(InputError, match="not a Own"):
        adapted("MTL", type("Own", (Network,), {})(nn.Flatten(), nn.Linear(4, 2)), (4,), 4)


@pytest.mark.parametrize("name", OPTIONS)
def test_it_trains_one_logit_in_bfloat16_on_whole_unequal_environments_of_one_class(tmp_path, name):
    text = small_images(tmp_path, name, [30, 13, 10], np.r_[np.zeros(48, int), np.ones(5, int)])
    setup = setup_of(tmp_path, text, "batch_size=full", "model.one_logit=true", "precision=bfloat16")
    assert all(terms["loss"].isfinite() for terms in losses_of(setup))


def muted_by_rsc(head, features, labels, **options):
    step = SimpleNamespace(features=features, labels=torch.tensor(labels), head=head)
    step.trainer = SimpleNamespace(network=Network(nn.Identity(), head))
    return ALGORITHMS["RSC"](**options)._muted(step).int().tolist()


def test_rsc_treats_both_classes_of_one_logit_alike():
    head = MLP(depth=0, one_logit=True).build((3,), 2).head
    head.weight.data, head.bias.data = torch.tensor([[0.5, 2, -2]]), torch.zeros(1)
    features = torch.tensor([[0, 1, 1], [0, 1, 1], [0, 0.1, 0.1]])
    assert muted_by_rsc(head, features, [0, 1, 1], example_share=2 / 3) == [[0, 0, 1], [0, 1, 0], [0, 0, 0]]
    for share in ("feature_share", "example_share"):
        assert not np.any(muted_by_rsc(head, features, [0, 1, 1], **{share: 0}))


def test_selfreg_fades_once_the_risk_is_below_one(tmp_path):
    text = arrays_sweep(tmp_path, *blobs()).replace("ERM", "SelfReg")
    assert losses_of(setup_of(tmp_path, text), 1)[0]["risk"] < 0.9
    assert distance(*changes_by_both(setup_of(tmp_path, text, "optimizer=sgd"), selfreg.update)) < 2e-3


def test_miro_starts_with_only_the_log_of_its_variances(tmp_path):
    setup = setup_of(
        tmp_path, sweep_of("MIRO", OPTIONS["MIRO"]), *THREE_ENVIRONMENTS, "model={use: mnist_cnn, width: 8}"
    )
    assert losses_of(setup, 1)[0]["penalty"].item() == pytest.approx(4 * math.log(0.1) / 2)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([(8, 8, 6), (32, 4, 3), (32,)], [(8, 1, 1), (32, 1, 1), (32,)]),
        ([(17, 32)], [(32,)]),
        ([(8, 8, 16), (4, 4, 32)], [(16,), (32,)]),
    ],
)
def test_miro_has_a_variance_for_each_channel(layers, expected):
    shapes = SimpleNamespace(layers=layers, features=32, network=Network(nn.Identity(), nn.Identity()))
    assert [each.shape for each in ALGORITHMS["MIRO"]().build_modules(shapes)["variances"]] == expected
