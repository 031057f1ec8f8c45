"""LoRA and `trainable_blocks`: what trains, what is stored, and how adapters are averaged."""

import numpy as np
import pytest
import torch
from support import plan, train, weights
from tiny_models import TEXT_SWEEP, text_study

from shiftsweep.trainables import load_model
from shiftsweep.trainables.models import MODELS
from shiftsweep.trainables.models.partial import as_plain_layers, merged

LORA = TEXT_SWEEP.replace("name: ./encoder", "name: ./encoder, lora: {rank: 2, alpha: 6}")
QUERY = "body.0.transformer.encoder.layer.1.attention.self.query"


def product(stored):
    return 6 / 2 * stored[f"{QUERY}.lora_B.default.weight"] @ stored[f"{QUERY}.lora_A.default.weight"]


def trained_names(network):
    return {name for name, weight in network.named_parameters() if weight.requires_grad}


def test_lora_stores_only_its_adapters_and_the_head(tmp_path):
    text_study(tmp_path)
    results, [record] = train(tmp_path, LORA)
    layers, matrices, width, rank, classes = 2, 2, 16, 2, 2
    stored = sum(each.numel() for each in weights(results, record["key"]).values())
    assert stored == layers * matrices * 2 * width * rank + (width + 1) * classes


def test_an_average_is_the_mean_of_the_products(tmp_path):
    text_study(tmp_path)
    sweep = LORA.replace("lr: 1e-2", "lr: 0.1, lr_schedule: constant")
    steps = [train(tmp_path, sweep, f"max_steps={count}") for count in (1, 2, 3)]
    mean = sum(product(weights(results, record["key"])) for results, [record] in steps) / 3
    results, [record] = train(tmp_path, sweep, "max_steps=3", "average={use: sma, start_step: 1}")
    torch.testing.assert_close(weights(results, record["key"])[f"{QUERY}.merged_product"], mean)


def test_a_soup_is_the_mean_of_the_products_and_loads_again(tmp_path):
    text_study(tmp_path)
    sweep = LORA.replace("ERM: {}", "ERM: {lr: {grid_search: [0.03, 0.1]}}") + "soups: uniform\n"
    train(tmp_path, sweep)
    results, records = train(tmp_path, sweep)
    [soup] = [record for record in records if record.get("soup")]
    mean = sum(product(weights(results, key)) for key in soup["parents"]) / 2
    torch.testing.assert_close(weights(results, soup["key"])[f"{QUERY}.merged_product"], mean)
    saved, rows = results.predictions(soup["key"]), (tmp_path / "reviews.csv")
    logits = load_model(soup["key"], results.root).logits(rows)[saved["ood_test/c/ids"]]
    np.testing.assert_allclose(logits, saved["ood_test/c/logits"], atol=1e-5)


def test_merging_changes_no_output():
    network = MODELS["timm"](name="vit_tiny_patch16_224", img_size=32, lora=2).build((3, 32, 32), 2).eval()
    stored = {name: torch.randn_like(each) / 10 for name, each in network.state_dict().items()}
    network.load_state_dict(stored)
    before = network(images := torch.rand(2, 3, 32, 32))[0]
    for each in (merged(network, stored), stored):
        network.load_state_dict(each)
        torch.testing.assert_close(network(images)[0], before, atol=1e-5, rtol=0)
    as_plain_layers(network)
    assert not any("lora" in name for name in network.state_dict())
    torch.testing.assert_close(network(images)[0], before, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({"name": "vit_tiny_patch16_224", "img_size": 32}, ("blocks.10.", "blocks.11.", "norm.")),
        ({"name": "resnet18"}, ("layer4.",)),
        ({"name": "convnext_atto"}, ("stages.3.blocks.", "head.")),
    ],
)
def test_the_last_blocks_of_a_timm_network_train_and_are_stored(options, starts):
    network = MODELS["timm"](**options, trainable_blocks=2).build((3, 32, 32), 2)
    expected = {name for name, _ in network.named_parameters() if name.removeprefix("body.1.").startswith(starts)}
    assert trained_names(network) == set(network.state_dict()) == expected | {"head.weight", "head.bias"}


def test_the_last_block_of_a_text_encoder_trains(tmp_path):
    text_study(tmp_path)
    [run] = plan(tmp_path, TEXT_SWEEP.replace("name: ./encoder", "name: ./encoder, trainable_blocks: 1"))
    network = run.spec.model.build((2, 24), 2)
    expected = {name for name, _ in network.named_parameters() if ".layer.1." in name or name.startswith("head.")}
    assert trained_names(network) == expected


@pytest.mark.parametrize("block", ["use: Fish", "use: MLDG", "use: MIRO", "use: JTT", "use: ERM, sam: 0.05"])
def test_what_is_not_stored_stays_pretrained_under_methods_that_move_weights_themselves(tmp_path, block):
    text_study(tmp_path)
    results, [record] = train(tmp_path, LORA.replace("ERM: {}", f"Method: {{{block}}}"))
    saved, model = results.predictions(record["key"]), load_model(record["key"], results.root)
    logits = model.logits(tmp_path / "reviews.csv")[saved["ood_test/c/ids"]]
    np.testing.assert_allclose(logits, saved["ood_test/c/logits"], atol=1e-5)
