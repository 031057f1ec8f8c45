"""What goes into a paper: one table with a short caption, and on request its appendix."""

from itertools import accumulate

from ..summary.columns import unique
from ..summary.notes import KEY, WARNING
from ..summary.summarize import Summary
from .entries import Grid
from .estimates import estimate_grid
from .latex import comments, paragraph, table_floats
from .layouts import comparison_panels, grids
from .phrases import and_list, counted
from .rule_choices import rule_grid
from .wording import details, legend, method, notes_at, over_seeds, settings, verdicts, worded

MAX_CAPTION_WORDS = 60
MAX_NAMED = 3
"""A caption counts its datasets and measures if it has more."""
NEEDS = "Needs booktabs. With graphicx, a table that is wider than the text shrinks to fit."


def as_latex(summary: Summary, layout: str, label: str, compare: bool, with_notes: bool) -> str:
    shown = grids(summary, layout)
    # As in DomainBed's paper, the datasets' averages are the table, and their environments are left to the appendix.
    further = [grid for grid in shown if grid.is_breakdown]
    shown = [grid for grid in shown if not grid.is_breakdown]
    warned = list(map(worded, notes_at(summary, WARNING)))
    launched = [worded(note) for note in notes_at(summary, KEY) if note.code == "heading"]
    blocks = [
        comments([NEEDS, *launched, *(f"Warning: {text}" for text in warned)]),
        table_floats(shown, *caption(summary, shown), label),
    ]
    if compare and (tested := [each for each in summary.comparisons if not each.is_descriptive]):
        text = "Each method minus its baseline. Intervals are not corrected for the number of comparisons."
        blocks.append(table_floats(comparison_panels(tested), text, "", f"{label}:comparisons"))
    if summary.estimates:
        grid = estimate_grid(summary.estimates, summary.view.environments)
        key = next(worded(note) for note in summary.notes if note.code == "estimates")
        text = " ".join(["Test accuracy, and its estimates without test labels.", key, *legend(summary, [grid])])
        blocks.append(table_floats([grid], text, "", f"{label}:estimates"))
    if summary.rules:
        grid = rule_grid(summary.rules, summary.view.environments)
        key = next(worded(note) for note in summary.notes if note.code == "rules")
        blocks.append(table_floats([grid], f"Test accuracy under each selection rule. {key}", "", f"{label}:rules"))
    if with_notes:
        blocks += [
            comments(["For the appendix:"]),
            rf"\subsection*{{Details of \tablename~\ref{{{label}}}}}",
            paragraph("Method", method(summary), details(summary)),
            paragraph("Results", " ".join(verdicts(summary))),
            paragraph("Caveats", items=warned),
            *(paragraph(title, items=lines) for title, lines in settings(summary).items()),
        ]
        blocks += [table_floats([grid], *caption(summary, [grid]), f"{label}:{n}") for n, grid in enumerate(further, 1)]
    return "\n\n".join(filter(None, blocks))


def caption(summary: Summary, shown: list[Grid]) -> tuple[str, str]:
    """At most MAX_CAPTION_WORDS, and the sentences that then had no room, for the foot of the table."""
    heading, *others = (note for note in notes_at(summary, KEY) if note.code not in ("estimates", "rules"))
    spread = over_seeds(heading.values["spread"], heading.values["seeds"], heading.values["not_in_percent"])
    codes = {note.code: note for note in summary.notes}
    sentences = [_subject(summary, shown), f"{spread[0].upper()}{spread[1:]}."]
    sentences += ["Provisional: some runs are unfinished."] * bool(
        {"provisional_settings", "unfinished_draws"} & {*codes}
    )
    sentences += [worded(note) for note in others if note.code == "chosen_on"]
    if oracle := codes.get("oracle"):
        names = oracle.values["names"]
        sentences.append(f"Oracle selection for {and_list(names)}." if names else "These are oracle results.")
    sentences += [*legend(summary, shown), *(worded(note) for note in others if note.code != "chosen_on")]
    fitting = sum(words <= MAX_CAPTION_WORDS for words in accumulate(len(text.split()) for text in sentences))
    return " ".join(sentences[:fitting]), " ".join(sentences[fitting:])


def _subject(summary: Summary, shown: list[Grid]) -> str:
    """Such as `Test accuracy and ECE on each held-out environment of PACS.`"""
    cells = [entry.cell for grid in shown for _, entries in grid.rows for entry in entries if entry.cell]
    cells = [cell for cell in cells or summary.cells if not cell.column.spans_datasets]
    measures = unique("accuracy" if cell.row.metric == "acc" else cell.row.definition.title for cell in cells)
    datasets = unique(cell.column.data.dataset for cell in cells)
    what = and_list(measures) if len(measures) <= MAX_NAMED else "scores"
    where = and_list(datasets) if len(datasets) <= MAX_NAMED else counted(len(datasets), "dataset")
    if all(cell.column.is_average for cell in cells):
        where += ", averaged over held-out environments"
    elif all(cell.column.held_out for cell in cells):
        where = f"each held-out environment of {where}"
    splits = {cell.row.split for cell in cells}
    if splits == {"ood_test"}:
        return f"Test {what} on {where}."
    is_both = len({split.partition("_")[0] for split in splits}) > 1
    return f"{what[0].upper()}{what[1:]} on {where}{', in (ID) and out of distribution (OOD)' * is_both}."
