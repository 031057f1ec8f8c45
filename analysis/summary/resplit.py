"""Splitting a finished run's data as it was split for training, checked against the labels that the run stored."""

from contextlib import suppress

import numpy as np

from ...datasets.base import Data, Splits
from ...datasets.core.errors import InputError
from ...datasets.loading.copies import file_orders, sorted_by_content
from ...datasets.loading.splits import divide_tested, halve_validation, set_aside, split
from ...trainables.metrics import ORACLE_SPLIT
from .runs import Labels, ScoredRun


def splits_again(data: Data, run: ScoredRun, labels: Labels) -> Splits | None:
    """Row for row with the run's logits. None unless that gives all these `labels` in their order."""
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


def _agree(splits: Splits, labels: Labels) -> bool:
    return all(
        env in splits.get(name, {}) and np.array_equal(splits[name][env].labels, stored)
        for name, envs in labels.items()
        for env, stored in envs.items()
    )
