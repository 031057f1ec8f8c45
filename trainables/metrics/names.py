"""From a name such as `id_valid/worst/acc` to its value among a run's scores."""

from collections.abc import Iterable
from functools import cache
from statistics import fmean
from typing import NamedTuple

from .definitions import METRICS, Metric, Metrics, Parts, Scores, Values, by_environment, has_groups

WORST, WEIGHTED = "worst", "weighted"
"""These stand in place of an environment, unless the data has an environment of that name."""
IMPORTANCE_WEIGHTED = "importance-weighted"
"""The rule that selects by validation accuracy, with each example weighted by its likeness to the test inputs."""


class MetricPath(NamedTuple):
    """A name such as `ood_test/acc` or `id_valid/photo/ece`, taken apart."""

    split: str
    environment: str | None
    metric: str


@cache
def parse_metric(name: str) -> MetricPath:
    """`SPLIT/METRIC` or `SPLIT/ENVIRONMENT/METRIC`. An environment's name may itself hold slashes."""
    split, _, rest = name.partition("/")
    environment, _, metric = rest.rpartition("/")
    return MetricPath(split, environment or None, metric)


def reads_only_test_inputs(rule: str | None) -> bool:
    """Whether a metric's name, or a selection rule, looks at a test environment but not at its labels."""
    split, _, metric = parse_metric(rule or "")
    return rule == IMPORTANCE_WEIGHTED or (
        split == "ood_test" and metric in METRICS and not METRICS[metric].needs_labels
    )


def reads_test_labels(rule: str | None) -> bool:
    """What it chooses is then an oracle's result."""
    return parse_metric(rule or "").split == "ood_test" and not reads_only_test_inputs(rule)


def lookup(scores: Scores, name: str, metrics: Metrics = METRICS) -> float:
    """The value of a metric such as `ood_test/acc`. KeyError if it is absent or undefined in any part that counts."""
    split, environment, metric_name = parse_metric(name)
    key = metrics[metric_name].key
    if environment is None:
        # The plain mean over the environments, whatever their sizes.
        return fmean(values[key] for values in scores[split].values())
    if environment not in (WORST, WEIGHTED) or any(environment in envs for envs in by_environment(scores).values()):
        return scores[split][environment][key]
    if environment == WEIGHTED:
        return weighted_as_in_training(scores, split, key)
    metric = metrics[metric_name]
    return worst_of(scores[metric.parts(has_groups(scores)).entry(split)].values(), metric)[key]


def find(scores: Scores, name: str, metrics: Metrics = METRICS) -> float | None:
    """`lookup`, with None in place of the error."""
    try:
        return lookup(scores, name, metrics)
    except KeyError:
        return None


def worst_of(parts: Iterable[Values], metric: Metric) -> Values:
    return max(parts, key=lambda values: metric.as_minimized(values[metric.key]))


def weighted_as_in_training(scores: Scores, split: str, key: str) -> float:
    """The mean over groups, weighted by their sizes in id_train. KeyError if the split lacks one of those groups."""
    trained, groups = scores[Parts.GROUPS.entry("id_train")], scores[Parts.GROUPS.entry(split)]
    return fmean([groups[name][key] for name in trained], [values["n"] for values in trained.values()])


def as_minimized(name: str, value: float, metrics: Metrics = METRICS) -> float:
    """A value of `acc`, `SPLIT/acc` or the like, turned so that lower is better."""
    return metrics[name.rpartition("/")[2]].as_minimized(value)
