"""The figures on acting on a confidence: the coverage of conformal sets, and risk when the model may abstain."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...trainables.metrics import SPLITS
from ..stats.decisions import risk_at, risk_curve
from ..summary.columns import Column
from ..summary.decisions import CONFORMAL, COVERAGE
from ..summary.rows import SPLIT_TITLES, Row, environments_of
from ..summary.summarize import Summary
from .figure_choice import FigureChoice
from .plotting import (
    PAGE_INCHES,
    Plot,
    add_legend,
    add_series_legend,
    mean_and_sd,
    new_figure,
    series_style,
    set_title,
    wrapped,
)

HELD_OUT = [split for split in reversed(SPLITS) if split != "id_train"]
ANSWERED = np.arange(5, 101)
"""In percent. Below that, a curve rests on a handful of examples."""
MAX_LINES = 12
"""For one split, in a figure of conformal sets."""
ABSTENTION_CAPTION = (
    "The error among the examples that a model answers, if it abstains on the least confident of each environment. "
    "Mean over environments and seeds, with the seeds' range as a band. A flat curve means that confidence is no guide."
)
CONFORMAL_CAPTION = "Mean and SD over seeds. Left of the line, the sets hold the label less often than was promised."


def abstention_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    for data, all_columns in choice.data([] if summary.launch.is_imported else summary.columns):
        for columns in choice.lines(summary, all_columns):
            if not (curves := _risk_curves(summary, columns)):
                continue
            splits = [split for split in HELD_OUT if split in curves]
            figure, (panels,) = new_figure(1, len(splits), 2.2, PAGE_INCHES, sharey=True)
            for axes, split in zip(panels, splits, strict=True):
                for index, runs in curves[split].items():
                    style, lowest, highest = series_style(index), np.min(runs, axis=0), np.max(runs, axis=0)
                    axes.plot(ANSWERED, np.mean(runs, axis=0), markevery=(index, 19), **style)
                    axes.fill_between(ANSWERED, lowest, highest, color=style["color"], alpha=0.12, linewidth=0)
                axes.set(title=SPLIT_TITLES[split], xlabel="Coverage: examples answered (%)", xlim=(0, 101))
            panels[0].set(ylabel="Risk: errors among them (%)", ylim=(0, None))
            set_title(figure, data)
            add_series_legend(figure, [column.title for column in columns], 4)
            yield Plot(data, ABSTENTION_CAPTION, figure)


def _risk_curves(summary: Summary, columns: list[Column]) -> dict[str, dict[int, list[np.ndarray]]]:
    """By split, each model's curve under its column's position."""
    curves: dict[str, dict[int, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for index, column in enumerate(columns):
        for top_labels in summary.top_labels(column):
            for split in top_labels.keys() & set(HELD_OUT):
                risks = [risk_at(risk_curve(*pair), ANSWERED) for pair in top_labels[split].values()]
                curves[split][index].append(100 * np.mean(risks, axis=0))
    return curves


def conformal_plots(summary: Summary, choice: FigureChoice) -> Iterator[Plot]:
    if not (level := summary.view.conformal):
        return
    with_sets = [column for column in summary.columns if summary.values(column, _row(summary, COVERAGE, "ood_test"))]
    for data, all_columns in choice.data(with_sets):
        for columns in choice.lines(summary, all_columns):
            lines = [(split, env) for split in HELD_OUT for env in _environments(summary, columns, split, choice)]
            labels = [wrapped(f"{SPLIT_TITLES[split]} {env}", 36) for split, env in lines]
            height = max(0.2, 0.06 * len(columns), 0.14 * max(label.count("\n") + 1 for label in labels))
            figure, (panels,) = new_figure(1, 2, 0.8 + height * len(lines), PAGE_INCHES, sharey=True)
            for axes, metric in zip(panels, CONFORMAL, strict=True):
                handles = _draw(axes, summary, columns, [_row(summary, metric, *line) for line in lines])
            panels[0].axvline(100 * level, color="black", linewidth=0.8, zorder=1)
            panels[0].set_yticks(range(len(lines)), labels)
            panels[0].set(xlabel=f"Coverage (%), where {100 * level:.10g} is promised", ylim=(len(lines) - 0.5, -0.5))
            panels[1].set(xlabel="Classes in a set, on average", xlim=(0, None))
            set_title(figure, data)
            add_legend(figure, handles, [column.title for column in columns], 4)
            yield Plot(
                data, CONFORMAL_CAPTION + " An ensemble is drawn without bars." * bool(summary.ensembles), figure
            )


def _row(summary: Summary, metric: str, split: str, env: str | None = None) -> Row:
    return Row(
        split, metric, environments=None if env is None else (env,), own=summary.scorer.decisions.metrics[metric]
    )


def _environments(summary: Summary, columns: list[Column], split: str, choice: FigureChoice) -> list[str]:
    names = environments_of(columns, split)
    if choice.everything or len(names) <= MAX_LINES:
        return names
    choice.omit(f"Of a split's many environments, the {MAX_LINES} with the least coverage are drawn.")
    coverage = {env: sum(summary.values(columns[0], _row(summary, COVERAGE, split, env))) for env in names}
    return sorted(names, key=coverage.__getitem__)[:MAX_LINES]


def _draw(axes: Any, summary: Summary, columns: list[Column], rows: list[Row]) -> list[Any]:
    """Returns a legend's handle for each column."""
    handles = []
    for index, column in enumerate(columns):
        points = [mean_and_sd(summary.values(column, row) or [np.nan]) for row in rows]
        means, deviations = zip(*points, strict=True)
        positions = np.arange(len(rows)) + 0.7 * ((index + 0.5) / len(columns) - 0.5)
        style = series_style(index) | {"linestyle": "", "elinewidth": 0.6}
        handles.append(axes.errorbar(means, positions, xerr=deviations, **style)[0])
    axes.set_yticks(np.arange(len(rows) - 1) + 0.5, minor=True)
    axes.tick_params(axis="y", which="minor", length=0)
    axes.grid(axis="y", which="minor", color="#eeeeee")
    return handles
