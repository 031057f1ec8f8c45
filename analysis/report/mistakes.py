"""A column's most confident errors in each environment, over all its seeds, with pictures if there are any."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from ...trainables.metrics.blocks import row_blocks
from ...trainables.store.results import Results
from ..summary.ids import NoIds, read_ids
from ..summary.run_data import DataAtHand
from ..summary.runs import Ids, ScoredRun, SplitEnv, read_logits


def top_log_odds(logits: np.ndarray) -> np.ndarray:
    """Of each row's top class against all others. It orders rows as confidence does, also where that rounds to 1.

    >>> top_log_odds(np.array([[0.0, 50.0], [60.0, 0.0]])).tolist()
    [50.0, 60.0]
    """
    odds = np.empty(len(logits))
    for rows in row_blocks(logits):
        ordered = np.sort(logits[rows].astype(np.float64), axis=1)
        odds[rows] = ordered[:, -1] - logsumexp(ordered[:, :-1], axis=1)
    return odds


class Place(NamedTuple):
    """Among the saved logits."""

    key: str
    split: str
    env: str
    row: int


@dataclass(frozen=True)
class Mistake:
    """An example, as the run that was most confidently wrong about it saw it."""

    id: str | int | None
    run: ScoredRun
    place: Place
    label: str
    prediction: str
    log_odds: float
    wrong_in: int = 1
    scored_in: int = 1
    """The runs that scored this example, since splits differ from seed to seed."""

    @property
    def confidence(self) -> float:
        return float(expit(self.log_odds))


class Mistakes(NamedTuple):
    worst: dict[SplitEnv, list[Mistake]]
    """The most confident first. An example appears once."""
    lacking_ids: list[str]
    """Why some runs have none."""


def worst_mistakes(
    results: Results, runs: Sequence[ScoredRun], wanted: Collection[SplitEnv], count: int, data: DataAtHand
) -> Mistakes:
    """All these runs must have logits."""
    tallies: dict[SplitEnv, _Tally] = {}
    causes = []
    for run in runs:
        ids: Ids = {}
        try:
            ids = read_ids(results, run, data)
        except NoIds as error:
            causes.append(error.cause)
        logits = read_logits(results, run)
        for split, env in wanted:
            if env in logits.get(split, {}):
                tally = tallies.setdefault((split, env), _Tally((split, env), count))
                tally.add(run, *logits[split][env], ids[split][env] if ids else None)
    return Mistakes({part: tally.worst() for part, tally in tallies.items()}, causes)


class _Tally:
    def __init__(self, part: SplitEnv, count: int) -> None:
        self.part, self.count = part, count
        self.candidates: list[Mistake] = []
        self.scored: Counter[object] = Counter()
        self.wrong: Counter[object] = Counter()

    def add(self, run: ScoredRun, logits: np.ndarray, labels: np.ndarray, ids: np.ndarray | None) -> None:
        predicted = logits.argmax(axis=1)
        wrong = np.flatnonzero(predicted != labels)
        if ids is not None:
            self.scored.update(set(ids.tolist()))
            self.wrong.update(set(ids[wrong].tolist()))
        odds = top_log_odds(logits[wrong])
        for position in np.argsort(-odds, kind="stable")[: self.count]:
            row = int(wrong[position])
            names = run.classes[labels[row]], run.classes[predicted[row]]
            example, place = None if ids is None else ids[row].item(), Place(run.key, *self.part, row)
            self.candidates.append(Mistake(example, run, place, *names, odds[position]))

    def worst(self) -> list[Mistake]:
        found: list[Mistake] = []
        for each in sorted(self.candidates, key=lambda each: -each.log_odds):
            if each.id is None:
                found.append(each)
            elif all(other.id != each.id for other in found):
                found.append(replace(each, wrong_in=self.wrong[each.id], scored_in=self.scored[each.id]))
        return found[: self.count]
