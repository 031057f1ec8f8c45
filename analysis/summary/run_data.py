"""A finished run's data, opened again and split as it was for training. Most tables need none, so imports are late."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...datasets.core.errors import InputError
from ...datasets.core.options import digest
from ...trainables.metrics import ORACLE_SPLIT
from .runs import Labels, ScoredRun

if TYPE_CHECKING:
    from ...datasets.at_hand import Described, Opener
    from ...datasets.base import Data, Splits
    from ...datasets.storage.folders import Folders


class DataAtHand:
    """The data of stored runs, each looked for once."""

    def __init__(self, data_dir: str | Path | None = None) -> None:
        self._data_dir = data_dir
        self._found: dict[str, list[Opener] | InputError] = {}

    @property
    def folders(self) -> "Folders":
        _require_posix()
        from ...datasets.storage.folders import Folders

        return Folders.choose(self._data_dir)

    def openers(self, described: "Described", train_envs: Sequence[str], test_envs: Sequence[str]) -> "list[Opener]":
        """Raises InputError, with a clause that says why there is none."""
        from ...datasets.at_hand import NotAtHand, open_at_hand

        if (name := digest([described, train_envs, test_envs])) not in self._found:
            try:
                self._found[name] = open_at_hand(described, self.folders, train_envs, test_envs)
            except NotAtHand as error:
                self._found[name] = error
        if isinstance(found := self._found[name], InputError):
            raise found
        return found


def dataset_of(run: ScoredRun) -> "Described":
    """Raises InputError where no data can be opened."""
    _require_posix()
    from ...datasets.at_hand import Described

    assert run.spec
    stored, finds_copies = run.spec.dataset, not run.copies or run.copies.separated
    identity = run.spec.data_identity
    return Described(stored.class_name, not stored.sources, stored.version, stored.options, identity, finds_copies)


def _require_posix() -> None:
    if sys.platform == "win32":
        raise InputError("reading it needs Linux or macOS")


def splits_again(data: "Data", run: ScoredRun, labels: Labels) -> "Splits | None":
    """Row for row with the run's logits. None unless that gives all these `labels` in their order."""
    from ...datasets.loading.copies import file_orders, sorted_by_content
    from ...datasets.loading.splits import divide_tested, halve_validation, set_aside, split

    spec = run.spec
    assert spec
    # Of a shift study, only some test environments may have been opened.
    tested, validated = (
        [env for env in envs if env in data.environments] for envs in (spec.test_envs, spec.valid_envs)
    )
    if tuple(data.classes) != run.classes:
        return None
    data = sorted_by_content(data) if spec.sorts_rows else data
    with suppress(InputError):
        splits = split(data, spec.train_envs, tested, spec.valid_fraction, run.seed, valid_envs=validated)
        if tested and (share := spec.settings.get("unlabelled_fraction")):
            splits["ood_test"] = set_aside(data, splits["ood_test"], share)[0]
        if tested and (share := spec.settings.get("oracle_fraction")):
            splits["ood_test"], splits[ORACLE_SPLIT] = divide_tested(data, splits["ood_test"], share, run.seed)
        # An algorithm that refits its head scores only half of id_valid.
        if run.refits:
            splits = halve_validation(data, splits, run.seed)[1]
        if spec.sorts_rows and not run.reads_batch:
            for (name, env), order in file_orders(data, splits).items():
                splits[name][env] = splits[name][env].take(order)
        if _agree(splits, labels):
            return splits
    return None


def _agree(splits: "Splits", labels: Labels) -> bool:
    return all(
        env in splits.get(name, {}) and np.array_equal(splits[name][env].labels, stored)
        for name, envs in labels.items()
        for env, stored in envs.items()
    )
