"""A timm network is built as its weights were trained. Random weights stand in for the published ones."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from support import arrays_sweep, sweep_file

from shiftsweep import trainables
from shiftsweep.sweeps.cli.commands import main
from shiftsweep.trainables.models import MODELS

CLIP, FBNET = "vit_base_patch32_clip_224.openai", "fbnetc_100.rmsp_in1k"
SMALL_VIT = {"img_size": 32, "depth": 1, "embed_dim": 24}
CASES = {
    "QuickGELU": (CLIP, SMALL_VIT, "vit_base_patch32_clip_quickgelu_224.openai", "act_layer"),
    "epsilon": (FBNET, {}, FBNET, "bn_eps"),
}
IMAGES = np.random.default_rng(0).integers(256, size=(24, 32, 32, 3), dtype=np.uint8)


def features_of(backbone):
    config, pixels = backbone.pretrained_cfg, torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255
    mean, std = (torch.tensor(config[name]).view(3, 1, 1) for name in ("mean", "std"))
    return backbone.eval()((pixels - mean) / std).detach()


def distance(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm())


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def with_weights(name, arguments):
        torch.manual_seed(0)
        network = timm.create_model(name, **arguments)
        for label, weight in network.named_parameters():
            # Large enough for the activation to matter.
            weight.data *= 30 if ".mlp." in label else 1
        weights = network.state_dict()
        monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *_, **__: dict(weights))

    return with_weights


def launched(folder, capsys, model):
    """The run's key, and the table's notes."""
    text = arrays_sweep(folder, IMAGES, np.arange(24) % 2, np.repeat(["a", "b", "c"], 8))
    changes = [f"model={json.dumps({'use': 'timm'} | model)}", "max_steps=2", "lr=1e-12", "batch_size=2"]
    options = [word for change in changes for word in ("--set", change)]
    assert main(["run", str(sweep_file(folder, text)), "--debug", "--no-mlflow", *options]) == 0
    capsys.readouterr()
    assert main(["table", "--format", "json"]) == 0
    table = json.loads(capsys.readouterr().out)
    return table["cells"][0]["runs"][0]["key"], " ".join(table["notes"])


def reloaded_features(key):
    """Once the reloaded model has given the logits that the run saved."""
    model, saved = trainables.load_model(key), np.load(f"results/runs/{key}/predictions.npz")
    tested = IMAGES[saved["ood_test/c/ids"].astype(int)]
    np.testing.assert_allclose(model.logits(tested), saved["ood_test/c/logits"], rtol=1e-4, atol=1e-6)
    return model.network(model.preprocess(IMAGES))[1].detach()


@pytest.mark.parametrize("frozen", [False, True], ids=["tuned", "frozen"])
@pytest.mark.parametrize("case", CASES)
def test_a_network_is_timm_s_pretrained_one_and_an_earlier_run_stays_apart(tmp_path, capsys, publish, case, frozen):
    name, arguments, reference, argument = CASES[case]
    publish(name, arguments)
    right = timm.create_model(reference, pretrained=True, num_classes=0, **arguments)
    wrong = timm.create_model(name, num_classes=0, **arguments)
    wrong.load_state_dict(right.state_dict())
    assert distance(features_of(wrong), features_of(right)) > 1e-3
    model = {"name": name, "frozen": frozen} | arguments

    # With a null, the run has the key and the cached features that it had in earlier releases.
    earlier, warned = launched(tmp_path, capsys, model | {argument: None})
    key, notes = launched(tmp_path, capsys, model)
    assert key != earlier
    assert distance(reloaded_features(key), features_of(right)) < 1e-5
    assert distance(reloaded_features(earlier), features_of(wrong)) < 1e-5
    assert "Not the pretrained network" in warned and "Not the pretrained network" not in notes


@pytest.mark.parametrize(
    "block",
    [
        {"name": "vit_base_patch32_clip_224.laion2b"},
        {"name": "vit_base_patch32_clip_224.openai_ft_in1k"},
        {"name": "vit_base_patch32_clip_quickgelu_224.openai"},
        {"name": CLIP, "act_layer": "quick_gelu"},
        {"name": CLIP, "act_layer": "gelu"},
        {"name": CLIP, "pretrained": False},
        {"name": FBNET, "pretrained": False},
    ],
    ids=lambda block: " ".join(map(str, block.values())),
)
def test_a_network_that_was_built_right_has_nothing_new_in_its_key(block):
    assert MODELS["timm"](**block).options().keys() == {"pretrained", "freeze_bn", *block}


def test_every_name_that_timm_notes_as_quick_gelu_gets_it():
    noted = [name for name in timm.list_pretrained() if "QuickGELU" in str(timm.models.get_pretrained_cfg(name).notes)]
    assert len(noted) > 20
    for name in noted:
        with torch.device("meta"):
            network = MODELS["timm"](name=name, depth=1, img_size=64).build((3, 64, 64), 2)
        assert {type(layer).__name__ for layer in network.modules() if "GELU" in type(layer).__name__} == {"QuickGELU"}


def test_timm_has_no_other_network_that_depends_on_being_pretrained():
    """Elsewhere the flag is only passed on. A new name here may need an argument, as FBNet does."""
    reading = set()
    for path in Path(timm.models.__file__).parent.glob("[!_]*.py"):
        for function in (node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.FunctionDef)):
            others = (node for node in ast.walk(function) if not isinstance(node, ast.Call | ast.keyword))
            if any(getattr(child, "id", "") == "pretrained" for node in others for child in ast.iter_child_nodes(node)):
                reading.add(path.stem if function.name.startswith("_") else function.name)
    # iFormer only chooses how its file of weights is read.
    assert reading - {"iformer"} == {"fbnetc_100"}
