"""The numbers that training gives: golden values, repeatability, and agreement with plain torch."""

import copy

import numpy as np
import pytest
import torch
from support import TINY, bits, jobs_of, train, weights
from table_support import table

from shiftsweep.datasets.base import Examples
from shiftsweep.datasets.loading.batches import scoring_batch, training_batch
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.datasets.loading.samplers import Sampler
from shiftsweep.trainables.algorithms import CORAL, Environment, Step
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.models import MnistCNN, Network
from shiftsweep.trainables.models.backbones import ResNet18, ResNet50
from shiftsweep.trainables.training.evaluation import Evaluator
from shiftsweep.trainables.training.setup import set_up
from shiftsweep.trainables.training.trainer import RunTrainer

CPU = torch.device("cpu")
SMALL_CNN = ("model={use: mnist_cnn, width: 8}", "batch_size=24", "max_steps=4", "eval_every=2")

BRIEFLY = "max_steps=3 batch_size=4 train_envs=[0] test_envs=[15]"
GOLDEN = {
    "ERM": ("f02fb8815a132d66", 1.865359),
    "IRMv1": ("d4dc03f63107fd4b", 1.982968),
    "CLOvE": ("08ec52c6b077f757", 1.870011),
    "IB-IRM": ("53f5c231de873ff2", 2.009500),
    "V-REx": ("d28627d8b1b86f54", 1.948166),
    "GroupDRO algorithms.GroupDRO.eta=1": ("02f2f82e9acf5cec", 1.937970),
    "CORAL": ("c44bff4dc55b22f8", 1.984868),
    "ERM augment=true": ("883d66343b91db7d", 2.190441),
    f"ERM model=lenet {BRIEFLY}": ("5b0f3023ac2ecf97", 2.306282),
    f"ERM model=mnist_cnn precision=float32 lr=1e-3 {BRIEFLY}": ("7f29f6c475d33678", 2.368113),
    f"ERM model=resnet18 model.pretrained=false precision=float32 lr=1e-5 {BRIEFLY}": ("596af5eb31aa2146", 2.267213),
}


@pytest.mark.parametrize("case", GOLDEN)
def test_golden_keys_and_losses(tmp_path, case):
    """If a loss differs, the mathematics has changed: raise a `version` or LOOP_VERSION, and renew both values."""
    algorithm, *overrides = case.split(" ")
    results, [record] = train(tmp_path, TINY.replace("ERM", algorithm), *overrides)
    key, loss = GOLDEN[case]
    assert results.history(record["key"])[-1].training["loss"] == pytest.approx(loss, rel=2e-4)
    assert record["key"] == key, "stored results would no longer be found"


def test_the_same_spec_gives_the_same_bits_on_any_number_of_cores(tmp_path_factory):
    outcomes = []
    for cores in (1, 3):
        results, [record] = train(
            tmp_path_factory.mktemp("run"), TINY, *SMALL_CNN, "augment=true", f"resources.cpu={cores}"
        )
        outcomes.append((record["key"], bits(results, record["key"])))
    assert outcomes[0] == outcomes[1]


def test_irm_with_weight_zero_is_erm(tmp_path):
    results, (erm, irm) = train(tmp_path, TINY + "  IRMv1: {penalty_weight: 0}")
    assert bits(results, erm["key"])["weights"] == bits(results, irm["key"])["weights"]


def test_evaluation_does_not_disturb_training(tmp_path):
    results, records = train(tmp_path, TINY, "augment=true", "eval_every={grid_search: [1, 20]}")
    assert bits(results, records[0]["key"])["logits"] == bits(results, records[1]["key"])["logits"]


def test_chunks_give_the_gradient_of_the_whole_batch():
    torch.manual_seed(0)
    network, inputs, labels = (
        MnistCNN(width=8).build((1, 12, 12), 3),
        torch.rand(14, 1, 12, 12),
        torch.randint(3, (14,)),
    )

    def objective(logits, features):
        loss = CORAL().loss(
            Step(1, [Environment(logits[s], labels[s], features[s]) for s in (slice(7), slice(7, 14))], {})
        )
        return loss.risk + 50 * loss.penalty

    plain = copy.deepcopy(network)
    objective(*plain(inputs)).backward()
    with running(network, CPU, "float32", chunk=4, threads=2) as engine:
        engine.backward(inputs, objective)
    torch.testing.assert_close(
        [p.grad for p in network.parameters()], [p.grad for p in plain.parameters()], atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_updates_match_a_plain_torch_loop(tmp_path, optimizer):
    _, [job] = jobs_of(tmp_path, TINY, *SMALL_CNN, f"optimizer={optimizer}", "weight_decay=0.1", "l2=0.01", "lr=1e-3")
    setup = set_up(job.spec, job.data_entry, None)
    plain = copy.deepcopy(setup.network)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[optimizer]
    theirs = kind(plain.parameters(), lr=1e-3, weight_decay=0.1, **({"momentum": 0.9} if optimizer == "sgd" else {}))
    with running(setup.network, CPU, "float32", setup.chunk, 1) as engine:
        trainer = RunTrainer(setup, engine)
        for step in (1, 2, 3):
            trainer.update()
            batch = training_batch(Sampler(setup.splits["id_train"], 24), None, 0, step, Feed())
            theirs.zero_grad()
            risk = torch.nn.functional.cross_entropy(plain(batch.inputs.contiguous())[0], batch.labels)
            (risk + 0.01 * sum(p.square().sum() for p in plain.parameters())).backward()
            theirs.step()
    torch.testing.assert_close(setup.network.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("frozen", [True, False])
def test_frozen_batch_norm_keeps_its_statistics(tmp_path, frozen):
    model = f"model={{use: resnet18, pretrained: false, freeze_bn: {frozen}}}"
    results, [record] = train(tmp_path, TINY, model, "max_steps=2", "lr=1e-4", "train_envs=[0]", "test_envs=[15]")
    final = weights(results, record["key"])
    assert all((tensor == 0).all() for name, tensor in final.items() if name.endswith("running_mean")) == frozen
    assert (final["body.1.bn1.bias"] != 0).any()


def test_resnets_have_torchvision_s_shape():
    import torchvision

    for ours, theirs in ((ResNet18, torchvision.models.resnet18), (ResNet50, torchvision.models.resnet50)):
        networks = ours().build((3, 32, 32), 7), theirs(num_classes=7)
        assert len({sum(p.numel() for p in network.parameters()) for network in networks}) == 1


def test_validation_is_never_augmented_and_bfloat16_is_scored_in_full_precision(tmp_path):
    results, [record] = train(tmp_path, TINY, "augment=true", "precision=bfloat16")
    [job] = jobs_of(tmp_path, TINY, "augment=true")[1]
    setup = set_up(job.spec, job.data_entry, None)
    setup.network.load_state_dict(weights(results, record["key"]))
    with running(setup.network, CPU, "bfloat16", setup.chunk, 1) as engine:
        for _ in range(2):
            assert Evaluator(engine).evaluate(setup.splits)[0] == record["scores"]
    assert results.predictions(record["key"])["id_valid/0/logits"].dtype == np.float32
    assert job.spec.key != record["key"]


def test_divergence_is_recorded_and_not_retried(tmp_path):
    overrides = ("optimizer=sgd", "lr=1e25")
    _, [record] = train(tmp_path, TINY, *overrides)
    assert (record["outcome"], record["scores"]) == ("diverged", {})
    assert jobs_of(tmp_path, TINY, *overrides)[1] == []


def test_a_nan_logit_outside_the_training_batches_is_divergence(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(60, 4)) * np.where(np.arange(60) == 59, 1e38, 1)[:, None]
    np.savez(tmp_path / "a.npz", inputs=inputs, labels=np.arange(60) % 2, environments=np.arange(60) // 20)
    text = TINY.replace("RotatedDigits: {}", "A: {use: Arrays, path: a.npz, test_envs: [2], lr: 3}")
    assert train(tmp_path, text)[1][0]["outcome"] == "diverged"


def test_eval_augment_changes_only_the_id_scores_and_not_with_the_batch(tmp_path):
    results, (clean, augmented) = train(tmp_path, TINY, "augment=true", "eval_augment={grid_search: [false, true]}")
    assert bits(results, clean["key"])["weights"] == bits(results, augmented["key"])["weights"]
    assert [split for split in clean["scores"] if clean["scores"][split] == augmented["scores"][split]] == ["ood_test"]
    assert "ID splits are scored on augmented images" in table(results, "--select", "none", "--format", "json")

    [job] = jobs_of(tmp_path, TINY, "augment=true", "eval_augment=true", "max_steps=1")[1]
    examples = set_up(job.spec, job.data_entry, None).splits["id_valid"]["0"]
    some = scoring_batch(examples.take(np.array([7, 2])), Feed())
    torch.testing.assert_close(some, scoring_batch(examples, Feed())[[7, 2]])


def test_a_network_with_a_context_sees_one_environment_at_a_time_also_in_chunks():
    class Centred(Network):
        context_size = 5

        def outputs_from(self, features):
            return self.head(features - features.mean(dim=0)), features

    network, inputs = Centred(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2)), torch.randn(12, 3)
    expected = torch.cat([network(part)[0] for part in inputs.split([5, 7])])
    for chunk in (None, 4):
        with running(network, CPU, "float32", chunk, 1) as engine:
            torch.testing.assert_close(engine.forward(network, inputs, [5, 7])[0], expected)
            examples = Examples(inputs.numpy(), np.zeros(12, int), np.arange(12))
            np.testing.assert_allclose(
                np.concatenate(list(engine.logit_batches(examples))), expected.detach(), atol=1e-6
            )
