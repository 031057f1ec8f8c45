"""Training in plain torch, for a formula to be stated in, and its comparison with the real trainer."""

import copy
from dataclasses import dataclass

import torch
from support import TINY, jobs_of
from torch.nn.functional import cross_entropy

from shiftsweep.datasets.core.streams import stream, stream_seed
from shiftsweep.datasets.loading.batches import training_batch
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.datasets.loading.samplers import Sampler
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.training.setup import set_up
from shiftsweep.trainables.training.trainer import RunTrainer

THREE_ENVIRONMENTS = ("train_envs=[0, 30, 60]", "test_envs=[75]")


def sweep_of(name, options="{}"):
    return TINY.replace("ERM: {}", f"{name}: {options}")


def setup_of(folder, text, *overrides):
    [job] = jobs_of(folder, text, *overrides)[1]
    return set_up(job.spec, job.data_entry, None)


@dataclass
class Reference:
    """What a formula's `update(reference)` gets at each step. It must update `network` and `modules` in place."""

    options: object
    """The algorithm, to read its options from. A formula calls none of its methods."""
    settings: object
    network: torch.nn.Module
    modules: torch.nn.ModuleDict
    state: dict
    number: int = 0
    batches: list = None
    """(inputs, labels) for each environment."""
    unlabelled: object = None
    """Inputs of the one test environment."""
    random: object = None
    """Gives the draws that the algorithm gets. So does torch's global generator."""

    def new_optimizer(self, parameters, **options):
        """Of the run's kind and with its settings, unless `options` say otherwise."""
        options = {"lr": self.settings.lr, "weight_decay": self.settings.weight_decay} | options
        if self.settings.optimizer == "sgd":
            options.pop("betas", None)
            return torch.optim.SGD(parameters, momentum=self.settings.momentum, **options)
        return torch.optim.Adam(parameters, **options)

    def optimizer(self, name="all", parameters=None, **options):
        """The optimizer of that name, made on first use. To restart it, delete it from `state`."""
        if name not in self.state:
            parameters = [*self.network.parameters(), *self.modules.parameters()] if parameters is None else parameters
            self.state[name] = self.new_optimizer([each for each in parameters if each.requires_grad], **options)
        return self.state[name]

    def descend(self, loss, optimizer=None):
        optimizer = optimizer or self.optimizer()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def outputs(self):
        """(logits, features, labels) for each environment."""
        return [(*self.network(inputs), labels) for inputs, labels in self.batches]

    def aligned_features(self):
        """Each environment's, and under the option `unlabelled` the target's."""
        inputs = [inputs for inputs, _ in self.batches] + [self.unlabelled] * bool(self.options.unlabelled)
        return [self.network(each)[1] for each in inputs]

    def risks(self):
        return torch.stack([cross_entropy(logits, labels) for logits, _, labels in self.outputs()])


def changes_by_both(setup, update, steps=5, chunk=5):
    """How far each weight and buffer has moved, under the real trainer and under `update`."""
    settings, seed = setup.spec.settings, setup.spec.seed
    ours = torch.nn.ModuleList([setup.network, setup.modules])
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours.state_dict())
    reference = Reference(setup.spec.algorithm, settings, theirs[0].train(), theirs[1], {})
    # Small chunks, which cut across the environments.
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk and chunk, 2) as engine:
        trainer = RunTrainer(setup, engine)
        for number in range(1, steps + 1):
            trainer.update()
            batch = training_batch(Sampler(setup.splits["id_train"], settings.batch_size), None, seed, number, Feed())
            reference.batches = list(zip(batch.inputs.split(batch.sizes), batch.labels.split(batch.sizes), strict=True))
            [tested] = setup.splits["ood_test"].values()
            drawn = stream(stream_seed(seed, "unlabelled"), "batch", "pooled", number)
            places = drawn.integers(len(tested), size=batch.sizes[0])
            reference.unlabelled = Feed()(tested.take(tested.content_order[places]))
            reference.number, reference.random = number, stream(seed, "algorithm", number)
            torch.manual_seed(stream_seed(seed, "step", number))
            update(reference)
    return [
        {name: (value - start[name]).float() for name, value in each.state_dict().items()} for each in (ours, theirs)
    ]


def distance(ours, theirs):
    """The largest relative difference over the tensors. One that hardly moves is measured against the others' moves."""
    floor = 1e-2 * max(change.norm() for name, change in theirs.items() if "num_batches" not in name)
    return max(((ours[name] - change).norm() / (change.norm() + floor)).item() for name, change in theirs.items())
