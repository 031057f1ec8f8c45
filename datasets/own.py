"""The base of a user's own data, and the summary of it that a launch logs.

It is decoded before runs are planned, and their keys are computed from the cache entry. A key then describes what
trains, even if the user's files change during the launch.
"""

import hashlib
import logging
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import field_validator

from .base import Data, DataChanged, Dataset
from .core.errors import InputError, listing, nearest, some_of
from .core.names import plain_name
from .core.options import Texts, digest
from .loading.copies import COPIES_FILE, Copies, count_copies, doubt_about, with_contents
from .loading.splits import Roles, without_labels
from .storage.index import OFFICIAL_SPLITS

IDENTITY_FILE = "identity.txt"
ONLY_ENVIRONMENT = "all"
"""The name of the environment of data that has only official splits."""
log = logging.getLogger("shiftsweep")
MAX_CLASSES_SHOWN = 100
MAX_ENVIRONMENTS_SHOWN = 12


class OwnData(Dataset):
    """`identity` only names the cache entry. Run keys use the identity that `write` saves in IDENTITY_FILE."""

    find_copies: bool | None = None
    """Keep duplicates of an example on one side of every split. Unset, it does so, but stops to ask if in doubt."""

    not_in_key: ClassVar[tuple[str, ...]] = ("find_copies",)
    """Options that only switch off a check, or that reach the key another way, as through `Copies.digest`."""
    has_row_order: ClassVar[bool] = True
    """Whether the cache keeps the examples in the user's order, which a run must then undo."""
    decoding_version: ClassVar[int] = 2
    """Raise it when `write` would leave other files. Only the cache depends on it, and no run's key."""

    @abstractmethod
    def decoded_training_identity(self, entry: Path, train_envs: list[str]) -> str:
        """Text that changes when the examples of these environments, or the list of classes, do."""

    def describe_inputs(self, entry: Path) -> str:
        """What was decided about the inputs as they were read, for the launch to show."""
        return ""

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in super().options().items() if name not in self.not_in_key}

    def decoding_options(self) -> dict[str, Any]:
        return super().options() | {"find_copies": None, "decoding_version": self.decoding_version}

    def load(self, entry: Path, seed: int) -> Data:
        data = with_contents(super().load(entry, seed), entry)
        return data if self.find_copies is False else with_copies(data, entry)


class Decoded:
    """The cache entry of a user's dataset, as the planner reads it."""

    def __init__(self, dataset: OwnData, entry: Path) -> None:
        self.dataset, self.entry = dataset, entry
        names = [*self.data.environments, *self.data.unlabelled]
        self.identity = self._with_annotations((entry / IDENTITY_FILE).read_text(), names)
        self._copies: dict[tuple[tuple[str, ...], ...], Copies | None] = {}

    @cached_property
    def data(self) -> Data:
        """With `first_copy` set even under `find_copies: false`, so that tables can report the copies."""
        return with_copies(self.dataset.load(self.entry, 0), self.entry)

    def training_identity(self, environments: list[str]) -> str:
        return self._with_annotations(self.dataset.decoded_training_identity(self.entry, environments), environments)

    def copies(self, roles: Roles) -> Copies | None:
        """The copies among these environments. Raises if they are in doubt and `find_copies` is unset."""
        if (names := tuple(map(tuple, roles))) not in self._copies:
            if not self.data.environments.keys() >= {name for role in roles for name in role}:
                raise DataChanged
            copies = count_copies(self.data, roles)
            if copies and self.dataset.find_copies is None and (doubt := doubt_about(copies, self.data, roles.train)):
                raise InputError(
                    f"{doubt}. If they are duplicates of one example, set `find_copies: true` in the dataset, and they "
                    "stay on one side of every split. If they are different examples, set `find_copies: false`."
                )
            if copies and self.dataset.find_copies is False:
                # They are still reported, but only units act on the split.
                units = count_copies(replace(self.data, first_copy=None), roles) or Copies(0, 0, None)
                copies = copies._replace(digest=units.digest, of_units=units.of_units)
            self._copies[names] = copies
        return self._copies[names]

    @cached_property
    def environments_with_copies(self) -> set[str]:
        """Those with an example that has a copy anywhere. Empty under `find_copies: false`."""
        if (first_copy := self.data.first_copy) is None or self.dataset.find_copies is False:
            return set()
        has_copy = np.bincount(first_copy)[first_copy] > 1
        return {name for name, examples in self.data.environments.items() if has_copy[examples.rows].any()}

    def _with_annotations(self, identity: str, environments: list[str]) -> str:
        """Adds these environments' attributes, units and official splits, if the data has any."""
        data, content = self.data, hashlib.sha256()
        columns = [data.environments[environments[0]].all_attributes, data.units, data.official]
        if all(column is None for column in columns):
            return identity
        every = data.environments | data.unlabelled
        rows = np.concatenate([every[name].rows for name in environments])
        for column in columns:
            content.update(b"none" if column is None else np.asarray(column[rows], "<i8").tobytes())
        return digest([identity, data.attributes, content.hexdigest()])


def with_copies(data: Data, entry: Path) -> Data:
    return replace(data, first_copy=np.load(entry / COPIES_FILE)) if (entry / COPIES_FILE).exists() else data


class Division(NamedTuple):
    environments: list[str]
    official_splits: dict[str, list[str]]
    has_groups: bool

    @classmethod
    def of(cls, environments: Sequence[str], official: Sequence[str] | None, has_groups: bool) -> "Division":
        """From each example's environment and official split."""
        pairs = sorted(set(zip(environments, official, strict=True))) if official else []
        splits = {split: names for split in OFFICIAL_SPLITS if (names := [env for env, its in pairs if its == split])}
        names = sorted(set(environments))
        if names == [ONLY_ENVIRONMENT] and splits and "test" not in splits:
            raise InputError(
                "the data has neither environments nor a test split. To test on its validation examples, "
                "set `splits: {test: VALUE}` to their value, such as `val`"
            )
        return cls(names, splits, has_groups)

    def without(self, unlabelled: Sequence[str]) -> "Division":
        for name in set(unlabelled) - set(self.environments):
            hint = f"; did you mean {meant!r}?" if (meant := nearest(name, self.environments)) else ""
            hint = hint or f". It has {some_of(self.environments)}. Put the new examples among its files"
            raise InputError(f"`unlabelled_envs` names {name!r}, but the data has no such environment{hint}")
        if len(unlabelled) == len(self.environments):
            raise InputError("every environment is in `unlabelled_envs`, so nothing could train")
        splits = {split: [env for env in envs if env not in unlabelled] for split, envs in self.official_splits.items()}
        return self._replace(
            environments=[name for name in self.environments if name not in unlabelled], official_splits=splits
        )


def stand_in_rows(is_unlabelled: np.ndarray) -> np.ndarray:
    """For each row (n,), the one whose label, group and split are stored for it.

    A row of `unlabelled_envs` borrows those of the first other row, so that its own are never read.
    """
    if is_unlabelled.all():
        raise InputError("no example outside `unlabelled_envs` has a label, so nothing could train")
    return np.where(is_unlabelled, is_unlabelled.argmin(), np.arange(len(is_unlabelled)))


class DividedData(OwnData):
    """Data whose environments are known only once its files are read. A sweep file's many questions share one read."""

    unlabelled_envs: Texts | None = None
    """Environments that need no labels. Methods adapt to them in place of the test inputs, and they are not scored."""

    @field_validator("unlabelled_envs")
    @classmethod
    def _in_one_order(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return tuple(sorted({plain_name(name) for name in names})) if names else None

    @abstractmethod
    def read_division(self) -> Division: ...

    @cached_property
    def _division(self) -> Division:
        return self.read_division().without(self.unlabelled_environments())

    def environments(self) -> list[str]:
        return self._division.environments

    def official_splits(self) -> dict[str, list[str]]:
        return self._division.official_splits

    def has_groups(self) -> bool:
        return self._division.has_groups

    def unlabelled_environments(self) -> list[str]:
        return list(self.unlabelled_envs or ())

    def load(self, entry: Path, seed: int) -> Data:
        data = super().load(entry, seed)
        labelled = dict(data.environments)
        unlabelled = {name: without_labels(labelled.pop(name)) for name in self.unlabelled_environments()}
        return replace(data, environments=labelled, unlabelled=unlabelled) if unlabelled else data


def check_data(label: str, data: Data) -> None:
    if len(data.classes) < 2:
        raise InputError(f"{label} has only the class {data.classes[0]!r}; classification needs two or more")
    _require_units_within_official_splits(label, data)


def describe_data(label: str, decoded: Decoded) -> None:
    data = decoded.data
    counts = {
        name: np.bincount(examples.labels, minlength=len(data.classes)) for name, examples in data.environments.items()
    }
    if len(counts) > MAX_ENVIRONMENTS_SHOWN:
        log.info("%s: %s", label, _count_summary(data.classes, counts))
    else:
        log.info("%s: examples by class and environment\n%s", label, _count_table(data.classes, counts))
    if sizes := [f"{name} ({len(examples):,})" for name, examples in data.unlabelled.items()]:
        log.info("%s: without labels: %s", label, ", ".join(sizes))
    if inputs := decoded.dataset.describe_inputs(decoded.entry):
        log.info("%s: features\n%s", label, inputs)
    gaps = [f"{name} has no {_missing(data.classes, row)}" for name, row in counts.items() if not row.all()]
    if gaps:
        log.warning(listing(f"{label}: classes are missing from some environments", gaps, limit=5))
    if data.first_copy is not None:
        repeats = np.flatnonzero(data.first_copy != np.arange(len(data.first_copy)))
        pairs = [f"{_id(data, row)} = {_id(data, data.first_copy[row])}" for row in repeats.tolist()]
        log.info(listing(f"{label}: duplicates of other examples ({len(pairs):,})", pairs, limit=10))


def _require_units_within_official_splits(label: str, data: Data) -> None:
    if data.units is None or data.official is None:
        return
    labelled = np.sort(np.concatenate([examples.rows for examples in data.environments.values()]))
    pairs, first = np.unique(np.column_stack([data.units, data.official])[labelled], axis=0, return_index=True)
    rows = labelled[first]
    if len(straddling := np.flatnonzero(pairs[1:, 0] == pairs[:-1, 0])):
        examples = [
            " and ".join(f"{_id(data, rows[pair])} ({OFFICIAL_SPLITS[pairs[pair, 1]]})" for pair in (each, each + 1))
            for each in straddling
        ]
        raise InputError(
            listing(f"{label}: these examples have one unit, but different official splits", examples, limit=5)
            + "\nPut all examples of a unit in one split. If the data has environments, `ignore_split: true` lets "
            "shiftsweep divide it instead."
        )


def _id(data: Data, row: int) -> str:
    value = data.ids_of(np.array([row])).item()
    return value if isinstance(value, str) else f"row {value}"


def _missing(classes: list[str], counts: np.ndarray) -> str:
    names = [classes[number] for number in np.flatnonzero(counts == 0)]
    return ", ".join(names[:10]) + f" and {len(names) - 10:,} more" * (len(names) > 10)


def _count_summary(classes: list[str], counts: dict[str, np.ndarray]) -> str:
    """For more environments than a table has room for."""

    def spread(names: list[str], sizes: np.ndarray) -> str:
        low, high = (f"{sizes[position]:,} ({names[position]})" for position in (sizes.argmin(), sizes.argmax()))
        return f"from {low} to {high}, median {np.median(sizes):,.0f}"

    table = np.array(list(counts.values()))
    return (
        f"{table.sum():,} examples of {len(classes):,} classes in {len(counts):,} environments\n"
        f"  in an environment: {spread(list(counts), table.sum(axis=1))}\n"
        f"  of a class: {spread(classes, table.sum(axis=0))}"
    )


def _count_table(classes: list[str], counts: dict[str, np.ndarray]) -> str:
    rows = [["", *counts]]
    rows += [
        [name, *(f"{row[number]:,}" for row in counts.values())]
        for number, name in enumerate(classes[:MAX_CLASSES_SHOWN])
    ]
    rows.append([f"all {len(classes)}", *(f"{row.sum():,}" for row in counts.values())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
