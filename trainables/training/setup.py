"""Before a run trains: split its data, and build its network and the algorithm's modules."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ...datasets.base import Data, Examples, Splits
from ...datasets.core.errors import InputError
from ...datasets.core.options import is_built_in
from ...datasets.core.streams import stream_seed
from ...datasets.inputs import InputKind
from ...datasets.loading.batches import Batch, Feed, training_batch
from ...datasets.loading.contents import file_orders, sorted_by_content
from ...datasets.loading.features import Features, FeatureSwap
from ...datasets.loading.halves import halve_validation
from ...datasets.loading.oracle import divide_tested, without_shared
from ...datasets.loading.samplers import Sampler
from ...datasets.loading.splits import scored_augmented, split, with_inputs
from ..algorithms import Algorithm, Shapes
from ..algorithms.base import defines
from ..backend.chunks import chunks_are_exact
from ..backend.isolation import probe_scoring
from ..backend.seeding import seed_globals
from ..code_tracking.own_metrics import scoring_with
from ..metrics import ORACLE_SPLIT
from ..metrics.scoring import Scoring
from ..models import Network
from ..models.backbones import frozen_backbone
from ..settings import Settings
from ..spec import Spec
from .stages import Stage, stages_of
from .suitability import check_data, check_images, check_network


@dataclass
class Setup:
    """A spec with its data opened and its networks built."""

    spec: Spec
    data: Data
    splits: Splits
    sampler: Sampler
    algorithm: Algorithm
    """A copy, so that nothing that a user's class keeps on itself passes from one run to the next."""
    network: Network
    modules: nn.ModuleDict
    chunk: int | None
    """Examples that a CPU core takes at a time. None keeps the batch whole."""
    one_thread: bool
    """The model could be taken in chunks, but not under this algorithm. On one thread, cores still do not matter."""
    stages: list[Stage]
    refit_examples: dict[str, Examples]
    """By environment, the half of the validation data that `refit_head` gets. It is in none of the splits."""
    preprocessing: dict[str, Any] | None
    """What the dataset fitted on the training examples. The splits' inputs have it applied; those of `data` do not."""

    @property
    def scoring(self) -> Scoring:
        return scoring_with(self.spec.settings.own_metrics, self.data.classes, self.data.attributes)

    @property
    def kind(self) -> InputKind:
        """Of what the network gets: under a frozen backbone, its features."""
        return self.splits["id_train"][self.spec.train_envs[0]].kind

    @property
    def precision(self) -> str:
        """TF32 holds the 8 bits of a pixel, but could lose the detail of other inputs, such as a weak signal."""
        asked = self.spec.settings.precision
        return "strict_float32" if asked == "float32" and not self.kind.fits_tf32 else asked

    @property
    def saved_orders(self) -> dict[tuple[str, str], np.ndarray]:
        """Where predictions are saved in another order than they are made in. Users pair them with their rows."""
        return file_orders(self.data, self.splits) if self.spec.sorts_rows and not self.network.reads_batch else {}

    def threads(self, cores: int) -> int:
        return 1 if self.one_thread else cores

    def batch(self, seed: int, number: int, feed: Feed) -> Batch:
        """Training examples in the size, and with the augmentation, that the run's settings ask for."""
        return training_batch(self.sampler, self.spec.settings.augment, seed, number, feed, len(self.data.classes))


class _RunData(NamedTuple):
    """The fields of `Setup` that do not depend on the networks."""

    data: Data
    splits: Splits
    sampler: Sampler
    refit_examples: dict[str, Examples]
    preprocessing: dict[str, Any] | None


def sampler_for(settings: Settings, splits: Splits) -> Sampler:
    return Sampler(
        splits["id_train"],
        None if settings.batch_size == "full" else settings.batch_size,
        settings.sampler or "per_environment",
        None if settings.envs_per_step == "all" else settings.envs_per_step,
    )


def splits_of(spec: Spec, data: Data) -> Splits:
    return _divide(spec, data)[1]


def _divide(spec: Spec, data: Data) -> tuple[dict[str, Examples], Splits]:
    """Any examples on which the algorithm refits its head, and the splits that are scored."""
    fraction, data = spec.settings.valid_fraction, sorted_by_content(data) if spec.sorts_rows else data
    splits = split(data, spec.train_envs, spec.test_envs, fraction, spec.seed, spec.unseen_envs, spec.valid_envs)
    if spec.tests_select:
        splits["ood_test"] = without_shared(data, splits["ood_test"])
    if (share := spec.settings.oracle_fraction) and spec.test_envs:
        splits["ood_test"], splits[ORACLE_SPLIT] = divide_tested(data, splits["ood_test"], share, spec.seed)
    return halve_validation(data, splits, spec.seed) if defines(spec.algorithm, "refit_head") else ({}, splits)


def _open_data(spec: Spec, data_entry: Path, features: Features | None) -> _RunData:
    settings, data = spec.settings, spec.dataset.load(data_entry, spec.seed)
    refit_examples, splits = _divide(spec, data)
    if preprocessed := spec.dataset.fit_preprocessing(data_entry, list(splits["id_train"].values())):
        refit_examples = with_inputs(refit_examples, preprocessed.inputs)
        splits = {name: with_inputs(environments, preprocessed.inputs) for name, environments in splits.items()}
    if frozen_backbone(spec.model):
        assert features, "a frozen backbone's features are extracted before its runs start"
        if preprocessed:
            raise InputError("this dataset's inputs are fitted to each run, so their features cannot be cached")
        swap = FeatureSwap(data, features)
        refit_examples, splits = swap(refit_examples), {name: swap(envs) for name, envs in splits.items()}
    else:
        check_images(spec, splits["id_train"][spec.train_envs[0]])
    fitted = preprocessed.fitted if preprocessed else None
    return _RunData(data, splits, sampler_for(settings, splits), refit_examples, fitted)


def set_up(
    spec: Spec,
    data_entry: Path,
    weights_entry: Path | None,
    features: Features | None = None,
    same_data: Setup | None = None,
) -> Setup:
    """Raises InputError if the data or the networks do not suit the spec. A frozen backbone needs `features`.

    `same_data` is the setup of a run with the same splits and batches, which the two then share.
    """
    opened, settings = same_data or _open_data(spec, data_entry, features), spec.settings
    data, splits, sampler, refit_examples = opened.data, opened.splits, opened.sampler, opened.refit_examples
    if settings.augment:
        splits = scored_augmented(splits, spec.seed if settings.eval_augment else None, settings.augment)
    kind = splits["id_train"][spec.train_envs[0]].kind
    check_data(spec, splits, sampler, data.classes)
    seed_globals(stream_seed(spec.seed, "weights"), torch.device("cpu"))
    network = spec.model.build_for(kind, data.classes)
    check_network(spec, network, kind.shape)
    if weights_entry:
        spec.model.load_pretrained(network, weights_entry)
    chunk = spec.model.chunk(kind.shape) if chunks_are_exact(network) else None

    seed_globals(stream_seed(spec.seed, "modules"), torch.device("cpu"))
    algorithm = spec.algorithm.model_copy(deep=True)
    shapes = Shapes(kind, len(data.classes), len(sampler.pools), sampler.smallest_part, network)
    if not isinstance(network := algorithm.adapt_network(shapes), Network):
        raise InputError(f"{type(algorithm).__name__}.adapt_network must return a Network")
    modules = _modules(algorithm, replace(shapes, network=network))
    network.is_built_in = is_built_in(type(spec.model)) and is_built_in(type(algorithm))
    if not network.is_built_in:
        probe_scoring(network, kind)
    network.reads_batch |= bool(network.context_size)
    whole = algorithm.whole_graph or not chunks_are_exact(network)
    one_thread, chunk, stages = bool(whole and chunk), None if whole else chunk, stages_of(algorithm, settings)
    fitted = opened.preprocessing
    return Setup(
        spec, data, splits, sampler, algorithm, network, modules, chunk, one_thread, stages, refit_examples, fitted
    )


def _modules(algorithm: Algorithm, shapes: Shapes) -> nn.ModuleDict:
    name, built = type(algorithm).__name__, algorithm.build_modules(shapes)
    try:
        modules = nn.ModuleDict(dict(built))
    except (TypeError, KeyError, ValueError) as error:
        raise InputError(f"{name}.build_modules must return {{name: nn.Module}}: {error}") from None
    if "network" in modules:
        raise InputError(f"in {name}.build_modules, the name `network` is taken")
    if not set(modules.parameters()).isdisjoint(shapes.network.parameters()):
        raise InputError(f"{name}.build_modules returns a part of the network itself. Copy it, or use frozen_copy")
    if unknown := algorithm.optimizer_options().keys() - {"network", *modules}:
        raise InputError(f"{name}.optimizer_options names {min(unknown)!r}, which build_modules does not return")
    return modules
