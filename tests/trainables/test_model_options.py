"""Dropout on the features, timm's own arguments, and its networks' intermediate layers."""

import pickle

import pytest
import timm
import torch
from support import TINY, plan

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.trainables.backend.chunks import chunks_are_exact
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.models import MLP, LeNet, MnistCNN
from shiftsweep.trainables.models.backbones import ResNet18, Timm
from shiftsweep.trainables.models.base import recording_layers

SMALL_RESNET = {"pretrained": False, "freeze_bn": True}


def model_of(folder, block):
    return plan(folder, TINY, f"model={block}")[0].spec.model


@pytest.mark.parametrize("use", ["mlp", "mnist_cnn", "lenet", "resnet18", "resnet50", "timm, name: resnet10t"])
def test_dropout_is_in_the_key_unless_it_is_zero(tmp_path, use):
    assert "dropout" not in model_of(tmp_path, f"{{use: {use}, dropout: 0}}").options()
    assert model_of(tmp_path, f"{{use: {use}, dropout: 0.1}}").options()["dropout"] == 0.1


def test_hidden_dropout_thins_the_input_of_every_later_layer_in_training_alone():
    assert "hidden_dropout" not in MLP().options()
    torch.manual_seed(0)
    network, active = MLP(depth=3, hidden_dropout=0.5).build((8,), 2), []
    for layer in [layer for layer in network.modules() if isinstance(layer, torch.nn.Linear)][1:]:
        layer.register_forward_pre_hook(lambda _, inputs: active.append((inputs[0] > 0).float().mean().item()))
    for training in (False, True):
        network.train(training)(torch.randn(200, 8))
    assert active == pytest.approx([0.5] * 3 + [0.25] * 3, abs=0.07)


@pytest.mark.parametrize(
    ("kind", "options"), [(MLP, {}), (MnistCNN, {"width": 8}), (LeNet, {}), (ResNet18, SMALL_RESNET)]
)
def test_under_dropout_chunks_give_the_whole_batch_s_gradient_on_any_number_of_cores(kind, options):
    def gradient(chunk, cores, dropout=0.5):
        torch.manual_seed(0)
        network = kind(dropout=dropout, **options).build((3, 16, 16), 4)
        assert chunks_are_exact(network)
        with running(network, torch.device("cpu"), "float32", chunk, cores) as engine:
            engine.backward(torch.rand(7, 3, 16, 16), lambda logits, features: logits.square().mean() + features.mean())
        return torch.cat([weight.grad.flatten() for weight in network.parameters()])

    whole, chunked = gradient(None, 1), gradient(3, 1)
    assert (whole - chunked).norm() < 1e-4 * whole.norm()
    assert torch.equal(chunked, gradient(3, 3))
    assert (whole - gradient(None, 1, dropout=0)).norm() > 0.1 * whole.norm()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (ResNet18(pretrained=False), ["act1", "layer1", "layer2", "layer3", "layer4"]),
        (Timm(name="test_convnext", pretrained=False), ["stem", "stages.0", "stages.1", "stages.2", "stages.3"]),
        (Timm(name="test_vit", pretrained=False, img_size=32, depth=2), ["patch_embed", "blocks.0", "blocks.1"]),
    ],
)
def test_a_backbone_s_layers_are_its_stem_and_stages(model, expected):
    network = model.build((3, 32, 32), 4)
    assert network.layer_names == [f"1.{name}" for name in expected]
    with recording_layers(network) as recorded:
        network(torch.rand(2, 3, 32, 32))
        assert [len(output) for output in recorded()] == [2] * len(expected)


def test_timm_s_arguments_are_typed_and_reach_the_network(tmp_path):
    arguments = (
        "img_size: [32, 48], qkv_bias: no, drop_path_rate: 1e-1, global_pool: avg, depth: 2.0, init_values: null"
    )
    model = pickle.loads(
        pickle.dumps(model_of(tmp_path, f"{{use: timm, name: test_vit, pretrained: no, {arguments}}}"))
    )
    expected = {"img_size": [32, 48], "qkv_bias": False, "drop_path_rate": 0.1, "global_pool": "avg", "depth": 2}
    assert repr(model.timm_arguments) == repr(expected)
    assert model.options() == Timm(name="test_vit", pretrained=False).options() | expected
    first, second = model.build((3, 32, 48), 4).body[1].blocks
    assert (first.attn.qkv.bias, second.drop_path1.drop_prob) == (None, pytest.approx(0.1))


def test_timm_s_arguments_can_be_swept_and_only_those_that_shape_the_weights_copy_them(tmp_path):
    grids = "img_size: {grid_search: [32, 64]}, drop_path_rate: {grid_search: [0, 0.0, 0.1]}"
    runs = plan(tmp_path, TINY, f"model={{use: timm, name: test_vit, {grids}}}")
    assert (len({run.key for run in runs}), len({run.spec.model.weights_name() for run in runs})) == (4, 2)
    assert Timm(name="test_vit", drop_path_rate=0.1).weights_name() == "weights-test_vit.r160_in1k"


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ("test_vit, img_sise: 32", "'img_sise'; did you mean 'img_size'"),
        ("test_vit, image_size: 32", "did you mean 'img_size'"),
        ("test_vit, pretraned: false", "did you mean 'pretrained'"),
        ("swin_tiny_patch4_window7_224, windows_size: 4", "did you mean 'window_size'"),
        ("regnety_002, stem_widht: 8", "did you mean 'stem_width'"),
        ("resnet10t, img_size: 32", "unknown key 'img_size'"),
        ("test_vit, num_classes: 3", "`num_classes` cannot be passed"),
        ("test_vit, qkv_bias: flase", "`qkv_bias` must be bool"),
        ("test_vit, drop_rate: nan", "`drop_rate` must be float"),
        ("test_vit, depth: 7", "weights of test_vit.r160_in1k have no `blocks.6"),
        ("test_vit, global_pool: avg", "Add `fc_norm: false`"),
        ("test_vit, num_heads: 7", "timm cannot build"),
    ],
)
def test_a_mistaken_argument_is_named(tmp_path, block, expected):
    with pytest.raises(InputError, match=expected):
        model_of(tmp_path, f"{{use: timm, name: {block}}}")


def test_pretrained_weights_are_resampled_for_each_size(tmp_path, monkeypatch):
    published = timm.create_model("test_vit").state_dict()
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *_, **__: dict(published))
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path))
    for size in (32, 64, 32):
        model = Timm(name="test_vit", img_size=size, drop_path_rate=0.1)
        network = model.build((3, size, size), 4)
        model.load_pretrained(network, model.prepare(Folders.choose()))
        expected = timm.layers.resample_abs_pos_embed(published["pos_embed"], [size // 16] * 2)
        assert torch.equal(network.body[1].pos_embed, expected)
    with pytest.raises(InputError, match="do not fit"):
        Timm(name="test_vit", embed_dim=32).prepare(Folders.choose())
