"""The base of a user's own data.

It is decoded before runs are planned, and their keys are computed from the cache entry. A key then describes what
trains, even if the user's files change during the launch.
"""

import hashlib
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..base import Data, DataChanged, Dataset
from ..core.errors import InputError
from ..core.options import digest
from ..loading.contents import with_contents
from ..loading.copies import COPIES_FILE, Copies, count_copies, doubt_about
from ..loading.roles import Roles

IDENTITY_FILE = "identity.txt"


class OwnData(Dataset):
    """`identity` only names the cache entry. Run keys use the identity that `write` saves in IDENTITY_FILE."""

    find_copies: bool | None = None
    """Keep copies of an example on one side of every split. Unset, it does so, but stops to ask if in doubt."""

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
        self.identity = self._with_annotations((entry / IDENTITY_FILE).read_text(), list(self.data.environments))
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
                    f"{doubt}. If they are copies of one example, set `find_copies: true` in the dataset, and they "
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
        rows = np.concatenate([data.environments[name].rows for name in environments])
        for column in columns:
            content.update(b"none" if column is None else np.asarray(column[rows], "<i8").tobytes())
        return digest([identity, data.attributes, content.hexdigest()])


def with_copies(data: Data, entry: Path) -> Data:
    return replace(data, first_copy=np.load(entry / COPIES_FILE)) if (entry / COPIES_FILE).exists() else data
