"""The report's tables of the classes that a shift hurts most, one for each test environment."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from ..render.entries import EMPTY, spread_text
from ..render.grid import Entry, Grid, Heading
from ..summary.class_shift import ClassShift, class_shifts
from ..summary.columns import Column
from ..summary.rows import SPLIT_TITLES
from ..summary.summarize import Summary
from .example_choice import chosen_data, chosen_environments, runs_with_logits
from .figure_choice import FigureChoice

MAX_CLASSES = 12
TITLES = (SPLIT_TITLES["id_valid"], SPLIT_TITLES["ood_test"], "Change", "Most often taken for")


class ClassSection(NamedTuple):
    grids: dict[str, list[Grid]]
    """By the title of the environment."""
    omissions: list[str]


def class_section(summary: Summary, everything: bool) -> ClassSection:
    choice, grids = FigureChoice(everything), {}
    for title, columns in chosen_data(summary, choice):
        environments = chosen_environments(columns, "ood_test", choice)
        found = [class_shifts(summary.results, runs_with_logits(summary, each), environments) for each in columns]
        for env in environments:
            shifts = [(column, each[env]) for column, each in zip(columns, found, strict=True) if env in each]
            if shifts:
                grids[f"{title}: {SPLIT_TITLES['ood_test']} {env}"] = [_grid(shifts, choice)]
    return ClassSection(grids, choice.omissions)


def _grid(shifts: Sequence[tuple[Column, dict[str, ClassShift]]], choice: FigureChoice) -> Grid:
    first = shifts[0][1]
    names = sorted(first, key=lambda name: -first[name].harm)
    if len(names) > MAX_CLASSES and not choice.everything:
        choice.omit(f"Of many classes, the first {MAX_CLASSES} are shown.")
        names = names[:MAX_CLASSES]
    headings = [Heading(column.title, title) for column, _ in shifts for title in TITLES]
    rows = []
    for name in names:
        texts = [text for column, classes in shifts for text in _texts(classes.get(name), len(column.runs))]
        rows.append((name, list(map(Entry, [f"{fmean(first[name].sizes):,.0f}", *texts]))))
    words = range(1 + len(TITLES), 2 + len(headings), len(TITLES))
    return Grid([Heading(" ", "Examples"), *headings], rows, "Class", left=(0, *words))


def _texts(shift: ClassShift | None, planned: int) -> list[str]:
    if not shift:
        return [EMPTY] * len(TITLES)
    values = [
        spread_text(each, planned, 1) if each else EMPTY for each in (shift.validated, shift.tested, shift.change)
    ]
    others = [f"{name} ({100 * count / sum(shift.sizes):.1f}%)" for name, count in shift.taken_for.most_common(1)]
    return values + (others or [EMPTY])
