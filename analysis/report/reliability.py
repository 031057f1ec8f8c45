"""What the report's reliability diagrams share with MLflow's. It must not import matplotlib."""

from collections.abc import Collection, Iterable

from ...trainables.metrics import ORACLE_SPLIT
from ..stats.reliability import Bins, reliability
from ..summary.logits import TopLabels

SplitEnv = tuple[str, str]


def drawn_splits(splits: Collection[str]) -> list[str]:
    """The training split is drawn only if there is no other."""
    return [split for split in splits if split not in ("id_train", ORACLE_SPLIT)] or list(splits)


def diagrams(top_labels: TopLabels, bins: int) -> dict[SplitEnv, Bins]:
    """One run's bins for each environment."""
    splits = drawn_splits(top_labels)
    return {(split, env): reliability(*pair, bins) for split in splits for env, pair in top_labels[split].items()}


def in_drawing_order(environments: Iterable[SplitEnv]) -> list[SplitEnv]:
    """The test environments come first, and then those of ood_valid."""
    return sorted(environments, key=lambda split_env: (split_env[0] != "ood_test", split_env[0] != "ood_valid"))
