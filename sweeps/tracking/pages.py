"""An experiment's description, and its saved views in the form of MLflow's own `Save view`."""

import html
import json
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...analysis.summary.columns import unique
from ...analysis.summary.comparisons import Verdict
from .run_content import CURVE, CURVE_PREFIXES, FIRST_CURVE, MEAN, SOURCE, SOURCE_TAG, Role, short_label
from .table_content import REPORT, SHOWN_IN, Column, Table

TABLE, BARS, CURVES, ALL_RUNS = "Table", "Bars", "Curves", "All runs"
LOCAL_MARK = "latest"
NOTE, VIEW = "mlflow.note.content", "mlflow.sharedViewState."
END = "<!-- end of shiftsweep's part -->"
OWN_PART = re.compile(
    rf"(<!-- shiftsweep rewrites|^[^\n]*\[{TABLE}\]\(#/experiments/).*?{END}", re.DOTALL | re.MULTILINE
)
MAX_NOTE_LINES, MAX_NOTE_WIDTH = 22, 130
"""What fits a laptop's screen. MLflow's description does not scroll."""
HEADLINE_WIDTH, MAX_IN_HEADLINE = 105, 5
MAX_BAR_CHARTS = 12
NAME_WIDTH, DATE_WIDTH, LETTER_WIDTH, CHART_HEIGHT = 320, 40, 8, 330


@dataclass(frozen=True)
class Pages:
    experiment_id: str
    mark: str
    """The value of the tag SHOWN_IN."""

    def page(self, name: str) -> str:
        """What follows the server's address. Without `workflowType`, MLflow opens its pages for language models."""
        mode = "TABLE" if name == TABLE else "CHART"
        query = f"workflowType=machine_learning&compareRunsMode={mode}&viewStateShareKey={self._key(name)}"
        return f"#/experiments/{self.experiment_id}/runs?{query}"

    def file_page(self, run_id: str, path: str) -> str:
        return f"#/experiments/{self.experiment_id}/runs/{run_id}/artifacts/{path}?workflowType=machine_learning"

    def created(self, held: dict[str, str]) -> int:
        """The table's start time that an experiment's tags hold, or 0."""
        with suppress(KeyError, TypeError, ValueError):
            return int(json.loads(held[VIEW + self._key(TABLE)])["createdAt"])
        return 0

    def tags(self, table: Table, table_run_id: str, held: dict[str, str], remark: str) -> dict[str, str]:
        """The experiment's, given those that it holds. What a user wrote in the description comes after ours."""
        links = {name: self.page(name) for name in (TABLE, BARS, CURVES, ALL_RUNS)}
        links |= {"Report": self.file_page(table_run_id, REPORT), "Files": self.file_page(table_run_id, "table.txt")}
        # The list of experiments shows the start of the source, and a folded description its first line.
        first_line = " · ".join([_as_text(_headline(table)), *(f"[{title}]({page})" for title, page in links.items())])
        whole = f"The whole table, with its method and warnings, is under [Files]({links['Files']})."
        grid, verdicts = table.text.partition("\n\n")[0], "\n".join(map(_filled, table.verdicts))
        part = _block(f"{grid}\n\n{verdicts}".rstrip()) or _block(verdicts)
        body = _block(table.text) or f"{part}\n\n{whole}".strip()
        about = f"Launched {table.launched}. Reload the page for a later state of this description. {remark}".strip()
        theirs = OWN_PART.sub("", held.get(NOTE, "")).strip()
        return self._views(table) | {NOTE: "\n\n".join([first_line, body, about, END, theirs]).strip()}

    def _views(self, table: Table) -> dict[str, str]:
        shown = f"tags.{SHOWN_IN} = '{self.mark}'"
        bars = [(f"{MEAN}/{row}", row) for row in table.rows[:MAX_BAR_CHARTS]]
        colours = [table.colours[column.method] for column in table.leading]
        # Without the final values, which MLflow would draw as bars and round to two decimals.
        prefixes = "|".join(sorted(CURVE_PREFIXES - {FIRST_CURVE}))
        curves = _charts("LINE", "Curves", _curves()) | {"chartsSearchFilter": f"^({prefixes})"}
        states = {
            TABLE: {"searchFilter": shown},
            BARS: {
                "searchFilter": f"{shown} and tags.role = '{Role.COLUMN}'",
                # Only the list tells bars of one colour apart, and unfolds an average.
                "runListHidden": len(set(colours)) == len(table.columns),
                "chartsSearchFilter": f"^{MEAN}/",
                **_charts("BAR", "The table's means", bars, max(CHART_HEIGHT, 40 * len(colours))),
            },
            CURVES: {
                "searchFilter": f"{shown} and tags.role != '{Role.COLUMN}'",
                "orderByKey": "tags.`column`",
                **curves,
            },
            ALL_RUNS: {
                "searchFilter": f"tags.`{SOURCE_TAG}` = '{SOURCE}' and tags.role != '{Role.SUPERSEDED}'",
                # By the alphabet, the unfinished ones come first.
                "orderByKey": "tags.`state`",
                **curves,
            },
        }
        # Only in the order of time does MLflow nest runs, and it draws no curve for a run that is folded away.
        common = {"orderByKey": "attributes.start_time", "orderByAsc": True, "runsHiddenMode": "SHOW_ALL"}
        common |= _grid(table)
        return {
            VIEW + self._key(name): json.dumps(
                {"name": self._title(name), "createdAt": table.start_time, "state": json.dumps(common | state)}
            )
            for name, state in states.items()
        }

    def _key(self, name: str) -> str:
        return f"{self.mark}-{name.lower().replace(' ', '-')}"

    def _title(self, name: str) -> str:
        return name if self.mark == LOCAL_MARK else f"{name} ({self.mark})"


def _headline(table: Table) -> str:
    """Such as `IRMv1 67.9 ± 0.9, ERM 66.4 ± 1.0 (OOD-Test Acc, not significant)`.

    On each dataset the best is first, since the list of experiments shows only the start. The baseline is always named.
    """
    scored = [column for column in table.columns if column.score]
    if not scored:
        return f"No score yet ({table.progress})" if table.progress else "No score"
    columns = [column for column in scored if not (column.parent and column.parent.score)]
    places = unique((column.dataset, column.held_out) for column in columns)
    columns.sort(key=lambda column: (places.index((column.dataset, column.held_out)), column.loss))
    baseline = next((column for column in columns if column.is_baseline), columns[0])
    is_average = len(places) == 1 and columns[0].is_average
    about = [table.rows[0], "average" * is_average, _doubt(columns), "oracle" * table.is_oracle, table.progress]

    def with_first(count: int) -> str:
        shown = [column for n, column in enumerate(columns) if n < count or column is baseline]
        texts = [f"{short_label(each.method) if len(places) == 1 else each.label} {each.score}" for each in shown]
        more = f" and {len(columns) - len(shown)} more" * (len(shown) < len(columns))
        return f"{', '.join(texts)}{more} ({', '.join(filter(None, about))})"

    candidates = map(with_first, range(min(len(columns), MAX_IN_HEADLINE), 1, -1))
    return next((text for text in candidates if len(text) <= HEADLINE_WIDTH), with_first(1))


def _doubt(columns: list[Column]) -> str:
    """Being first must not pass for being better."""
    others = [column for column in columns if not column.is_baseline]
    verdicts = {column.verdict for column in others}
    if not (others and all(column.is_tested for column in others)) or Verdict.BETTER in verdicts:
        return ""
    return "none significantly better" if Verdict.WORSE in verdicts else "not significant"


def _filled(text: str) -> str:
    return textwrap.fill(text, MAX_NOTE_WIDTH, break_on_hyphens=False)


def _block(text: str) -> str:
    """Empty if it would not fit. Inside <pre>, MLflow's Markdown still acts on a code fence."""
    lines = text.splitlines()
    if not 0 < len(lines) <= MAX_NOTE_LINES or max(map(len, lines)) > MAX_NOTE_WIDTH:
        return ""
    return f"<pre>{html.escape(text, quote=False).replace('`', '&#96;').replace('~', '&#126;')}</pre>"


def _as_text(text: str) -> str:
    """Escaped only where Markdown or HTML would act on it, since the list of experiments shows the escapes."""
    return re.sub(r"[<&`~\\]|\*(?![ ,]|$)|:(?=\S)|(?<![^\W_])_|\](?=[(\[])", lambda match: f"&#{ord(match[0])};", text)


def _grid(table: Table) -> dict[str, Any]:
    """A line for each column of the table. They hold stored text, so no mean depends on which runs have loaded."""

    def width(row: str) -> int:
        longest = max(len(text) for text in [row, *(column.entries.get(row, "") for column in table.columns)])
        return LETTER_WIDTH * longest + 20

    rows = {f"tags.`{row}`": width(row) for row in table.rows}
    widths = {"attributes.`Run Name`": NAME_WIDTH, "runDateAndNestInfo": DATE_WIDTH, **rows, "duration": 80}
    return {"selectedColumns": list(rows), "columnOrder": list(widths), "columnWidths": widths}


def _curves() -> list[tuple[str, str]]:
    """MLflow leaves out a chart that has no data."""
    splits = {"ood_test": "OOD-Test", "ood_valid": "OOD-Valid", "id_valid": "ID-Valid"}
    scores = [
        (f"{CURVE}/{split}/{metric}", f"{title} {name}")
        for split, title in splits.items()
        for metric, name in (("acc", "Acc"), ("ece", "ECE"))
    ]
    return [*scores, ("loss", "Loss"), ("penalty", "Penalty")]


def _charts(kind: str, heading: str, metrics: Sequence[tuple[str, str]], height: int = CHART_HEIGHT) -> dict[str, Any]:
    """These come first, two abreast so that their titles fit. MLflow adds a chart for each other metric below."""
    section = {
        "uuid": "first",
        "name": heading,
        "display": True,
        "isReordered": True,
        "columns": 2,
        "cardHeight": height,
    }
    common = {"type": kind, "metricSectionId": "first", "isGenerated": False, "deleted": False}
    if kind == "LINE":
        common |= {"xAxisKey": "step", "lineSmoothness": 0, "scaleType": "linear", "xAxisScaleType": "linear"}
    charts = [
        common | {"uuid": f"chart-{n}", "metricKey": key, "displayName": title}
        for n, (key, title) in enumerate(metrics)
    ]
    return {"compareRunCharts": charts, "compareRunSections": [section], "isAccordionReordered": True}
