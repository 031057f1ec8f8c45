"""Logits and scores of whole splits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ...datasets.base import Examples, Splits
from ...datasets.core.streams import stream
from ...datasets.storage.scratch import gathered, joined
from ..backend.engine import Engine
from ..metrics import WORST, Scores, as_minimized, find, parse_metric
from ..metrics.blocks import row_blocks
from ..metrics.scoring import Scoring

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
        yield from map(self._checked, self.engine.logit_batches(examples))

    def _checked(self, logits: np.ndarray) -> np.ndarray:
        if not np.isfinite(logits).all():
            raise Diverged
        self.heartbeat()
        return logits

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
