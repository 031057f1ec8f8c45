"""Dividing environments into the splits `id_train`, `id_valid`, `ood_valid` and `ood_test`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..base import Data, Examples, Splits
from ..core.augmentation import Augmentation
from ..core.errors import InputError
from ..core.streams import stream
from ..inputs import Inputs
from .roles import Roles, assigned, clusters_of, leaks

COPIES_ADVICE = (
    " Copies count once, and copies of test examples are left out. "
    "If equal inputs are different examples, set `find_copies: false` in the dataset."
)
UNITS_ADVICE = (
    " The examples of a unit count once, and units that are also tested are left out. "
    "If each environment numbers its units by itself, add its name to them."
)
FEW_ADVICE = " Leave it out of `train_envs`, or give its examples to another environment."
UNPLACED, TRAINS, VALIDATES = range(3)


def split(
    data: Data,
    train_envs: list[str],
    test_envs: list[str],
    valid_fraction: float,
    seed: int,
    unseen: Sequence[str] = (),
    valid_envs: Sequence[str] = (),
) -> Splits:
    """Copies of an example stay on one side, as does a unit. Whatever is also in a later split is left out.

    The `unseen` environments count as tested, but are not returned.
    """
    splits, clusters = assigned(data, Roles(train_envs, valid_envs, [*test_envs, *unseen])), clusters_of(data)
    sizes = {name: len(examples) for name, examples in splits["id_train"].items()}
    if data.views:
        # Disjoint shares, or an example that validates in one environment would train in another.
        splits["id_train"] = {
            name: examples.take(stream(seed, "deal").permutation(len(examples))[position :: len(train_envs)])
            for position, (name, examples) in enumerate(splits["id_train"].items())
        }
    advice = "" if clusters is None else COPIES_ADVICE if data.units is None else UNITS_ADVICE
    if clusters is not None:
        splits = _without_leaks(splits, clusters, advice)
    is_official = bool(splits["id_valid"])
    if not is_official:
        splits["id_train"], splits["id_valid"] = hold_out(splits["id_train"], clusters, valid_fraction, seed)
    for name, size in sizes.items():
        if not len(splits["id_train"][name]) or (valid_fraction and not is_official and name not in splits["id_valid"]):
            how = "to train on" if is_official else f"to split with valid_fraction {valid_fraction:g}"
            raise InputError(f"environment {name!r} has {size} examples, too few {how}.{advice}{FEW_ADVICE}")
    splits["ood_test"] = {name: splits["ood_test"][name] for name in test_envs}
    return {name: environments for name, environments in splits.items() if environments}


def _without_leaks(splits: Splits, clusters: np.ndarray, advice: str) -> Splits:
    masks = leaks(splits, clusters)
    for split in ("id_valid", "ood_valid"):
        for name, mask in masks[split].items():
            if mask.all():
                raise InputError(f"all of environment {name!r} in {split} is also in a later split.{advice}")
    return {
        split: {name: examples.take(np.flatnonzero(~masks[split][name])) for name, examples in environments.items()}
        for split, environments in splits.items()
    }


def hold_out(
    environments: dict[str, Examples], clusters: np.ndarray | None, fraction: float, seed: int
) -> tuple[dict[str, Examples], dict[str, Examples]]:
    """What is left of each environment, and a random `fraction` of it, where that is not empty."""
    rest, held_out = {}, {}
    placed = np.full(0 if clusters is None else len(clusters), UNPLACED, np.int8)
    for name, examples in environments.items():
        random = stream(seed, "validation", name)
        if clusters is None:
            order, count = random.permutation(len(examples)), round(len(examples) * fraction)
            rest[name], held_out[name] = examples.take(order[count:]), examples.take(order[:count])
        else:
            rest[name], held_out[name] = _hold_out_clusters(examples, clusters, placed, fraction, random)
            placed[clusters[rest[name].rows]], placed[clusters[held_out[name].rows]] = TRAINS, VALIDATES
    return rest, {name: examples for name, examples in held_out.items() if len(examples)}


def _hold_out_clusters(
    examples: Examples, clusters: np.ndarray, placed: np.ndarray, fraction: float, random: np.random.Generator
) -> tuple[Examples, Examples]:
    """Shuffle and divide the clusters. One that an earlier environment has placed stays on that side."""
    cluster = clusters[examples.rows]
    distinct = cluster[np.sort(np.unique(cluster, return_index=True)[1])]
    distinct = distinct[random.permutation(len(distinct))]
    validating, free = placed[distinct] == VALIDATES, placed[distinct] == UNPLACED
    wanted = round(len(distinct) * fraction) - validating.sum()
    held_out = validating | (free & (free.cumsum() <= wanted))
    sorter = distinct.argsort()
    rank = sorter[np.searchsorted(distinct, cluster, sorter=sorter)]
    order = rank.argsort(kind="stable")
    validates = held_out[rank[order]]
    return examples.take(order[~validates]), examples.take(order[validates])


def with_inputs(environments: dict[str, Examples], inputs: Inputs) -> dict[str, Examples]:
    return {name: replace(examples, all_inputs=inputs) for name, examples in environments.items()}


def scored_augmented(splits: Splits, seed: int | None, augmentation: Augmentation) -> Splits:
    """As DomainBed scores: the training environments on augmented images. With no seed, on clean ones like the rest."""
    return {
        split: {
            name: examples
            if not split.startswith("id_")
            else replace(examples, scoring_seed=seed, scoring_augmentation=augmentation)
            for name, examples in environments.items()
        }
        for split, environments in splits.items()
    }


def sample(splits: Splits, size: int, seed: int) -> Splits:
    """At most `size` examples of each environment, the same at every step."""
    return {
        split: {
            name: examples.take(stream(seed, "curves", split, name).permutation(len(examples))[:size])
            for name, examples in environments.items()
        }
        for split, environments in splits.items()
    }
