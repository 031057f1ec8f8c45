"""Runs on a GPU against the same runs on the CPU. Under `make gpu-rehearsal` the CPU plays both parts."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from annotated import annotated_sweep, spurious
from PIL import Image
from reference import THREE_ENVIRONMENTS, sweep_of
from shared_steps import first_job
from support import TINY, StopsAfter, jobs_of, train, weights
from test_every_algorithm import cases_of, source_only_cases_of
from test_fast_body import moved
from test_readouts import WAYS, watched
from test_replay import REPLAYED
from test_stacks import STACKED, four_that_differ

from shiftsweep.datasets.inputs import DEFAULT_AUGMENTATION, Images
from shiftsweep.trainables import load_model
from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.backend import devices, extraction
from shiftsweep.trainables.models.backbones import Timm
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.trial.attempt import attempt

ON_GPU = os.environ.get("SHIFTSWEEP_TEST_DEVICE") != "cpu"
if ON_GPU and not devices.find_gpus()[0]:
    pytest.skip("needs a GPU", allow_module_level=True)

# SGD, because Adam turns the rounding error of a gradient near zero into a whole step.
SHORT = ("max_steps=6", "eval_every=3", "eval_sample=16", "optimizer=sgd", "precision=strict_float32")
PAST_COMPARISONS = ("max_steps=14", "eval_every=7")
"""A graph's first steps, and those that are scored, keep the plain pass."""
CNN = "model={use: mnist_cnn, width: 8}"
RESNET = "model={use: resnet18, pretrained: false}"
TOLERANCE = 0.05
"""As a share of how far training moved the weights, or of the logits' size. Two kernels of one CPU differ by 0.01."""
LOOSE = 0.33
"""For Adam, for arithmetic with fewer digits, and for the algorithms below."""
MAGNIFY_ROUNDING = ("ANDMask", "DFR", "MMD")
"""They read the signs of gradients, fit a head, or have a narrow kernel. Rounding moves them up to 0.16 on one CPU."""


@pytest.fixture(autouse=True)
def working_gpu():
    """A broken CUDA context would fail all later tests, so its process ends and pytest-xdist starts another."""
    yield
    try:
        torch.zeros(1, device="cuda" if ON_GPU else "cpu").item()
    except RuntimeError:
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        raise


def tolerance_of(name):
    return LOOSE if name in MAGNIFY_ROUNDING else TOLERANCE


def flattened(arrays):
    return np.concatenate([np.asarray(array, np.float64).ravel() for array in arrays])


def outcome(job, results, gpu, interruptions=0):
    """How the weights changed, the logits, and the curve of the loss, for all runs of the job."""
    job = replace(job, gpu=gpu if ON_GPU else 0)
    for _ in range(interruptions):
        assert attempt(replace(job, checkpoint_seconds=0), StopsAfter(results.root, 3 * len(job.members))) is None
    assert attempt(job, Writer(results.root)) is None
    parts = zip(*(_stored(each, results, job.gpu, interruptions) for each in job.members), strict=True)
    return list(map(np.concatenate, parts))


def _stored(job, results, gpu, interruptions):
    record = results.record(key := job.spec.key)
    assert record.outcome != "diverged"
    assert record.provenance.device.startswith("CPU") != bool(gpu)
    assert record.resumed_from or not interruptions
    start, end = dict(job.set_up().network.named_parameters()), weights(results, key)
    return [
        flattened(end[name] - weight.detach() for name, weight in start.items()),
        flattened(array for name, array in sorted(results.predictions(key).items()) if name.endswith("/logits")),
        flattened(point.training["loss"] for point in results.history(key)),
    ]


@pytest.fixture
def compare(tmp_path_factory, record_property):
    def distances(ours, expected, tolerance):
        found = [np.linalg.norm(one - other) / np.linalg.norm(other) for one, other in zip(ours, expected, strict=True)]
        record_property("parts_per_million", float(1e6 * max(found)))
        assert all(distance < tolerance for distance in found), f"weights, logits and losses differ by {found}"

    def compare(text, *settings, tolerance=TOLERANCE, first=0, share=1, interruptions=0, graphs="auto", runs=1):
        """`first` is the share of a GPU for the run that is expected, which by default has the CPU."""
        job = first_job(tmp_path_factory.mktemp("sweep"), text.replace("lr: 1e-2", "lr: 1e-3"), *SHORT, *settings)
        assert len(job.members) == runs
        one, other = (Results(tmp_path_factory.mktemp("results")) for _ in range(2))
        tested, plain = (replace(job, gpu_options=job.gpu_options._replace(cuda_graphs=on)) for on in (graphs, False))
        distances(outcome(tested, one, share, interruptions), outcome(plain, other, first), tolerance)

    return compare


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("how", ["mlp", "cnn and resumed", "cnn and cuda_graphs"])
def test_an_algorithm(compare, name, how):
    # Each device has a generator of its own, so dropout would differ.
    texts = [text.replace("discriminator_dropout: 0.1", "discriminator_dropout: 0") for text in cases_of(name)]
    tolerance = tolerance_of(name)
    if how == "mlp":
        for text in texts:
            compare(text, *THREE_ENVIRONMENTS, tolerance=tolerance)
    else:
        interruptions, graphs = 2 * ("resumed" in how), "graphs" in how or "auto"
        compare(texts[0], *THREE_ENVIRONMENTS, CNN, tolerance=tolerance, interruptions=interruptions, graphs=graphs)


@pytest.mark.parametrize(
    "setting",
    [
        "sam=0.05",
        "average={use: sma, start_step: 2}",
        "average={use: ema, decay: 0.5}",
        "average={use: swad, every: 1}",
        "sampler=pooled",
        "sampler=class_balanced",
        "envs_per_step=2",
        "batch_size=full",
        "augment=true",
        "clip_grad_norm=0.1",
        "head_only_steps=2",
        "best=id_valid/nll",
        "stop={metric: id_valid/acc, above: 0.9, every: 2}",
        "resident_data=false",
    ],
)
@pytest.mark.parametrize("interruptions", [0, 2])
def test_a_setting(compare, setting, interruptions):
    compare(TINY, *THREE_ENVIRONMENTS, CNN, setting, interruptions=interruptions)


@pytest.mark.parametrize(
    "setting",
    [
        "optimizer=adam",
        "optimizer=adamw",
        "precision=float32",
        "precision=tf32",
        "precision=bfloat16",
        "precision=auto",
    ],
)
def test_a_setting_that_rounds_more(compare, setting):
    compare(TINY, *THREE_ENVIRONMENTS, CNN, setting, tolerance=LOOSE, interruptions=2)


@pytest.mark.parametrize("graphs", [False, True])
def test_a_resnet_with_live_batch_norm_and_its_average(compare, graphs):
    settings = ("max_steps=2", "lr=1e-5", "batch_size=16", "average={use: ema, bn_batches: 2}", "model.freeze_bn=false")
    compare(
        sweep_of("IB-IRM"), "train_envs=[0, 15]", "test_envs=[75]", RESNET, *settings, tolerance=LOOSE, graphs=graphs
    )


@pytest.mark.parametrize("graphs", [False, True])
def test_a_resnet_with_frozen_batch_norm(compare, graphs):
    compare(TINY, "train_envs=[0, 15]", "test_envs=[75]", RESNET, "model.freeze_bn=true", graphs=graphs)


@pytest.mark.parametrize("name", ["IRMv1", "DANN"])
def test_a_compiled_network_in_mixed_precision(tmp_path, name):
    settings = (CNN, "augment=true", "model.dropout=0.2", "precision=auto")
    [job] = jobs_of(tmp_path, sweep_of(name), *THREE_ENVIRONMENTS, *SHORT, *settings, "lr=1e-3")[1]
    device = devices.take_device(ON_GPU)
    ours, warnings, _ = moved(job, devices.GpuOptions(cuda_graphs=True, compile=True), device)
    expected = moved(job, devices.NO_GPU_OPTIONS, device)[0]
    assert not warnings and (ours - expected).norm() < LOOSE * expected.norm()


@pytest.mark.parametrize(("name", "graphs"), [("ERM", False), ("ERM", "auto"), ("GroupDRO", True), ("BIRM", True)])
@pytest.mark.parametrize("interruptions", [0, 2])
def test_neither_resuming_nor_a_graph_changes_dropout(compare, name, graphs, interruptions):
    settings = ("model.dropout=0.5", *PAST_COMPARISONS)
    compare(sweep_of(name), *settings, tolerance=1e-5, first=1, interruptions=interruptions, graphs=graphs)


@pytest.mark.parametrize("name", REPLAYED)
def test_a_whole_pass_that_is_replayed(compare, name):
    for text in source_only_cases_of(name):
        compare(text, *THREE_ENVIRONMENTS, *PAST_COMPARISONS, tolerance=tolerance_of(name), first=1, graphs="auto")


def test_a_small_model_replays_graphs_on_both_sides_of_a_warm_up(compare, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    text = sweep_of("IRMv1", "{warmup_steps: 7, penalty_weight: 100}")
    compare(text, CNN, *PAST_COMPARISONS, tolerance=1e-3, first=1, graphs="auto")
    assert len(replays) == 14 * ON_GPU


@pytest.mark.parametrize("name", STACKED)
def test_a_stack_that_is_resumed(compare, name):
    compare(
        four_that_differ(name),
        *THREE_ENVIRONMENTS,
        "stack_size=4",
        tolerance=tolerance_of(name),
        runs=4,
        interruptions=1,
    )


def test_several_rules_and_averages_on_one_network(compare):
    compare(watched(), *THREE_ENVIRONMENTS, CNN, runs=len(WAYS))


def test_balanced_groups(compare, tmp_path):
    text = annotated_sweep(tmp_path, **spurious()).replace("annotated.", f"{tmp_path}/annotated.")
    compare(text, "sampler=group_balanced", share=0.25)


@pytest.mark.parametrize("resident_data", ["auto", "false"])
def test_streamed_images_in_colour(compare, tmp_path, resident_data):
    random = np.random.default_rng(0)
    for folder in (tmp_path / environment / label for environment in "ABC" for label in ("cat", "dog")):
        folder.mkdir(parents=True)
        for number in range(10):
            Image.fromarray(random.integers(256, size=(20, 24, 3), dtype=np.uint8)).save(folder / f"{number}.png")
    dataset = f"Mine: {{use: ImageFolder, root: {tmp_path}, image_size: 12, test_envs: [C], keep_decoded: false}}"
    settings = (CNN, "augment=true", "eval_augment=true", f"resident_data={resident_data}")
    compare(TINY.replace("RotatedDigits: {}", dataset), *settings)


@pytest.mark.parametrize("first_gpu", [0, 1])
def test_a_checkpoint_continues_on_the_other_kind_of_device(tmp_path, first_gpu):
    sweep_plan, [job] = jobs_of(tmp_path, TINY, *SHORT, CNN, "optimizer=adam", "lr=1e-3", "checkpoint_seconds=0")
    attempt(replace(job, gpu=first_gpu * ON_GPU), StopsAfter(sweep_plan.results.root, reports=3))
    moved = outcome(job, sweep_plan.results, 1 - first_gpu)[0]
    assert sweep_plan.results.record(job.spec.key).resumed_from
    expected = outcome(job, Results(tmp_path / "whole"), 0)[0]
    assert np.linalg.norm(moved - expected) < LOOSE * np.linalg.norm(expected)


@pytest.mark.parametrize("view", [0, 1])
@pytest.mark.parametrize(
    "backbone", [{"name": "test_resnet"}, {"name": "test_vit", "img_size": 32}], ids=["resnet", "vit"]
)
def test_a_frozen_backbone_gives_the_same_features_also_after_an_interruption(tmp_path, monkeypatch, backbone, view):
    monkeypatch.setattr(extraction, "BLOCK_ROWS", 80)
    pixels = np.random.default_rng(0).integers(256, size=(89, 32, 32, 3), dtype=np.uint8)
    network = Timm(**backbone, pretrained=False, frozen=True).extractor(Images((3, 32, 32)), None)
    width = network(torch.zeros(1, 3, 32, 32)).shape[1]
    images = extraction.images_in_view(pixels, None, view, DEFAULT_AUGMENTATION)

    def features(path, gpu):
        extraction.extract(network, width, images, path, devices.take_device(gpu), "")
        return np.load(path)

    expected, found = features(tmp_path / "cpu.npy", 0), features(path := tmp_path / "gpu.npy", ON_GPU)
    # TF32 would miss this by a factor of ten or more.
    assert np.linalg.norm(found - expected) < 2e-5 * np.linalg.norm(expected)
    os.truncate(path, path.stat().st_size - 10)
    np.testing.assert_array_equal(features(path, ON_GPU), found)


def test_a_head_on_a_frozen_backbone(compare):
    frozen = "model={use: timm, name: test_resnet, pretrained: false, frozen: true, views: 1}"
    compare(TINY, frozen, "train_envs=[0]", "test_envs=[75]", "augment=true")


def test_a_loaded_model_gives_the_same_logits(tmp_path):
    results, [record] = train(tmp_path, TINY, *SHORT, CNN)
    model = load_model(record["key"], results.root)
    images = np.random.default_rng(0).integers(256, size=(40, 16, 16, 1), dtype=np.uint8)
    expected = model.logits(images)
    np.testing.assert_allclose(model.to(devices.take_device(ON_GPU)).logits(images), expected, atol=2e-5)
