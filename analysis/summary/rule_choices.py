"""What each selection rule would choose among a method's settings, and how accurate that is on the test data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from ...trainables.metrics.names import IMPORTANCE_WEIGHTED
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from .columns import Column, SweepPart, grouped, without_soups
from .rows import Row
from .selection import LEAVE_ONE_OUT, ORACLE, TRAINING_DOMAIN, select

RULE_TITLES = {
    ORACLE: "Oracle",
    TRAINING_DOMAIN: "ID-Valid",
    "ood_valid/acc": "OOD-Valid",
    LEAVE_ONE_OUT: "Leave-one-out",
    IMPORTANCE_WEIGHTED: "IWV",
    "ood_test/infomax": "InfoMax",
}
TEST_ACCURACY = Row("ood_test", "acc")


class RuleChoices(NamedTuple):
    """One method on one held-out environment."""

    by_rule: Mapping[str, Column]
    """The oracle's, and those of the other rules that have what they need."""

    @property
    def oracle(self) -> Column:
        return self.by_rule[ORACLE]

    def accuracy(self, rule: str) -> float:
        """In percent, as a mean over seeds."""
        return fmean(TEST_ACCURACY.value(run.scores) or 0 for run in self.by_rule[rule].usable)

    def loss(self, rule: str) -> float:
        return self.accuracy(ORACLE) - self.accuracy(rule)


def choices_by_rule(results: Results, sweeps: Sequence[SweepPart], at: str | None) -> list[RuleChoices]:
    """For the methods that had settings to choose among, and whose seeds all ended as planned under the oracle's."""
    by_method = grouped(
        ((column.data, column.algorithm), (rule, column))
        for sweep in sweeps
        for rule, column in _choices(results, sweep, at)
    )
    found = [RuleChoices(by_rule) for pairs in by_method.values() if ORACLE in (by_rule := dict(pairs))]
    if not found:
        raise ResultsError(
            "--rules needs a method with several settings, such as `lr: {grid_search: [1e-4, 1e-3]}`, "
            "whose seeds have all been scored on a test environment"
        )
    return found


def _choices(results: Results, sweep: SweepPart, at: str | None) -> Iterator[tuple[str, Column]]:
    shown = {(column.data, column.algorithm) for column in sweep.columns}
    settings = [column.without_own_rule() for column in without_soups(sweep.all_settings)]
    for same_data in grouped((column.data.dataset, column) for column in settings).values():
        for rule in RULE_TITLES:
            # A rule may lack its split, its extra runs or the logits.
            with suppress(ResultsError):
                for column in select(results, sweep.launch, same_data, rule, at)[1]:
                    had_choice = column.selection.among or column.selection.trials
                    # A mean over fewer seeds would differ from the oracle's for another reason than the rule.
                    is_whole = len(column.usable) == len(column.runs)
                    if had_choice and is_whole and (column.data, column.algorithm) in shown:
                        yield rule, column
