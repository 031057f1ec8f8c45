"""Before a run trains: split its data, and build its network and the algorithm's modules.

It refuses a run that would train but give a misleading number.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import ValidationError
from torch import nn

from ...datasets.base import Data, Examples, Splits
from ...datasets.core.errors import InputError
from ...datasets.core.options import is_built_in
from ...datasets.core.streams import stream_seed
from ...datasets.inputs import InputKind, Texts, Vectors
from ...datasets.loading.augment import Augmenter, apply_augmentation
from ...datasets.loading.batches import Batch, UnlabelledBatch, training_batch
from ...datasets.loading.copies import file_orders, sorted_by_content
from ...datasets.loading.features import Features, FeatureSwap
from ...datasets.loading.feed import Feed
from ...datasets.loading.samplers import Sampler
from ...datasets.loading.splits import (
    divide_tested,
    halve_validation,
    scored_augmented,
    set_aside,
    split,
    unlabelled_besides,
    with_inputs,
    without_labels,
    without_shared,
)
from ..algorithms import Algorithm, Shapes
from ..algorithms.base import defines, reads_unlabelled
from ..algorithms.traits import Traits, traits_of
from ..backend.body import precision_for
from ..backend.chunks import chunks_are_exact
from ..backend.isolation import probe_scoring
from ..backend.process_state import seed_globals
from ..code_tracking.own_metrics import scoring_with
from ..metrics import ORACLE_SPLIT
from ..metrics.scoring import Scoring
from ..models import Network
from ..models.backbones import frozen_backbone
from ..models.base import require_channels_first
from ..settings import Settings
from ..spec import Spec

_REFIT, _UNLABELLED = "refit", "unlabelled"


@dataclass(frozen=True)
class Stage:
    """An algorithm may first train a network that it then discards. Each stage is set up as a run of its own."""

    steps_before: int
    settings: Settings
    """They count steps from the start of this stage, and `max_steps` is its length."""

    @classmethod
    def of(cls, settings: Settings, steps_before: int, length: int) -> Self:
        """A step schedule drops at the same shares of each stage as it would of the whole run."""
        drops = [max(1, round(drop * length / settings.max_steps)) for drop in settings.lr_schedule.steps]
        schedule = settings.lr_schedule.model_copy(update={"steps": drops}) if drops else settings.lr_schedule
        return cls(steps_before, settings.model_copy(update={"max_steps": length, "lr_schedule": schedule}))


def stages_of(algorithm: Algorithm, settings: Settings) -> list[Stage]:
    """One or two, of which only the last is scored. Raises ValueError if it is too short."""
    if not (first := algorithm.first_stage_steps(settings.max_steps)):
        return [Stage(0, settings)]
    split = f"its first stage takes {first} of {settings.max_steps} steps"
    if not 0 < first < settings.max_steps:
        raise ValueError(f"{split}, but each of its two stages needs a step or more")
    last = Stage.of(settings, first, settings.max_steps - first)
    try:
        Settings.model_validate(dict(last.settings))
    except ValidationError as error:
        raise ValueError(f"{split}, and in the rest {error.errors()[0]['ctx']['error']}") from None
    return [Stage.of(settings, 0, first), last]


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
    unlabelled: dict[str, Examples]
    """By environment: what `unlabelled_fraction` sets aside, and the data that has no labels. It is in no split."""
    preprocessing: dict[str, Any] | None
    """What the dataset fitted on the training examples. The splits' inputs have it applied; those of `data` do not."""
    is_guarded: bool
    """Each step is checked for the mistakes in `guards.py`. That takes time, which built-in code is spared."""

    @property
    def traits(self) -> Traits:
        return traits_of(self.spec.algorithm, self.spec.settings.max_steps)

    @property
    def scoring(self) -> Scoring:
        return scoring_with(self.spec.settings.own_metrics, self.data.classes, self.data.attributes)

    @property
    def kind(self) -> InputKind:
        """Of what the network gets: under a frozen backbone, its features."""
        return self.splits["id_train"][self.spec.train_envs[0]].kind

    @property
    def precision(self) -> str:
        return precision_for(self.spec.settings.precision, self.kind)

    @property
    def saved_orders(self) -> dict[tuple[str, str], np.ndarray]:
        """Where predictions are saved in another order than they are made in. Users pair them with their rows."""
        return file_orders(self.data, self.splits) if self.spec.sorts_rows and not self.network.reads_batch else {}

    @cached_property
    def unlabelled_sampler(self) -> Sampler | None:
        """For an algorithm that reads them: as one pool, the inputs that are not scored, or else those that are."""
        if not reads_unlabelled(self.spec.algorithm):
            return None
        seen = self.unlabelled or {name: without_labels(each) for name, each in self.splits["ood_test"].items()}
        seen, size = {name: each.take(each.content_order) for name, each in seen.items()}, self.spec.settings.batch_size
        return Sampler(seen, None if size == "full" else size, "pooled", envs_per_step=1)

    def threads(self, cores: int) -> int:
        return 1 if self.one_thread else cores

    def batch(self, seed: int, number: int, feed: Feed, apply: Augmenter = apply_augmentation) -> Batch:
        """Training examples in the size, and with the augmentation, that the run's settings ask for."""
        augmentation, classes = self.spec.settings.augment, len(self.data.classes)
        batch = training_batch(self.sampler, augmentation, seed, number, feed, classes, apply)
        if not (sampler := self.unlabelled_sampler):
            return batch
        target = training_batch(sampler, augmentation, stream_seed(seed, _UNLABELLED), number, feed, apply=apply)
        return batch.replace(unlabelled=UnlabelledBatch(target.inputs, target.originals, target.augmentation))


class _RunData(NamedTuple):
    """The fields of `Setup` that do not depend on the networks."""

    data: Data
    splits: Splits
    sampler: Sampler
    refit_examples: dict[str, Examples]
    unlabelled: dict[str, Examples]
    preprocessing: dict[str, Any] | None


def sampler_for(settings: Settings, splits: Splits) -> Sampler:
    return Sampler(
        splits["id_train"],
        None if settings.batch_size == "full" else settings.batch_size,
        settings.sampler or "per_environment",
        None if settings.envs_per_step == "all" else settings.envs_per_step,
    )


def splits_of(spec: Spec, data: Data) -> Splits:
    return {name: each for name, each in _divide(spec, data).items() if name not in (_REFIT, _UNLABELLED)}


def _divide(spec: Spec, data: Data) -> Splits:
    """The splits that are scored, and any that are set aside from them."""
    fraction, data = spec.settings.valid_fraction, sorted_by_content(data) if spec.sorts_rows else data
    splits = split(data, spec.train_envs, spec.test_envs, fraction, spec.seed, spec.unseen_envs, spec.valid_envs)
    if spec.tests_select:
        splits["ood_test"] = without_shared(data, splits["ood_test"])
    if (share := spec.settings.unlabelled_fraction) and spec.test_envs:
        splits["ood_test"], splits[_UNLABELLED] = set_aside(data, splits["ood_test"], share)
    if data.unlabelled and (reads_unlabelled(spec.algorithm) or spec.settings.adapt):
        splits[_UNLABELLED] = splits.get(_UNLABELLED, {}) | unlabelled_besides(data, splits.get("ood_test", {}))
    if (share := spec.settings.oracle_fraction) and spec.test_envs:
        splits["ood_test"], splits[ORACLE_SPLIT] = divide_tested(data, splits["ood_test"], share, spec.seed)
    if defines(spec.algorithm, "refit_head"):
        fitted, splits = halve_validation(data, splits, spec.seed)
        splits[_REFIT] = fitted
    return splits


def _open_data(spec: Spec, data_entry: Path, features: Features | None) -> _RunData:
    settings, data = spec.settings, spec.dataset.load(data_entry, spec.seed)
    splits = _divide(spec, data)
    if preprocessed := spec.dataset.fit_preprocessing(data_entry, list(splits["id_train"].values())):
        splits = {name: with_inputs(environments, preprocessed.inputs) for name, environments in splits.items()}
    if frozen_backbone(spec.model):
        assert features, "a frozen backbone's features are extracted before its runs start"
        if preprocessed:
            raise InputError("this dataset's inputs are fitted to each run, so their features cannot be cached")
        swap = FeatureSwap(data, features)
        splits = {name: swap(envs) for name, envs in splits.items()}
    else:
        check_images(spec, first := splits["id_train"][spec.train_envs[0]])
        if (tokens := spec.model.encode(first.all_inputs)) is not first.all_inputs:
            splits = {name: with_inputs(environments, tokens) for name, environments in splits.items()}
    fitted = preprocessed.fitted if preprocessed else None
    refit_examples, unlabelled = splits.pop(_REFIT, {}), splits.pop(_UNLABELLED, {})
    return _RunData(data, splits, sampler_for(settings, splits), refit_examples, unlabelled, fitted)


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
    if settings.test_classes == "present":
        splits = _among_present_classes(data, splits)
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
    whole = not (traits_of(spec.algorithm, settings.max_steps).chunks and chunks_are_exact(network))
    one_thread, chunk, stages = bool(whole and chunk), None if whole else chunk, stages_of(algorithm, settings)
    return Setup(
        *(spec, data, splits, sampler, algorithm, network, modules, chunk, one_thread, stages, refit_examples),
        unlabelled=opened.unlabelled,
        preprocessing=opened.preprocessing,
        is_guarded=not network.is_built_in,
    )


def _among_present_classes(data: Data, splits: Splits) -> Splits:
    """Those of the whole environment count, so that they do not depend on how a seed divides it."""

    def restricted(name: str, examples: Examples) -> Examples:
        present = np.bincount(data.environments[name].labels, minlength=len(data.classes)) > 0
        if present.sum() < 2:
            raise InputError(f"{name!r} has only one class, so under `test_classes: present` no prediction is wrong")
        return replace(examples, possible_classes=present)

    held_out = {split: environments for split, environments in splits.items() if not split.startswith("id_")}
    return splits | {
        split: {name: restricted(name, examples) for name, examples in environments.items()}
        for split, environments in held_out.items()
    }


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


def check_data(spec: Spec, splits: Splits, sampler: Sampler, classes: list[str]) -> None:
    trained, tested = (
        {label for examples in splits.get(split, {}).values() for label in np.unique(examples.labels).tolist()}
        for split in ("id_train", "ood_test")
    )
    if tested and trained.isdisjoint(tested):
        names = [", ".join(classes[label] for label in sorted(labels)[:10]) for labels in (tested, trained)]
        raise InputError(
            f"no class of the test environments ({names[0]}) is among those that train ({names[1]}). "
            "Give each class one name in all environments."
        )
    size = sampler.smallest_part
    if reads_unlabelled(spec.algorithm) and spec.settings.batch_size != "full":
        # A pooled source has more than the target.
        size = min(size, spec.settings.batch_size)
    try:
        spec.algorithm.check(size, sampler.parts_per_step)
    except ValueError as error:
        raise InputError(str(error)) from None
    if spec.algorithm.needs_every_environment and sampler.leaves_some_out:
        raise InputError(f"it needs all {len(sampler.pools)} groups at each step, so raise `batch_size`")


def check_images(spec: Spec, examples: Examples) -> None:
    """The examples as the dataset gives them, before a frozen backbone turns them into features."""
    sample, kind = examples.take(slice(16)), examples.kind
    if spec.settings.augment and not kind.can_augment:
        found = "is text" if isinstance(kind, Texts) else f"has shape {kind.shape}"
        raise InputError(f"`augment` needs grey or RGB images, but an example {found}")
    if spec.model.weights_name() and getattr(spec.model, "pretrained", False) and isinstance(kind, Vectors):
        low, high = sample.inputs.min(), sample.inputs.max()
        if len(kind.shape) == 3 and not -0.1 <= low <= high <= 1.1:
            raise InputError(
                f"a pretrained network standardises pixels from 0 to 1 itself, but these run from {low:g} to "
                f"{high:g}. Save the images as uint8, or scale them to that range"
            )


def check_network(spec: Spec, network: Network, shape: tuple[int, ...]) -> None:
    if not isinstance(network, Network):
        raise InputError(f"{type(spec.model).__name__}.build must return a Network(body, head)")
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is not None and first.in_channels == shape[0]:
        require_channels_first(shape)
    learns_features = type(network) is not Network or any(p.requires_grad for p in network.body.parameters())
    is_frozen = bool(frozen_backbone(spec.model))
    if spec.algorithm.needs_learned_features and not learns_features:
        raise InputError(
            f"{type(spec.algorithm).__name__} penalises the features, but this model learns none, so that penalty "
            "would do nothing. Give the model a hidden layer" + ", with `head: {use: mlp, depth: 1}`" * is_frozen
        )
    # A model of the user's own may load its weights in `build`.
    is_random = is_frozen or (not spec.model.weights_name() and is_built_in(type(spec.model)))
    if spec.algorithm.needs_pretrained_weights and is_random:
        has_option = "random_start" in type(spec.algorithm).model_fields
        trained, cure = (
            ("the head", "Fine-tune the backbone") if is_frozen else ("this model", "Use a pretrained model")
        )
        raise InputError(
            f"{type(spec.algorithm).__name__} builds on pretrained weights, but {trained} starts from random ones. "
            f"{cure}{', or set `random_start: true` in the algorithm' if has_option else ''}"
        )
