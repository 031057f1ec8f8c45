"""What each selection rule loses against the oracle, as a grid and as records."""

from collections.abc import Sequence
from statistics import fmean

from ...trainables.store.files import Json
from ..summary.columns import grouped
from ..summary.rule_choices import RULE_TITLES, RuleChoices
from ..summary.selection import ORACLE
from .entries import EMPTY, Entry, Grid, Heading, number

RULE_FIELDS = ["dataset", "held_out", "algorithm", "rule", "setting", "accuracy", "loss"]


def rule_grid(choices: Sequence[RuleChoices], by_environment: bool) -> Grid:
    """A row for each method and dataset. Each held-out environment chooses for itself, before their mean is taken."""
    places = [each.oracle.data_title if by_environment else each.oracle.data.dataset for each in choices]
    has_one_place = len(set(places)) == 1
    lines = grouped(
        (f"{place}: " * (not has_one_place) + each.oracle.algorithm, each)
        for place, each in zip(places, choices, strict=True)
    )
    rules = [rule for rule in RULE_TITLES if any(rule in each.by_rule for each in choices)]
    rows = [(title, [_entry(found, rule) for rule in rules]) for title, found in lines.items()]
    if len(rows) > 1:
        rows.append(("Mean loss", [_mean_loss(list(lines.values()), rule) for rule in rules]))
    title = (
        f"{places[0]}, " * has_one_place + "OOD-Test Acc (%) of the setting that each rule chooses (minus the oracle's)"
    )
    return Grid([Heading("", RULE_TITLES[rule]) for rule in rules], rows, "Chosen by", title=title)


def _entry(found: Sequence[RuleChoices], rule: str) -> Entry:
    if any(rule not in each.by_rule for each in found):
        return Entry(EMPTY)
    marks = [f"({number(-fmean(each.loss(rule) for each in found), 1)})"] * (rule != ORACLE)
    return Entry(" ".join([number(fmean(each.accuracy(rule) for each in found), 1), *marks]), marks=tuple(marks))


def _mean_loss(lines: Sequence[Sequence[RuleChoices]], rule: str) -> Entry:
    if any(rule not in each.by_rule for found in lines for each in found):
        return Entry(EMPTY)
    return Entry(
        "" if rule == ORACLE else number(fmean(fmean(each.loss(rule) for each in found) for found in lines), 1)
    )


def rules_json(choices: Sequence[RuleChoices]) -> list[Json]:
    """With RULE_FIELDS, for each method, held-out environment and rule."""
    return [
        {
            "dataset": column.data.dataset,
            "held_out": column.held_out,
            "algorithm": column.algorithm,
            "rule": rule,
            "setting": dict(column.setting),
            "accuracy": each.accuracy(rule),
            "loss": each.loss(rule),
        }
        for each in choices
        for rule, column in each.by_rule.items()
    ]
