"""What every algorithm in the registry must do. A new one needs only its module in `formulas`."""

import importlib

import pytest
import torch
from reference import THREE_ENVIRONMENTS, changes_by_both, distance, setup_of, sweep_of
from support import StopsAfter, bits, jobs_of, own_algorithm, plan, train

from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.algorithms.base import reads_unlabelled
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.metrics import lookup
from shiftsweep.trainables.training.trainer import RunTrainer
from shiftsweep.trainables.trial.attempt import attempt

pytestmark = pytest.mark.parametrize("name", ALGORITHMS)
# Three environments of 12 fill two chunks of this network and part of a third.
SMALL_CNN = ("model={use: mnist_cnn, width: 8}", "batch_size=12", "lr=1e-3")


def formula_of(name):
    return importlib.import_module(f"formulas.{ALGORITHMS[name].__module__.rpartition('.')[2]}")


def cases_of(name):
    cases = formula_of(name).CASES
    assert cases
    return [sweep_of(name, options) for options in cases]


def source_only_cases_of(name):
    """The others take no fast path."""
    return [text for text in cases_of(name) if "unlabelled" not in text]


def test_it_learns(tmp_path, name):
    text = sweep_of(name, getattr(formula_of(name), "LEARNS", "{}"))
    settings = ("model.width=32", "batch_size=16", "max_steps=150", "eval_every=150")
    _, [record] = train(tmp_path, text, "train_envs=[0, 15]", "test_envs=[30]", *settings)
    assert lookup(record["scores"], "id_valid/acc") > 0.75


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_its_update_is_its_formula(tmp_path, name, optimizer):
    """SGD shows a wrong scale, to which Adam is blind."""
    settings = (*THREE_ENVIRONMENTS, f"optimizer={optimizer}", "weight_decay=0.01")
    for text in cases_of(name):
        assert distance(*changes_by_both(setup_of(tmp_path, text, *settings), formula_of(name).update)) < 2e-3, text


def test_it_resumes_to_the_same_bits(tmp_path_factory, name):
    settings = (*THREE_ENVIRONMENTS, "max_steps=7", "eval_every=3", "eval_sample=8", "checkpoint_seconds=0")
    for text in cases_of(name):
        reference, [record] = train(tmp_path_factory.mktemp("whole"), text, *settings)
        sweep_plan, [job] = jobs_of(tmp_path_factory.mktemp("pieces"), text, *settings)
        for _ in range(4):
            attempt(job, StopsAfter(sweep_plan.results.root, reports=3))
        assert sweep_plan.results.record(job.spec.key).resumed_from >= 4
        assert bits(sweep_plan.results, job.spec.key) == bits(reference, record["key"]), text


def test_its_weights_ignore_the_number_of_cores(tmp_path, name):
    def weights_on(cores):
        setup = setup_of(tmp_path, cases_of(name)[0], *THREE_ENVIRONMENTS, *SMALL_CNN)
        with running(setup.network, torch.device("cpu"), "float32", setup.chunk, setup.threads(cores)) as engine:
            trainer = RunTrainer(setup, engine)
            for _ in range(4):
                trainer.update()
        return trainer.weights()

    torch.testing.assert_close(weights_on(1), weights_on(3), rtol=0, atol=0)


def test_a_user_s_subclass_passes_the_checks_on_users_code_and_trains_alike(tmp_path, name):
    def weights_of(text):
        setup = setup_of(tmp_path, text, *THREE_ENVIRONMENTS)
        with running(setup.network, torch.device("cpu"), "float32", setup.chunk and 5, 1) as engine:
            trainer = RunTrainer(setup, engine)
            for _ in range(5):
                trainer.update()
        return trainer.weights()

    own_algorithm(tmp_path, "pass", base=ALGORITHMS[name].__name__)
    for options in formula_of(name).CASES:
        own = sweep_of("Own", options.replace("{", "{use: own.py:Own, ", 1))
        torch.testing.assert_close(weights_of(own), weights_of(sweep_of(name, options)), rtol=0, atol=0)


def test_its_step_never_reads_from_the_device(tmp_path, name):
    """Tensors on the meta device hold no values, so anything that would make a GPU wait raises."""
    for text in cases_of(name):
        setup = setup_of(tmp_path, text, *THREE_ENVIRONMENTS)
        with running(setup.network, torch.device("meta"), "float32", setup.chunk, 1) as engine:
            trainer = RunTrainer(setup, engine)
            assert all(trainer.update()["loss"].is_meta for _ in range(5))


def test_it_trains_under_all_the_run_settings_at_once(tmp_path, name):
    settings = ["lr_schedule={use: cosine, warmup_steps: 2}", "backbone_lr_factor=0.5", "head_only_steps=2", "sam=0.05"]
    settings += ["clip_grad_norm=1", "augment={flip: false}", "l2=1e-4", "max_steps=6", "best=id_valid/nll"]
    setup = setup_of(tmp_path, cases_of(name)[0], *THREE_ENVIRONMENTS, *settings)
    start = [weight.clone() for weight in setup.network.body.parameters()]
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk, 1) as engine:
        trainer, moved = RunTrainer(setup, engine), []
        for _ in range(6):
            assert trainer.update()["loss"].isfinite()
            moved.append(not all(map(torch.equal, start, setup.network.body.parameters())))
    assert (moved[1], moved[5]) == (False, True)


def test_its_search_space_holds_only_valid_settings(tmp_path, name):
    kind = ALGORITHMS[name]
    assert kind.search_space.keys() <= kind.model_fields.keys()
    if kind.search_space:
        text = sweep_of(name, "{search_space: true}")
        if not reads_unlabelled(kind()):
            assert plan(tmp_path, text, "num_samples=2", "search={}") == []
        assert len(plan(tmp_path, text, "num_samples=10")) > 1
