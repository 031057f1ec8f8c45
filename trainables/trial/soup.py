"""The mean of several runs' weights: uniform, or greedy on validation data (Rame et al. 2022, DiWA)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..models.partial import merged
from ..store.records import Record, SoupContents
from ..training.averaging import measure_batch_norm
from ..training.evaluation import Diverged
from ..training.state import Weights, is_averaged
from .derivation import Derivation
from .outputs import RunOutputs

BN_BATCHES = 50


@dataclass(frozen=True)
class Mixture:
    """A sum in float64, so that weights which all members share come out unchanged. Counters are the first member's."""

    members: tuple[str, ...] = ()
    total: Weights = field(default_factory=dict)

    def plus(self, key: str, weights: Weights) -> "Mixture":
        total = {
            name: self.total.get(name, 0) + value.double() if is_averaged(value) else self.total.get(name, value)
            for name, value in weights.items()
        }
        return Mixture((*self.members, key), total)

    @property
    def mean(self) -> Weights:
        return {name: value / len(self.members) if is_averaged(value) else value for name, value in self.total.items()}


def make_soup(run: Derivation) -> RunOutputs:
    """It reads one run's weights at a time, so that their number does not matter."""
    soup, candidates = run.setup.spec.soup, run.usable
    assert soup
    # Batch norm is measured in float32, whatever the runs trained in.
    run = replace(run, evaluator=replace(run.evaluator, engine=run.evaluator.engine.with_copy_of_network()))
    mixture = _greedy(run, candidates, soup.metric) if soup.metric else _uniform(run, candidates)
    contents = SoupContents(
        measured_batch_norm=_load(run, mixture),
        short=candidates[0].is_short,
        members=list(mixture.members),
        offered={each.key: each.finished for each in run.parents},
    )
    step = max(each.step for each in candidates if each.key in mixture.members)
    return replace(run.score(), step=step, penalty_weight=None, soup=contents)


def _uniform(run: Derivation, members: Sequence[Record]) -> Mixture:
    mixture = Mixture()
    for member in members:
        mixture = mixture.plus(member.key, merged(run.network, run.weights(member)))
    return mixture


def _greedy(run: Derivation, candidates: Sequence[Record], metric: str) -> Mixture:
    """From the best run to the worst, each stays unless it makes the mean worse on `metric`."""
    alone = {each.key: _loss(run, _uniform(run, [each]), metric) for each in candidates}
    first, *rest = sorted(candidates, key=lambda each: alone[each.key])
    mixture, least = _uniform(run, [first]), alone[first.key]
    for each in rest:
        candidate = mixture.plus(each.key, merged(run.network, run.weights(each)))
        if (loss := _loss(run, candidate, metric)) <= least and math.isfinite(loss):
            mixture, least = candidate, loss
    return mixture


def _load(run: Derivation, mixture: Mixture) -> bool:
    """Put it into the network. Returns whether batch norm's statistics were measured again."""
    evaluator = run.evaluator
    run.network.load_state_dict(mixture.mean)
    return len(mixture.members) > 1 and measure_batch_norm(run.setup, evaluator.engine, BN_BATCHES, evaluator.heartbeat)


def _loss(run: Derivation, mixture: Mixture, metric: str) -> float:
    _load(run, mixture)
    try:
        loss = run.evaluator.loss(metric, run.setup.splits)
    except Diverged:
        return math.inf
    return math.inf if loss is None else loss
