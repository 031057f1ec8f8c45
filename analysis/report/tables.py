"""The grids that only the report has."""

from collections.abc import Iterator
from dataclasses import replace

from ...trainables.metrics.temperature import fit_temperature
from ..render.entries import EMPTY, VERDICT_MARKS, Entry, Grid, Heading, number, spread_text
from ..render.layouts import comparison_grid, grids
from ..render.phrases import and_list
from ..summary.cells import Cell, SeedValue
from ..summary.columns import Column, assignments, by_data, grouped, unique, without_added
from ..summary.comparisons import Comparison
from ..summary.rows import SPLIT_TITLES, environments_of
from ..summary.runs import RunState, ScoredRun, SplitEnv, has_logits, read_logits
from ..summary.summarize import Summary
from .figure_choice import MAX_DATA_IN_FULL, FigureChoice
from .temperature_column import against_scaled_baseline


def environment_grids(detail: Summary, layout: str, choice: FigureChoice) -> Iterator[tuple[str, list[Grid]]]:
    """For each dataset or held-out environment, since each has environments of its own, a grid for each metric."""
    cells, all_data = detail.cells_by_column(), list(by_data(detail.columns))
    for data, columns in all_data:
        own = [cell for column in columns for cell in cells[column.key]]
        scored = {cell.row for cell in own if cell.values or cell.short or cell.is_infinite}
        rows = {row for row in {cell.row for cell in own} if row in scored or not row.environments}
        # A split's only environment would repeat it.
        rows -= {row for row in rows if row.names_environments and len(environments_of(columns, row.split)) == 1}
        if not choice.everything:
            splits = ["id_train", *["id_valid"] * (len(all_data) > MAX_DATA_IN_FULL)]
            if parts := {row for row in rows if row.split in splits and row.scope}:
                choice.omit(f"Only the mean of {and_list(SPLIT_TITLES[split] for split in splits)} is given.")
                rows -= parts
        by_metric = grouped((cell.row.metric, cell) for cell in own if cell.row in rows)
        summaries = (replace(detail, columns=tuple(columns), cells=tuple(each)) for each in by_metric.values())
        yield data, [grid for each in summaries for grid in grids(each, layout)]


def own_temperature_grids(summary: Summary) -> Iterator[tuple[str, list[Grid]]]:
    """The best temperature for each environment alone. It is shown as a diagnostic, and never applied."""
    for data, columns in by_data(without_added(summary.columns)):
        fitted: dict[SplitEnv, list[list[SeedValue]]] = {}
        for index, column in enumerate(columns):
            for run in (run for run in column.usable if has_logits(summary.results, run)):
                for split, envs in read_logits(summary.results, run).items():
                    for env, pair in envs.items():
                        row = fitted.setdefault((split, env), [[] for _ in columns])
                        row[index].append(SeedValue(run.key, run.seed, run.step, fit_temperature([pair])))
        rows = [
            (column.title, [Entry(spread_text(row[index], len(column.runs), 2)) for row in fitted.values()])
            for index, column in enumerate(columns)
        ]
        if fitted:
            yield data, [Grid([Heading(SPLIT_TITLES[split], env) for split, env in fitted], rows)]


def comparison_grids(summary: Summary, everything: bool) -> Iterator[tuple[str, list[Grid]]]:
    """A grid for each dataset and measure, in which the best is on top. Single environments need `everything`."""
    scaled, against_scaled = against_scaled_baseline(summary)
    kinds = {
        "Against the baseline": [pair for pair in summary.comparisons if everything or not pair.is_descriptive],
        f"Against {scaled}, not tested": [pair for pair in against_scaled if not pair.is_descriptive],
    }
    for title, comparisons in kinds.items():
        # A column with a temperature lacks the first measures.
        comparisons.sort(key=lambda pair: (not pair.cell.column.spans_datasets, pair.cell.column.is_scaled_copy))
        if alike := grouped(((pair.cell.column.data_title, pair.cell.row), pair) for pair in comparisons):
            yield title, [_comparison_grid(f"{data}, {row.title}", pairs) for (data, row), pairs in alike.items()]


def _comparison_grid(title: str, comparisons: list[Comparison]) -> Grid:
    """That of `--compare`, without what its title says, and without the columns of a test where there is none."""
    comparisons = sorted(comparisons, key=lambda pair: pair.cell.row.loss(pair.difference.mean))
    grid, baselines = comparison_grid(comparisons), unique(pair.baseline.column.title for pair in comparisons)
    is_tested, last = any(pair.adjusted_p is not None for pair in comparisons), len(grid.headings) - 1
    kept = range(1, last + 1 if is_tested else last - 1)
    rows = []
    for pair, (_, entries) in zip(comparisons, grid.rows, strict=True):
        marks = (VERDICT_MARKS[pair.verdict],) if pair.verdict else ()
        entries = [*entries[:last], Entry(" ".join([entries[last].text, *marks]), marks=marks)]
        name = pair.cell.column.title + f" vs {pair.baseline.column.title}" * (len(baselines) > 1)
        rows.append((name, [entries[n] for n in kept]))
    title += f": minus {baselines[0]}" * (len(baselines) == 1)
    return Grid([grid.headings[n] for n in kept], rows, left=(0, *[last] * is_tested), title=title)


def run_grids(summary: Summary) -> Iterator[tuple[str, list[Grid]]]:
    """A line for each run, with its value in every row of the table."""
    cells = summary.cells_by_column()
    for data, columns in by_data(column for column in summary.columns if not column.ensemble):
        # The seed is in the title, which every part of a wide table has.
        lines = [
            (f"{column.title}, seed {run.seed}", _run_texts(column, run, cells[column.key]))
            for column in columns
            for run in column.runs
        ]
        headings = unique(heading for _, texts in lines for heading in texts)
        rows = [(title, [Entry(texts.get(each, EMPTY)) for each in headings]) for title, texts in lines]
        words = [n for n, heading in enumerate(headings, 1) if heading.title in ("State", "Settings")]
        yield data, [Grid(headings, rows, "Run", left=(0, *words))]


def _run_texts(column: Column, run: ScoredRun, cells: list[Cell]) -> dict[Heading, str]:
    setting = next((choice.setting for choice in column.choices if choice.seed == run.seed), None)
    setting = setting or (column.setting if column.title == column.method else {})
    texts = {
        "Key": run.key,
        "State": "" if run.state == RunState.OK else run.state.value,
        "Step": "" if run.step is None else str(run.step),
        "Settings": assignments(setting),
    }
    for cell in cells:
        values = {value.key: value.value for value in cell.values + cell.short}
        texts[cell.row.title] = number(values[run.key], cell.row.decimals + 1) if run.key in values else ""
    return {Heading("", title): text for title, text in texts.items() if text}
