"""The grids that only the report has."""

from collections import defaultdict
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
    in_brief = _minor_splits(len(all_data), choice)
    shown: dict[str, list[Cell]] = defaultdict(list)
    for data, columns in all_data:
        own = [cell for column in columns for cell in cells[column.key]]
        scored = {cell.row for cell in own if cell.values or cell.short or cell.is_infinite}
        rows = {row for row in {cell.row for cell in own} if row in scored or not row.environments}
        # A split's only environment would repeat it.
        rows -= {row for row in rows if row.names_environments and len(environments_of(columns, row.split)) == 1}
        if parts := {row for row in rows if row.split in in_brief and row.scope}:
            choice.omit(f"Only the mean of {and_list(SPLIT_TITLES[split] for split in in_brief)} is given.")
            rows -= parts
        # Held-out environments stand side by side, unless each has rows of its own.
        title = data if any(row.environments for row in rows) else columns[0].data.dataset
        shown[title] += [cell for cell in own if cell.row in rows]
    for title, own in shown.items():
        columns = list({cell.column.key: cell.column for cell in own}.values())
        by_metric = grouped((cell.row.metric, cell) for cell in own).values()
        summaries = (replace(detail, columns=tuple(columns), cells=tuple(each)) for each in by_metric)
        yield title, [grid for each in summaries for grid in grids(each, layout)]


def _minor_splits(data_count: int, choice: FigureChoice) -> list[str]:
    return [] if choice.everything else ["id_train", *["id_valid"] * (data_count > MAX_DATA_IN_FULL)]


def own_temperature_grids(summary: Summary, choice: FigureChoice) -> Iterator[tuple[str, list[Grid]]]:
    """The best temperature for each environment alone. It is shown as a diagnostic, and never applied."""
    all_data = list(by_data(without_added(summary.columns)))
    left_out = _minor_splits(len(all_data), choice)
    by_title: dict[str, dict[Heading, dict[str, Entry]]] = defaultdict(dict)
    for data, columns in all_data:
        fitted = {column.title: _own_temperatures(summary, column, left_out) for column in columns}
        environments = unique(part for each in fitted.values() for part in each)
        # Held-out environments stand side by side, unless each has others beside it.
        title = columns[0].data.dataset if environments == [("ood_test", columns[0].held_out)] else data
        for split, env in environments:
            by_title[title][Heading(SPLIT_TITLES[split], env)] = {
                column.title: Entry(spread_text(fitted[column.title].get((split, env), []), len(column.runs), 2))
                for column in columns
            }
    for title, entries in by_title.items():
        methods = unique(method for each in entries.values() for method in each)
        rows = [(method, [each.get(method, Entry(EMPTY)) for each in entries.values()]) for method in methods]
        yield title, [Grid(list(entries), rows)]
    if left_out:
        choice.omit(f"None is fitted on {' or '.join(SPLIT_TITLES[split] for split in left_out)}.")


def _own_temperatures(summary: Summary, column: Column, left_out: list[str]) -> dict[SplitEnv, list[SeedValue]]:
    return grouped(
        ((split, env), SeedValue(run.key, run.seed, run.step, fit_temperature([pair])))
        for run in column.usable
        if has_logits(summary.results, run)
        for split, envs in read_logits(summary.results, run).items()
        if split not in left_out
        for env, pair in envs.items()
    )


def comparison_grids(summary: Summary, everything: bool) -> Iterator[tuple[str, list[Grid]]]:
    """For each dataset, a grid for each measure, in which the best is on top. Single environments need `everything`."""
    wanted = [pair for pair in summary.comparisons if everything or not pair.is_descriptive]
    # A column with a temperature lacks the first measures.
    wanted.sort(key=lambda pair: (not pair.cell.column.spans_datasets, pair.cell.column.is_scaled_copy))
    for data, comparisons in grouped((pair.cell.column.data_title, pair) for pair in wanted).items():
        by_row = grouped((pair.cell.row, pair) for pair in comparisons)
        yield data, [_comparison_grid(row.title, pairs) for row, pairs in by_row.items()]
    scaled, comparisons = against_scaled_baseline(summary)
    whole = (pair for pair in comparisons if not pair.is_descriptive)
    if alike := grouped((f"{pair.cell.column.data_title}, {pair.cell.row.title}", pair) for pair in whole):
        yield f"Against {scaled}, not tested", [_comparison_grid(*each) for each in alike.items()]


def _comparison_grid(title: str, comparisons: list[Comparison]) -> Grid:
    """That of `--compare`, without what its title says, and without the columns of a test where there is none."""
    comparisons = sorted(comparisons, key=lambda pair: pair.cell.row.loss(pair.difference.mean))
    grid, baselines = comparison_grid(comparisons), unique(pair.baseline.column.title for pair in comparisons)
    is_tested, last = any(pair.adjusted_p is not None for pair in comparisons), len(grid.headings) - 1
    kept = range(1, last + 1 if is_tested else last - 1)
    rows = []
    for pair, (_, entries) in zip(comparisons, grid.rows, strict=True):
        marks = (VERDICT_MARKS[pair.verdict],) if pair.verdict else ()
        entries = [*entries[:last], Entry(" ".join([entries[last].text, *marks]), bold=bool(marks), marks=marks)]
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
    setting = next((choice.setting for choice in column.selection.trials if choice.seed == run.seed), None)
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
