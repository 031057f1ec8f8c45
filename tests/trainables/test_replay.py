"""Replayed passes against usual ones. A recording of torch's operations stands in for a CUDA graph."""

import pytest
import torch
from reference import THREE_ENVIRONMENTS, sweep_of
from support import TINY, jobs_of, own_algorithm
from test_every_algorithm import cases_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shiftsweep.trainables.backend.devices import GpuOptions
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.training.replay import STEADY, ReplayingTrainer, trainer_for

CPU = torch.device("cpu")


class Recording(TorchDispatchMode):
    """Like a CUDA graph, it repeats the same operations with the same constants, into the same memory."""

    replays = 0

    def __enter__(self):
        self.calls, self.generator = [], torch.get_rng_state()
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        torch.set_rng_state(self.generator)

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        assert function != torch.ops.aten._local_scalar_dense.default, "a graph cannot hand a value to Python"
        self.calls.append((function, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        Recording.replays += 1
        for function, arguments, options, result in self.calls:
            if not (function.is_view or torch.Tag.inplace_view in function.tags):
                for kept, new in zip(tree_leaves(result), tree_leaves(function(*arguments, **options)), strict=True):
                    if kept is not None and kept.data_ptr() != new.data_ptr():
                        kept.copy_(new.view_as(kept))


@pytest.fixture(autouse=True)
def recorded_graphs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Recording)
    monkeypatch.setattr(torch.cuda, "graph", lambda recording: recording)
    monkeypatch.setattr(Recording, "replays", 0)


def trained(job, cuda_graphs, steps):
    setup = job.set_up()
    with running(setup.network, CPU, "float32", None, 1, GpuOptions(cuda_graphs=cuda_graphs)) as engine:
        trainer = trainer_for(setup, engine)
        history = [(trainer.update(), trainer.checkpointed.penalty_weight or 0) for _ in range(steps)]
        return history, trainer.weights()


def assert_replay_changes_no_bit(folder, text, *settings):
    [job] = jobs_of(folder, text, *THREE_ENVIRONMENTS, *settings)[1]
    torch.testing.assert_close(trained(job, "auto", 9), trained(job, False, 9), rtol=0, atol=0)
    assert Recording.replays >= 7


@pytest.mark.parametrize("name", STEADY)
def test_a_steady_algorithm_gives_the_same_bits(tmp_path, name):
    for text in cases_of(name):
        assert_replay_changes_no_bit(tmp_path, text)


def test_so_do_dropout_and_the_run_settings_across_the_end_of_a_warm_up(tmp_path):
    text = sweep_of("IRMv1", "{warmup_steps: 4, penalty_weight: 50, rescale: true, reset_optimizer: true}")
    settings = ("model={use: mnist_cnn, width: 8, dropout: 0.5}", "augment=true", "l2=0.01", "clip_grad_norm=0.1")
    assert_replay_changes_no_bit(tmp_path, text, *settings, "envs_per_step=2", "lr_schedule={use: cosine}")


def replays(folder, text, *settings):
    [job] = jobs_of(folder, text, *settings)[1]
    setup = job.set_up()
    with running(setup.network, CPU, "float32", None, 1, job.gpu_options) as engine:
        return isinstance(trainer_for(setup, engine), ReplayingTrainer)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], True),
        (["cuda_graphs=false"], False),
        (["sam=0.05"], False),
        (["head_only_steps=2"], False),
        (["algorithms.ERM={use: GroupDRO}"], False),
        (["model={use: timm, name: test_resnet, pretrained: false}"], False),
        (["model={use: timm, name: test_resnet, pretrained: false}", "cuda_graphs=true"], True),
    ],
)
def test_which_runs_are_replayed(tmp_path, settings, expected):
    assert replays(tmp_path, TINY, *settings) == expected


def test_a_subclass_is_not_replayed(tmp_path):
    assert not replays(tmp_path, own_algorithm(tmp_path, "pass", base="ERM"), "algorithms.ERM=null")
