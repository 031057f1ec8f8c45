"""Dividing environments into the splits `id_train`, `id_valid`, `ood_valid` and `ood_test`, with no leak among them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..base import Data, Examples, Splits
from ..core.errors import InputError, listing
from ..core.streams import stream, stream_seed
from ..inputs import Augmentation, Inputs
from ..storage.index import OFFICIAL_SPLITS

COPIES_ADVICE = (
    " Duplicates count once, and those of test examples are left out. "
    "If equal inputs are different examples, set `find_copies: false` in the dataset."
)
UNITS_ADVICE = (
    " The examples of a unit count once, and units that are also tested are left out. "
    "If each environment numbers its units by itself, add its name to them."
)
FEW_ADVICE = " Leave it out of `train_envs`, or give its examples to another environment."
UNPLACED, TRAINS, VALIDATES = range(3)
HALVING_ADVICE = "It needs more validation data: raise `valid_fraction`, unless the split is the dataset's own"


class Roles(NamedTuple):
    """The environments that train, that make `ood_valid` and that are tested. Official splits let them overlap."""

    train: Sequence[str]
    valid: Sequence[str]
    test: Sequence[str]


def assigned(data: Data, roles: Roles) -> Splits:
    """All four splits, before any example is left out. `id_valid` is empty unless it is official."""

    def rows_of(examples: Examples, *preferred: str) -> Examples:
        """Those in the first of these official splits that has any, or else all."""
        for name in preferred if data.official is not None else ():
            if len(found := in_official_split(data, examples, name)):
                return found
        return examples

    training = {name: (data.views or data.environments)[name] for name in roles.train}
    official_valid = {name: in_official_split(data, examples, "valid") for name, examples in training.items()}
    return {
        "id_train": {name: rows_of(examples, "train") for name, examples in training.items()},
        "id_valid": {name: examples for name, examples in official_valid.items() if len(examples)},
        "ood_valid": {name: rows_of(data.environments[name], "valid", "train") for name in roles.valid},
        "ood_test": {name: rows_of(data.environments[name], "test") for name in roles.test},
    }


def in_official_split(data: Data, examples: Examples, name: str) -> Examples:
    if data.official is None:
        return examples.take(slice(0))
    return examples.take(np.flatnonzero(data.official[examples.rows] == OFFICIAL_SPLITS.index(name)))


def official_splits(data: Data, splits: Splits) -> list[str]:
    """Those of a run's splits that lie within the dataset's own split of that kind."""
    return [
        split
        for split, environments in splits.items()
        if all(
            len(in_official_split(data, each, split.partition("_")[2])) == len(each) for each in environments.values()
        )
    ]


def clusters_of(data: Data) -> np.ndarray | None:
    """Shape (n,): a number below n that rows share if they are copies or of one unit, even by way of other rows."""
    if data.units is None or data.first_copy is None:
        return data.first_copy if data.units is None else np.asarray(data.units)
    # Imported late, since few datasets have both.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    units = np.asarray(data.units)
    links = coo_array((np.ones(len(units), bool), (units, units[data.first_copy])), shape=(units.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][units]


def leaks(splits: Splits, clusters: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    """For each split and environment, a mask of the examples whose cluster is also in a later split."""
    later, masks = np.zeros(len(clusters), bool), {}
    for split, environments in reversed(splits.items()):
        masks[split] = {name: later[clusters[examples.rows]] for name, examples in environments.items()}
        for examples in environments.values():
            later[clusters[examples.rows]] = True
    return masks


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


def halve_validation(data: Data, splits: Splits, seed: int) -> tuple[dict[str, Examples], Splits]:
    """The half to fit on, and the splits with the other half as `id_valid`. Copies and units stay on one side.

    It is for a method that learns from validation data.
    """
    if not (environments := splits.get("id_valid")):
        raise InputError("it refits its head on half of id_valid, but valid_fraction is 0")
    strata = {name: _strata(name, examples) for name, examples in environments.items()}
    every_stratum = {key: examples for own in strata.values() for key, examples in own.items()}
    halves = hold_out(every_stratum, clusters_of(data), 0.5, stream_seed(seed, "halves"))
    fitted, scored = (
        {
            name: replace(environments[name], rows=np.concatenate(rows))
            for name, own in strata.items()
            if (rows := [half[key].rows for key in own if len(half.get(key, ()))])
        }
        for half in halves
    )
    if lacking := [name for name in environments if name not in scored]:
        raise InputError(
            f"it refits its head on half of id_valid, which leaves nothing of {lacking[0]!r}. {HALVING_ADVICE}"
        )
    if absent := _classes(splits["id_train"]) - _classes(fitted):
        names = [data.classes[label] for label in sorted(absent)]
        raise InputError(
            f"{listing('it refits its head on half of id_valid, which lacks the classes', names)}\n{HALVING_ADVICE}"
        )
    if len(_classes(fitted)) < 2:
        raise InputError("it refits its head on half of id_valid, which has only one class")
    return fitted, splits | {"id_valid": scored}


def _strata(name: str, examples: Examples) -> dict[str, Examples]:
    """Each group, or class, is halved by itself, so that a rare one reaches both halves.

    Those with a single example form one stratum, or they would all fall on the same side.
    """
    pairs = np.column_stack([examples.labels, *([] if examples.attributes is None else [examples.attributes])])
    _, group, sizes = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
    group = np.where(sizes[group.ravel()] > 1, group.ravel(), -1)
    return {f"{name} {number}": examples.take(np.flatnonzero(group == number)) for number in np.unique(group)}


def _classes(environments: dict[str, Examples]) -> set[int]:
    return {label for examples in environments.values() for label in np.unique(examples.labels).tolist()}


def divide_tested(
    data: Data, tested: dict[str, Examples], fraction: float, seed: int
) -> tuple[dict[str, Examples], dict[str, Examples]]:
    """What is reported, and the `fraction` on which a protocol's oracle selects. They are divided as in training."""
    reported, for_oracle = hold_out(tested, clusters_of(data), fraction, seed)
    for name, examples in tested.items():
        if not (name in for_oracle and len(reported[name])):
            raise InputError(
                f"environment {name!r} has {len(examples)} examples, too few to split with oracle_fraction {fraction:g}"
            )
    return reported, for_oracle


def set_aside(
    data: Data, tested: dict[str, Examples], fraction: float
) -> tuple[dict[str, Examples], dict[str, Examples]]:
    """What is scored, in its order, and the `fraction` that a method may see without labels.

    It is the same for every seed, as a dataset's own unlabelled split would be. Copies and units stay on one side.
    """
    ordered = {name: examples.take(examples.content_order) for name, examples in tested.items()}
    rest, aside = hold_out(ordered, clusters_of(data), fraction, stream_seed(0, "unlabelled"))
    for name, examples in tested.items():
        if not (name in aside and len(rest[name])):
            raise InputError(
                f"environment {name!r} has {len(examples)} examples, "
                f"too few to split with unlabelled_fraction {fraction:g}"
            )
    scored = {name: each.take(np.flatnonzero(np.isin(each.rows, rest[name].rows))) for name, each in tested.items()}
    return scored, {name: without_labels(examples) for name, examples in aside.items()}


def unlabelled_besides(data: Data, tested: dict[str, Examples]) -> dict[str, Examples]:
    """The environments that have no labels, without any duplicate or unit that is also tested."""
    if (clusters := clusters_of(data)) is None:
        return data.unlabelled
    masks = leaks({"unlabelled": data.unlabelled, "ood_test": tested}, clusters)["unlabelled"]
    if emptied := [name for name, mask in masks.items() if mask.all()]:
        raise InputError(
            f"each example of the unlabelled environment {emptied[0]!r} has a duplicate or its unit in the test data. "
            "To adapt to the test inputs themselves, remove it."
        )
    return {name: examples.take(np.flatnonzero(~masks[name])) for name, examples in data.unlabelled.items()}


def without_labels(examples: Examples) -> Examples:
    """Zeros take their place, and the attributes go too, so that no method can reach either."""
    return replace(examples, all_labels=np.broadcast_to(0, examples.all_labels.shape), all_attributes=None)


def without_shared(data: Data, tested: dict[str, Examples]) -> dict[str, Examples]:
    """Without the units and copies that two of these environments have."""
    if (clusters := clusters_of(data)) is None:
        return tested
    environments = np.bincount(np.concatenate([np.unique(clusters[each.rows]) for each in tested.values()]))
    kept = {name: each.take(np.flatnonzero(environments[clusters[each.rows]] == 1)) for name, each in tested.items()}
    if emptied := [name for name, examples in kept.items() if not len(examples)]:
        raise InputError(
            f"leave-one-out cannot select on {emptied[0]!r}, since each of its examples has a copy or its unit in "
            f"{', '.join(name for name in tested if name != emptied[0])}"
        )
    return kept
