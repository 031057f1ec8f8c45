"""A whole table, in any format. JSON and CSV have its cells and comparisons at full precision."""

import csv
import io
import json
from dataclasses import asdict

from ...trainables.store.files import Json
from ...trainables.store.launches import Launch
from ...trainables.store.results import Results
from ..summary.cells import DEFAULT_SPREAD, Cell, SeedValue, mean_of, std_of
from ..summary.columns import assignments
from ..summary.comparisons import Comparison
from ..summary.decisions import COVERAGE
from ..summary.rows import Reduction
from ..summary.runs import RunState
from ..summary.summarize import Summary, View, summarize
from .entries import verdict_sentence
from .estimates import ESTIMATE_FIELDS, estimate_grid, estimates_json
from .formats import Prose, as_markdown, as_text
from .latex import default_label
from .layouts import AUTO, comparison_grid, grids
from .paper import as_latex
from .rule_choices import RULE_FIELDS, rule_grid, rules_json
from .wording import caption, details, method, method_line, notes, settings, verdicts, warnings

LABEL_FIELDS = ["dataset", "held_out", "algorithm", "setting", "split", "scope", "metric"]
CELL_FIELDS = ["mean", "std", "n", "planned", "excluded", "steps", "floor", "verdict", "published", "difference"]
COMPARISON_FIELDS = ["baseline", "n", "mean", "low", "high", "p", "adjusted_p", "holds", "sentence", "paired"]
EXAMPLE_ENDS = ["example_low", "example_high"]
GRID_FORMATS = {"text": as_text, "markdown": as_markdown}


def as_json(summary: Summary, comparisons: bool) -> str:
    content: Json = {"cells": cells_json(summary), **prose_json(summary)}
    if comparisons:
        content["comparisons"] = [_comparison_json(comparison, summary) for comparison in summary.comparisons]
    if summary.estimates:
        content["estimates"] = estimates_json(summary.estimates)
    if summary.rules:
        content["rules"] = rules_json(summary.rules)
    return json.dumps(content)


def as_csv(summary: Summary, comparisons: bool) -> str:
    """A line for each cell, or else for each comparison, each run's estimates, or each rule's choice."""
    if summary.estimates:
        fields = ESTIMATE_FIELDS
        lines = [line | {"setting": assignments(line["setting"])} for line in estimates_json(summary.estimates)]
    elif summary.rules:
        fields = RULE_FIELDS
        lines = [line | {"setting": assignments(line["setting"])} for line in rules_json(summary.rules)]
    elif comparisons:
        fields = [*LABEL_FIELDS, *COMPARISON_FIELDS]
        lines = [_comparison_line(comparison, summary) for comparison in summary.comparisons]
    else:
        fields = [*LABEL_FIELDS, *CELL_FIELDS, "changed_code", "in_warmup", "saw_test_inputs"]
        fields += _spread_fields(summary.view.spread)
        fields += ["members"] * bool(summary.ensembles) + ["promised"] * bool(summary.view.conformal)
        fields += ["infinite"] * summary.has_infinite_cells
        lines = [_cell_line(cell, summary) for cell in summary.cells]
    if summary.view.intervals and not (summary.estimates or summary.rules):
        fields += EXAMPLE_ENDS
        lines = [
            line | dict(zip(EXAMPLE_ENDS, line["example_interval"] or (None, None), strict=True)) for line in lines
        ]
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(fields)
    writer.writerows([escape_formula(line[name]) for name in fields] for line in lines)
    return out.getvalue().rstrip("\n")


def prose_json(summary: Summary) -> Json:
    return {
        "caption": caption(summary),
        "notes": notes(summary),
        "warnings": warnings(summary),
        "verdicts": verdicts(summary),
    }


def cells_json(summary: Summary) -> list[Json]:
    return [_cell_json(cell, summary) for cell in summary.cells]


def _labels(cell: Cell) -> Json:
    column, row = cell.column, cell.row
    return {
        "dataset": column.data.dataset,
        "held_out": column.held_out,
        "algorithm": column.title,
        "setting": dict(column.setting),
        "split": row.split,
        "scope": row.scope,
        "metric": "published_ece" if row.estimator else row.metric,
    }


def _cell_json(cell: Cell, summary: Summary) -> Json:
    published, verdict = cell.published[0] if cell.published else None, summary.verdicts.get(cell.key)
    short = {"mean": mean_of(cell.short), "std": std_of(cell.short), "runs": _runs_json(cell.short)}
    excluded, spread = [run for run in cell.column.runs if run.state != RunState.OK], summary.view.spread
    return _labels(cell) | {
        "mean": cell.mean,
        "std": cell.std,
        **dict.fromkeys(_spread_fields(spread), cell.plus_minus(spread)),
        "n": len(cell.values),
        "planned": len(cell.column.runs),
        "runs": _runs_json(cell.values),
        "excluded": [{"key": run.key, "seed": run.seed, "state": run.state.value} for run in excluded],
        "short": short if cell.short else None,
        "floor": cell.floor,
        "verdict": verdict.value if verdict else None,
        "published": published,
        "difference": None if published is None or cell.mean is None else cell.mean - published,
        "changed_code": list(cell.changed_code),
        "in_warmup": cell.in_warmup,
        "saw_test_inputs": cell.saw_test_inputs,
        **_posthoc_fields(cell, summary),
        **({"infinite": cell.is_infinite} if summary.has_infinite_cells else {}),
        **({"example_interval": cell.interval} if summary.view.intervals else {}),
    }


def _runs_json(values: tuple[SeedValue, ...]) -> list[Json]:
    return [{"key": each.key, "seed": each.seed, "step": each.step, "value": each.value} for each in values]


def _posthoc_fields(cell: Cell, summary: Summary) -> Json:
    fields: Json = {"members": None} if summary.ensembles else {}
    if cell.column.ensemble:
        # It is one model, and its pseudo-values are no run's scores.
        members = [{"key": value.key, "seed": value.seed, "step": value.step} for value in cell.values]
        fields = {"n": min(1, len(members)), "planned": 1, "runs": [], "members": members}
    if level := summary.view.conformal:
        is_coverage = cell.row.metric == COVERAGE and cell.row.reduction != Reduction.SPREAD
        fields["promised"] = round(100 * level, 10) if is_coverage else None
    return fields


def _spread_fields(spread: str) -> list[str]:
    """`std` is always the sample SD, so another spread gets a field of its own."""
    return [] if spread == DEFAULT_SPREAD else [f"{spread}_spread"]


def _comparison_json(comparison: Comparison, summary: Summary) -> Json:
    return _labels(comparison.cell) | {
        "baseline": comparison.baseline.column.title,
        "by_seed": None if comparison.has_ensemble else comparison.by_seed,
        **asdict(comparison.difference),
        "pooled_p": comparison.pooled_p,
        "family": comparison.family,
        "adjusted_p": comparison.adjusted_p,
        "significant": comparison.is_significant,
        "holds": comparison.is_significant,
        "sentence": verdict_sentence(comparison),
        "paired": comparison.is_paired,
        **({"example_interval": comparison.example_interval} if summary.view.intervals else {}),
    }


def _cell_line(cell: Cell, summary: Summary) -> Json:
    fields = _cell_json(cell, summary)
    return fields | {
        "members": len(cell.values) if cell.column.ensemble else None,
        "setting": assignments(cell.column.setting),
        "excluded": "; ".join(f"seed {run['seed']} {run['state']}" for run in fields["excluded"]),
        "changed_code": " ".join(cell.changed_code),
        "steps": " ".join(str(value.step) for value in cell.values if value.step is not None),
    }


def _comparison_line(comparison: Comparison, summary: Summary) -> Json:
    low, high = comparison.difference.interval or (None, None)
    setting = assignments(comparison.cell.column.setting)
    return _comparison_json(comparison, summary) | {"setting": setting, "low": low, "high": high}


def escape_formula(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe leads it."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


EXPORT_FORMATS = {"csv": as_csv, "json": as_json}
FORMATS = [*GRID_FORMATS, "latex", *EXPORT_FORMATS]


def render(
    summary: Summary,
    format_name: str,
    compare: bool = False,
    layout: str = AUTO,
    label: str | None = None,
    with_notes: bool = False,
) -> str:
    """In one of FORMATS. `compare` adds the comparisons, and `label` is for LaTeX."""
    if format_name in EXPORT_FORMATS:
        return EXPORT_FORMATS[format_name](summary, compare)
    if format_name == "latex":
        return as_latex(summary, layout, label or default_label(summary.launch.name), compare, with_notes)
    shown = grids(summary, layout)
    comparisons = [comparison_grid(summary.comparisons)] if compare and summary.comparisons else []
    key = method_line(summary, shown, bold=format_name != "text")
    prose = Prose(verdicts(summary), key, warnings(summary, briefly=not with_notes))
    if with_notes:
        prose = prose._replace(method=method(summary), details=details(summary), settings=settings(summary))
    estimates = [estimate_grid(summary.estimates, summary.view.environments)] if summary.estimates else []
    rules = [rule_grid(summary.rules, summary.view.environments)] if summary.rules else []
    return GRID_FORMATS[format_name](shown + comparisons + estimates + rules, prose)


def default_table(results: Results, launch: Launch) -> str:
    """What `shiftsweep table` prints with no options."""
    return render(summarize(results, launch, View()), "text")
