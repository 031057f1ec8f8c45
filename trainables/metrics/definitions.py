"""The built-in metrics, and the form in which their values are stored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Literal, TypeVar

SPLITS = ("id_train", "id_valid", "ood_valid", "ood_test")
ORACLE_SPLIT = "oracle_valid"
"""The test environments' part that `oracle_fraction` holds out. It is not in SPLITS, so no row or rule can name it."""

Values = dict[str, int | float]
"""By metric. `n` counts the examples, and `classes` the classes among them. An undefined metric is absent."""
Scores = dict[str, dict[str, Values]]
"""Split, then environment. Data with groups also has the entries `SPLIT/groups` and `SPLIT/attributes`."""
T = TypeVar("T")


class Parts(StrEnum):
    """The ways in which a split is divided. Groups and attributes are pooled over its environments."""

    ENVIRONMENTS = "environments"
    GROUPS = "groups"
    ATTRIBUTES = "attributes"

    def entry(self, split: str) -> str:
        """Where `Scores` holds these parts of that split."""
        return split if self == Parts.ENVIRONMENTS else f"{split}/{self}"

    @property
    def singular(self) -> str:
        return self.removesuffix("s")


@dataclass(frozen=True)
class Metric:
    key: str
    """Its name among stored values."""
    title: str
    better: Literal["higher", "lower", "nearer zero"]
    low: float
    high: float
    decimals: int
    """In a table."""
    percent: bool = True
    """Whether tables show it times 100."""
    within_class: bool = False
    """It is a mean over examples, so it means something for a group, whose examples are all of one class."""
    ignores_confidence: bool = False
    """It depends only on the predicted class, so a temperature leaves it unchanged."""
    min_classes: int = 1
    """It is undefined on examples of fewer classes."""
    over_classes: bool = False
    """It is a mean over the classes that an environment has."""
    only_ranks: bool = False
    """It depends only on how the examples rank, each class against the rest."""
    on_request: bool = False
    """A sweep may choose its step by it without meaning to report it, so that alone gives it no row."""
    needs_labels: bool = True
    """If not, it may choose on a test environment without being an oracle."""
    words: str = ""
    """For a figure's axis, if not its title."""

    def as_minimized(self, value: float) -> float:
        return -value if self.better == "higher" else abs(value) if self.better == "nearer zero" else value

    def is_undefined(self, values: Values) -> bool:
        """False also for a record that is too old to say."""
        return values.get("classes", math.inf) < self.min_classes

    def parts(self, has_groups: bool) -> Parts:
        """Those of which `SPLIT/worst/METRIC` is the worst."""
        if not has_groups:
            return Parts.ENVIRONMENTS
        return Parts.GROUPS if self.within_class else Parts.ATTRIBUTES


Metrics = Mapping[str, Metric]
"""By the name that a sweep file uses."""

_RATE = partial(Metric, better="higher", low=0, high=1, decimals=1)
_LOSS = partial(Metric, better="lower", low=0, decimals=3, percent=False, within_class=True, on_request=True)
_GAP = partial(Metric, better="nearer zero", low=-1, high=1, decimals=2, on_request=True)
_NATS = partial(Metric, better="higher", low=0, high=math.inf, decimals=3, percent=False, on_request=True)
METRICS = {
    metric.key: metric
    for metric in [
        _RATE("acc", "Acc", words="accuracy", within_class=True, ignores_confidence=True),
        Metric("ece", "ECE", "lower", 0, 1, decimals=2, words="calibration error"),
        _LOSS("nll", "NLL", high=math.inf, words="negative log-likelihood"),
        _LOSS("brier", "Brier", high=2, words="Brier score"),
        _GAP("overconfidence", "Conf − Acc", words="confidence minus accuracy"),
        _RATE("auroc", "AUROC", words="area under the ROC curve", min_classes=2, over_classes=True, only_ranks=True),
        _RATE("balanced_acc", "Balanced Acc", words="balanced accuracy", ignores_confidence=True, over_classes=True),
        _RATE("f1", "Macro F1", words="macro F1", ignores_confidence=True, over_classes=True),
        _NATS("infomax", "InfoMax", words="mutual information of inputs and predictions", needs_labels=False),
    ]
}
"""Every metric that `score` computes. A record from before a metric was added lacks it.

To add one, define it here and compute it in scores.py: in PER_EXAMPLE if it is `within_class`, and else in `score`.
"""


def by_environment(scores: Mapping[str, T]) -> dict[str, T]:
    """Without the entries for groups and attributes."""
    return {entry: parts for entry, parts in scores.items() if "/" not in entry}


def has_groups(scores: Scores) -> bool:
    return any("/" in entry for entry in scores)
