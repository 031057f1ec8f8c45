"""Folded and compiled bodies, and fused augmentation, against the plain ones.

torch traces them as it does for a card, but generates no code, which would be slow. `test_on_a_gpu.py` does that.
"""

import numpy as np
import pytest
import torch
from reference import THREE_ENVIRONMENTS, sweep_of
from support import TINY, jobs_of, own_algorithm
from torch import nn

from shiftsweep.datasets.inputs import Images
from shiftsweep.datasets.loading import augment
from shiftsweep.trainables.backend import body, frozen_norm
from shiftsweep.trainables.backend.devices import NO_GPU_OPTIONS, GpuOptions
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.models.backbones import Timm
from shiftsweep.trainables.training import fast_body
from shiftsweep.trainables.training.replay import trainer_for
from shiftsweep.trainables.training.trainer import RunTrainer

CPU, STEPS = torch.device("cpu"), 12
SMALL = (*THREE_ENVIRONMENTS, "optimizer=sgd", "lr=1e-3", f"max_steps={STEPS}", "precision=float32")
CNN = "model={use: mnist_cnn, width: 8}"
RESNET = "model={use: timm, name: test_resnet, pretrained: false, freeze_bn: true}"
COMPILED = GpuOptions(cuda_graphs=True, compile=True)


def moved(job, options, device=CPU):
    """How the weights changed, the warnings and the trainer. Without options, the step is the plain one."""
    setup, warnings = job.set_up(), []
    with running(setup.network, device, setup.precision, None, 1, options or NO_GPU_OPTIONS) as engine:
        trainer = trainer_for(setup, engine, warnings.append) if options else RunTrainer(setup, engine)
        start = trainer.weights()
        for _ in range(STEPS):
            trainer.update()
        changes = [(end - first).flatten() for first, end in zip(start, trainer.weights(), strict=True)]
    return torch.cat(changes), " ".join(warnings), trainer


def trains_as_the_plain_step(job, options):
    ours, warnings, trainer = moved(job, options)
    expected = moved(job, None)[0]
    assert (ours - expected).norm() < 0.01 * expected.norm()
    return warnings, trainer


@pytest.fixture
def compiler(monkeypatch):
    """It lists the graphs that it is given. Its `factor` multiplies their results."""

    def backend(graph, inputs):
        backend.graphs.append(graph)
        return lambda *arguments: [backend.factor * each for each in graph(*arguments)]

    backend.graphs, backend.factor, real = [], 1, torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **options: real(function, backend=backend))
    monkeypatch.setattr(fast_body, "_uncompiled_seconds", fast_body.defaultdict(float))
    yield backend
    for module in (body, augment):
        module._compiled.cache_clear()
    torch.compiler.reset()


@pytest.mark.parametrize("name", ["test_resnet", "resnet18"])
def test_folding_gives_the_outputs_and_gradients_of_frozen_batch_norm(name):
    torch.manual_seed(0)
    network = Timm(name=name, pretrained=False, freeze_bn=True).build_for(Images((3, 32, 32)), ["a", "b"])
    usual = network.double().train().body
    for norm in (layer for layer in usual.modules() if isinstance(layer, nn.BatchNorm2d)):
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            values.detach().uniform_(0.5, 1)
    twin, images = frozen_norm.folded(usual), torch.rand(2, 3, 32, 32, dtype=torch.float64)
    assert sum(isinstance(layer, frozen_norm.Folded) for layer in twin.modules()) >= 10
    outputs = [each(images) for each in (twin, usual)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), usual.parameters()) for each in outputs))


def test_live_batch_norm_and_a_layer_with_a_hook_are_not_folded():
    layers = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2))
    assert frozen_norm.folded(layers) is layers
    assert frozen_norm.folded(layers.eval()) is not layers
    layers[0].register_forward_hook(lambda *arguments: None)
    assert frozen_norm.folded(layers) is layers


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_run_folds_only_if_that_matches_the_plain_step(tmp_path, monkeypatch, is_wrong):
    forward, calls = frozen_norm.Folded.forward, []
    monkeypatch.setattr(frozen_norm.Folded, "forward", lambda *given: calls.append(1) or forward(*given) + is_wrong)
    warnings, _ = trains_as_the_plain_step(jobs_of(tmp_path, TINY, *SMALL, RESNET)[1][0], GpuOptions())
    assert "without folding" in warnings if is_wrong else not warnings
    assert (len(calls) > 10 * STEPS) != is_wrong


def test_one_compilation_serves_other_seeds_rates_weights_and_algorithms(tmp_path, compiler):
    text = own_algorithm(tmp_path, "def loss(self, step):\n    return Loss(step.risks.max())")
    text += "  IRMv1: {penalty_weight: {grid_search: [1, 10]}, lr: 2e-3}\n"
    jobs = jobs_of(tmp_path, text, *(each for each in SMALL if each != "lr=1e-3"), RESNET, "seeds=[0, 1]")[1]
    assert len(jobs) >= 6
    for job in jobs:
        warnings, trainer = trains_as_the_plain_step(job, COMPILED)
        assert trainer.compiles and not warnings
    assert len(compiler.graphs) == 1


def test_a_step_that_trains_its_parts_in_turn_is_compiled(tmp_path, compiler):
    warnings, _ = trains_as_the_plain_step(jobs_of(tmp_path, sweep_of("DANN"), *SMALL, CNN)[1][0], COMPILED)
    assert (warnings, len(compiler.graphs)) == ("", 2)


def test_only_runs_that_together_repay_it_are_compiled(tmp_path, monkeypatch, compiler):
    [job] = jobs_of(tmp_path, TINY, *SMALL, CNN)[1]
    # Each step seems to take 10 seconds, so 40 are left once a run has timed its first eight.
    times = iter(range(0, 10_000, 10))
    monkeypatch.setattr(fast_body.FastBodyTrainer, "_clock", lambda trainer: next(times))
    for compiles in (False, True):
        warnings, trainer = trains_as_the_plain_step(job, GpuOptions(cuda_graphs="auto", compile="auto"))
        assert (warnings, trainer.compiles, len(compiler.graphs)) == ("", compiles, compiles)


def test_compiled_code_that_is_wrong_trains_nothing(tmp_path, compiler):
    compiler.factor = 1.1
    warnings, _ = trains_as_the_plain_step(jobs_of(tmp_path, TINY, *SMALL, CNN, "augment=true")[1][0], COMPILED)
    assert "augments without compiling: its images" in warnings and "trains without compiling: its" in warnings


def test_a_machine_without_a_compiler_still_trains(tmp_path):
    [job] = jobs_of(tmp_path, TINY, *SMALL)[1]
    with torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),), "fx_graph_cache": False}):
        warnings, trainer = trains_as_the_plain_step(job, COMPILED)
    torch.compiler.reset()
    assert "from step 1 it trains without compiling" in warnings and not trainer.compiles


@pytest.mark.parametrize("channels", [1, 3])
def test_fused_augmentation_gives_the_plain_images_and_is_compiled_once(compiler, channels):
    images = torch.rand(40, channels, 10, 14, generator=torch.Generator().manual_seed(0))
    for seed in range(3):
        draw = augment.draw_augmentation(np.random.default_rng(seed), 40, 10, 14)
        torch.testing.assert_close(augment.apply_fused(images, draw), augment.apply_augmentation(images, draw))
    assert len(compiler.graphs) == 1
