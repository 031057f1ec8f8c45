"""What differs on a GPU, as far as a CPU can show it. `test_on_a_gpu.py` needs a real card."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import TINY, StopsAfter, arrays_sweep, bits, blobs, jobs_of, own_algorithm, train, train_one, weights
from torch.utils._python_dispatch import TorchDispatchMode

from shiftsweep.datasets.base import Examples
from shiftsweep.datasets.loading.augment import apply_augmentation, draw_augmentation, join_draws
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.trainables.backend import engine
from shiftsweep.trainables.backend.devices import GpuOptions
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.training.setup import set_up
from shiftsweep.trainables.trial import attempt

SMALL = ("max_steps=6", "eval_every=2", "optimizer=sgd", "lr=1e-3", "train_envs=[0, 15]", "test_envs=[75]")
CNN = "model={use: mnist_cnn, width: 8}"


def outcome(job, device, options):
    run = train_one(set_up(job.spec, job.data_entry, None), torch.device(device), gpu_options=options)
    return run.reported.predictions | {name: tensor.numpy() for name, tensor in run.weights.items()}


@pytest.mark.parametrize("augment", [False, True])
def test_resident_data_gives_the_same_bits(tmp_path, augment):
    [job] = jobs_of(tmp_path, TINY, *SMALL, CNN, f"augment={augment}")[1]
    np.testing.assert_equal(outcome(job, "cpu", GpuOptions(resident_data=True)), outcome(job, "cpu", GpuOptions()))


def test_the_settings_reach_the_job_and_change_nothing_without_a_gpu(tmp_path_factory):
    both = ("resident_data=true", "cuda_graphs=true", "compile=true")
    assert jobs_of(tmp_path_factory.mktemp("job"), TINY, *both)[1][0].gpu_options == GpuOptions(True, True, True)
    (plain, [first]), (tuned, [second]) = (
        train(tmp_path_factory.mktemp("run"), TINY, *overrides) for overrides in ((), both)
    )
    assert first["key"] == second["key"]
    assert bits(plain, first["key"]) == bits(tuned, first["key"])


def test_arrays_stay_on_the_device_until_its_room_is_used_up():
    arrays = [np.zeros((rows, 1), np.float32) for rows in (6, 6, 4)]
    feed, examples = Feed(resident_bytes=40), [Examples(array, np.zeros(6), np.arange(4)) for array in arrays]
    for array, each in zip(arrays, examples, strict=True):
        feed(each)
        array += 1
    assert [feed(each).mean().item() for each in examples] == [0, 1, 0]


@pytest.mark.parametrize(
    ("setting", "tries"),
    [
        ([], [("auto", "auto", "auto"), (False, False, False)]),
        (["resident_data=true"], [(True, "auto", "auto"), (True, False, False)]),
        (["resident_data=true", "cuda_graphs=true", "compile=true"], [(True, True, True)]),
    ],
)
def test_a_run_that_fills_a_whole_card_goes_on_without_what_it_did_not_ask_for(tmp_path, monkeypatch, setting, tries):
    sweep_plan, [job] = jobs_of(tmp_path, TINY, *setting)
    seen, real_train = [], attempt._Trial.run

    def fits_only_without_data(trial, locate):
        seen.append(trial._job.gpu_options)
        if seen[-1].resident_data:
            raise torch.OutOfMemoryError
        return real_train(trial, locate)

    monkeypatch.setattr(attempt._Trial, "run", fits_only_without_data)
    attempt.attempt(replace(job, gpu=1), Writer(sweep_plan.results.root))
    assert seen == tries
    assert sweep_plan.results.state(job.spec.key) == ("failed" if setting else "step_limit")


@pytest.mark.parametrize(
    ("precision", "images", "training", "scoring"),
    [
        ("float32", True, (True, False), (False, False)),
        ("float32", False, (False, False), (False, False)),
        ("strict_float32", True, (False, False), (False, False)),
        ("tf32", False, (True, True), (True, True)),
        ("bfloat16", True, (False, False), (False, False)),
    ],
)
def test_where_convolutions_and_matrix_products_may_use_tf32(tmp_path, precision, images, training, scoring):
    text = TINY if images else arrays_sweep(tmp_path, *blobs())
    [job] = jobs_of(tmp_path, text, f"precision={precision}", "average={use: ema}")[1]
    setup, seen, backends = set_up(job.spec, job.data_entry, None), set(), torch.backends
    setup.network.register_forward_pre_hook(
        lambda network, _: seen.add((network.training, (backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32)))
    )
    train_one(setup, torch.device("cpu"))
    assert seen == {(True, training), (False, scoring)}


def test_strict_float32_has_a_key_of_its_own_and_on_a_cpu_the_same_bits(tmp_path):
    results, [usual] = train(tmp_path, TINY, *SMALL, CNN)
    _, [strict] = train(tmp_path, TINY, *SMALL, CNN, "precision=strict_float32")
    assert usual["key"] != strict["key"]
    assert bits(results, usual["key"]) == bits(results, strict["key"])


def test_augmenting_the_environments_together_gives_each_its_own_images():
    parts = torch.rand(12, 3, 10, 14, generator=torch.Generator().manual_seed(0)).split([1, 4, 7])
    draws = [draw_augmentation(np.random.default_rng(len(part)), len(part), 10, 14) for part in parts]
    apart = torch.cat(list(map(apply_augmentation, parts, draws)))
    torch.testing.assert_close(apply_augmentation(torch.cat(parts), join_draws(draws)), apart)


def test_a_device_augments_a_batch_once_however_many_environments_it_has(tmp_path):
    calls = Counter()

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            calls[function.__name__] += 1
            return function(*arguments, **options or {})

    [job] = jobs_of(tmp_path, TINY, "augment=true")[1]
    setup = set_up(job.spec, job.data_entry, None)
    with Counting():
        batch = setup.batch(0, 1, Feed("meta"))
    assert (len(batch.sizes), calls["grid_sampler_2d.default"]) == (5, 1)


def test_a_gradient_that_is_set_in_another_layout_reaches_the_right_weights(tmp_path_factory):
    def weights_after(gradient):
        body = f"""
        def train_step(self, trainer, batch):
            trainer.backward(batch)
            for parameter in trainer.parameters:
                parameter.grad = {gradient}
            trainer.optimizer_step()
        """
        text = own_algorithm(folder := tmp_path_factory.mktemp("run"), body)
        results, [record] = train(folder, text, *SMALL, CNN, "algorithms.ERM=null")
        return bits(results, record["key"])["weights"]

    assert weights_after("parameter.grad.contiguous()") == weights_after("parameter.grad")


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_checkpoint_continues_in_the_other_memory_layout(tmp_path_factory, monkeypatch, optimizer):
    settings = (*SMALL, CNN, f"optimizer={optimizer}", "momentum=0.9" if optimizer == "sgd" else "lr=1e-3")
    sweep_plan, [job] = jobs_of(tmp_path_factory.mktemp("moved"), TINY, *settings, "checkpoint_seconds=0")
    with monkeypatch.context() as on_a_gpu:
        on_a_gpu.setattr(engine, "fastest_layout", lambda network, device: torch.contiguous_format)
        attempt.attempt(job, StopsAfter(sweep_plan.results.root, reports=3))
    assert attempt.attempt(job, Writer(sweep_plan.results.root)) is None
    assert sweep_plan.results.record(job.spec.key).resumed_from
    whole, _ = train(tmp_path_factory.mktemp("whole"), TINY, *settings)
    moved, expected = (weights(each, job.spec.key)["body.6.weight"] for each in (sweep_plan.results, whole))
    start = job.set_up().network.state_dict()["body.6.weight"]
    assert (moved - expected).norm() < 0.03 * (expected - start).norm()
