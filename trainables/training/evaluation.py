"""Logits and scores, of whole splits and of the sample that the curves show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Self

import numpy as np

from ...datasets.base import Examples, Splits
from ...datasets.core.streams import stream
from ...datasets.loading.splits import sample
from ...datasets.storage.scratch import gathered, joined
from ..backend.engine import Engine
from ..metrics import WORST, Scores, as_minimized, find, parse_metric
from ..metrics.blocks import row_blocks
from ..metrics.definitions import Parts
from ..metrics.groups import Pair
from ..metrics.scoring import Scoring
from ..metrics.zeros import EXCLUDED
from ..settings import Settings

MIN_PER_PART = 32
"""Groups, like attributes, share `eval_sample` equally, but each gets at least this many if it has them."""
Predictions = dict[str, np.ndarray]
"""`SPLIT/ENVIRONMENT/logits` and `.../labels`, and for data with groups `.../attributes`."""


class Diverged(Exception):
    """A loss or a logit is not finite."""


def examples_for(metric: str, splits: Splits) -> Splits:
    """Only the examples that this metric depends on."""
    split, environment, _ = parse_metric(metric)
    if environment is None or (environment == WORST and WORST not in splits[split]):
        return {split: splits[split]}
    return {split: {environment: splits[split][environment]}}


@dataclass
class Evaluator:
    engine: Engine
    heartbeat: Callable[[], None] = lambda: None
    """Called between batches, so that a long evaluation does not hold up a checkpoint."""
    refresh: Callable[[], None] = lambda: None
    """Called before any scoring. It brings an averaged network up to date, which is too slow to do at every step."""
    scoring: Scoring = field(default_factory=Scoring)

    def logit_batches(self, examples: Examples) -> Iterator[np.ndarray]:
        self.refresh()
        # Not a loop, whose variable would keep a batch of each environment that a threshold check has paused.
        yield from map(partial(self._checked, examples.possible_classes), self.engine.logit_batches(examples))

    def _checked(self, possible: np.ndarray | None, logits: np.ndarray) -> np.ndarray:
        if not np.isfinite(logits).all():
            raise Diverged
        self.heartbeat()
        return logits if possible is None else np.where(possible, logits, EXCLUDED)

    def logits(self, examples: Examples) -> np.ndarray:
        return joined(self._logits_in_order(examples))

    def _logits_in_order(self, examples: Examples) -> Iterator[np.ndarray]:
        if not (self.engine.network.reads_batch or self.engine.network.context_size):
            yield from self.logit_batches(examples)
            return
        # Data is often stored class by class, and a batch of one class would give its label away.
        order = stream(0, "context", len(examples)).permutation(len(examples))
        shuffled, places = joined(self.logit_batches(examples.take(order))), np.argsort(order)
        yield from (shuffled[places[rows]] for rows in row_blocks(shuffled))

    def evaluate(self, splits: Splits, known: Predictions | None = None) -> tuple[Scores, Predictions]:
        """Score every environment. Logits in `known` came from the same weights, and are not computed again."""
        scores: Scores = {}
        predictions = dict(known or {})
        wanted = {f"{split}/{name}/logits": each for split, envs in splits.items() for name, each in envs.items()}
        # All at once, so that they go to disk if they are large in all, however small each environment is.
        predictions |= gathered(
            {path: self._logits_in_order(examples) for path, examples in wanted.items() if path not in predictions}
        )
        for split, environments in splits.items():
            pairs, attributes = {}, []
            for name, examples in environments.items():
                prefix = f"{split}/{name}/"
                predictions[prefix + "labels"] = examples.labels
                pairs[name] = predictions[prefix + "logits"], predictions[prefix + "labels"]
                if (found := examples.attributes) is not None:
                    predictions[prefix + "attributes"] = found
                    attributes.append(found)
            scores |= replace(self.scoring, join=joined).split(split, pairs, attributes)
        return scores, predictions

    def only(self, metric: str) -> Self:
        """It computes no slow metric besides this one, which is a name such as `id_valid/acc`."""
        return replace(self, scoring=self.scoring.only(parse_metric(metric).metric))

    def loss(self, metric: str, splits: Splits) -> float | None:
        """That metric on whole splits, turned so that lower is better. None if it is undefined."""
        scores, _ = self.only(metric).evaluate(examples_for(metric, splits))
        value = find(scores, metric, self.scoring.metrics)
        return None if value is None else as_minimized(metric, value, self.scoring.metrics)


class CurveSample:
    """The examples that the curves score: the same at every step, and with enough of each group however rare."""

    def __init__(self, splits: Splits, settings: Settings, seed: int, has_groups: bool) -> None:
        size, whole = settings.eval_sample, settings.eval_whole
        count = settings.curve_environments(len(set().union(*splits.values())))
        self._whole = {split: environments for split, environments in splits.items() if whole and split != "id_train"}
        splits = {split: _some_of(envs, count, seed) for split, envs in splits.items() if split not in self._whole}
        self._plain = sample(splits, size, seed)
        largest = max(len(examples) for environments in splits.values() for examples in environments.values())
        shuffled = sample(splits, largest, seed) if has_groups else {}
        self._with_groups = {split: _draw(environments, size) for split, environments in shuffled.items()}

    def scores(self, evaluator: Evaluator) -> Scores:
        return self._sampled_scores(evaluator) | (evaluator.evaluate(self._whole)[0] if self._whole else {})

    def _sampled_scores(self, evaluator: Evaluator) -> Scores:
        if not self._with_groups:
            return evaluator.evaluate(self._plain)[0]
        scores: Scores = {}
        for split, drawn in self._with_groups.items():
            logits = {name: evaluator.logits(each.examples) for name, each in drawn.items()}
            scores[split] = {
                name: evaluator.scoring.values(*each.pair(logits[name], Parts.ENVIRONMENTS))
                for name, each in drawn.items()
            }
            for parts in (Parts.GROUPS, Parts.ATTRIBUTES):
                pairs = [each.pair(logits[name], parts) for name, each in drawn.items()]
                attributes = [each.attributes[each.counts_for[parts]] for each in drawn.values()]
                scores[parts.entry(split)] = evaluator.scoring.pooled(split, pairs, attributes)[parts.entry(split)]
        return scores


def _some_of(environments: dict[str, Examples], count: int, seed: int) -> dict[str, Examples]:
    """Fewer environments rather than fewer examples of each, since ECE is biased upward in a small sample."""
    chosen = stream(seed, "curve environments").permutation(len(environments)) < count
    return dict(compress(environments.items(), chosen))


@dataclass(frozen=True)
class _Drawn:
    """One environment's examples. The three samples overlap, so each example passes through the network once."""

    examples: Examples
    attributes: np.ndarray
    counts_for: dict[Parts, np.ndarray]
    """Masks. Rare groups are overrepresented among `examples`, so each kind of part has a random sample of its own."""

    def pair(self, logits: np.ndarray, parts: Parts) -> Pair:
        return logits[self.counts_for[parts]], self.examples.labels[self.counts_for[parts]]


def _draw(shuffled: dict[str, Examples], size: int) -> dict[str, _Drawn]:
    environments = list(shuffled.values())
    labels = np.concatenate([examples.labels for examples in environments])
    attributes = np.concatenate([np.asarray(examples.attributes) for examples in environments])
    position = np.concatenate([np.arange(len(examples)) for examples in environments])
    sizes = [len(examples) for examples in environments]
    # Any start of this order takes from the environments in proportion to their sizes, as pooling does.
    order = (position + 0.5) / np.repeat(sizes, sizes)
    masks = {
        Parts.ENVIRONMENTS: position < size,
        Parts.GROUPS: _first_of_each(labels * (attributes.max() + 1) + attributes, order, size),
        Parts.ATTRIBUTES: _first_of_each(attributes, order, size),
    }
    needed, drawn = np.logical_or.reduce(list(masks.values())), {}
    for (name, examples), end in zip(shuffled.items(), np.cumsum(sizes), strict=True):
        start = end - len(examples)
        rows = start + np.flatnonzero(needed[start:end])
        counts_for = {parts: mask[rows] for parts, mask in masks.items()}
        drawn[name] = _Drawn(examples.take(rows - start), attributes[rows], counts_for)
    return drawn


def _first_of_each(part: np.ndarray, order: np.ndarray, size: int) -> np.ndarray:
    """A mask of each part's share of `size` examples."""
    ranked = np.lexsort((order, part))
    rank = np.arange(len(part)) - np.searchsorted(part[ranked], part[ranked])
    mask = np.zeros(len(part), bool)
    mask[ranked] = rank < max(size // len(np.unique(part)), MIN_PER_PART)
    return mask
