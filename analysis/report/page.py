"""The report: one self-contained HTML page."""

import base64
import hashlib
import tempfile
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import jinja2
import numpy as np

from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch
from ...trainables.store.layout import RunFile
from ...trainables.store.records import RunStatus
from ...trainables.store.results import Results
from ..render.entries import VERDICT_MARKS, Grid
from ..render.layouts import AUTO, grids
from ..render.wording import details, method, method_line, settings, verdicts, warnings, worded
from ..summary.columns import unique
from ..summary.summarize import Summary, View, summarize
from .class_tables import class_section
from .figure_choice import FigureChoice
from .figure_files import file_stem, write_figures
from .introduction import experiment, hollow_calibration, terms
from .mistake_lists import ErrorDisplay, MistakeSection, mistake_section
from .placing import place_report
from .ranking import Palette
from .sheets import sheets
from .tables import comparison_grids, environment_grids, own_temperature_grids, run_grids
from .temperature_column import with_scaled_baseline

MAX_BYTES = 256 * 2**20
"""What is read after this much is not kept."""
MAX_LEADING_LINES, MAX_RUNS_WITH_FLOORS = 30, 500
ADDED = "The same runs, with their confidence rescaled on ID-Valid. Added for reference, and not tested."


class CachedResults(Results):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._arrays: dict[tuple[str, RunFile, str], dict[str, np.ndarray]] = {}
        self._bytes = 0
        self._statuses: dict[str, RunStatus] = {}

    def status(self, key: str) -> RunStatus:
        """So a report on a sweep that is still training also shows the same runs throughout."""
        if key not in self._statuses:
            self._statuses[key] = super().status(key)
        return self._statuses[key]

    def predictions(self, key: str, name: RunFile = RunFile.PREDICTIONS, ending: str = "") -> dict[str, np.ndarray]:
        if (key, name, ending) in self._arrays:
            return self._arrays[key, name, ending]
        arrays = super().predictions(key, name, ending)
        if self._bytes < MAX_BYTES:
            self._arrays[key, name, ending] = arrays
            self._bytes += sum(array.nbytes for array in arrays.values())
        return arrays


def write_report(
    results: Results,
    launch: Launch,
    view: View,
    out: Path,
    layout: str = AUTO,
    all_figures: bool = False,
    errors: ErrorDisplay | None = None,
) -> Path:
    """Write the sweep's page and `figures/` in the folder `out`. Returns `index.html`, which is a copy of the page.

    Only with `errors` does the page hold anything of single examples, whose names and images may be private.
    """
    if out.exists() and not out.is_dir():
        raise ResultsError(f"--out {out} is a file, not a folder")
    plain = summarize(CachedResults(results.root), launch, replace(view, floors=False))
    summary, left_out = with_scaled_baseline(plain)
    environments, temperatures = FigureChoice(all_figures), FigureChoice(all_figures)
    detail = _by_environment(summary, view.floors and not launch.is_imported, environments)
    table, more_tables = _leading(grids(summary, layout))
    with tempfile.TemporaryDirectory() as drawn:
        sections = write_figures(summary, Path(drawn), all_figures)
        figures = {path.name: path.read_bytes() for path in sorted(Path(drawn).iterdir())}
    added = unique(column.method for column in summary.columns if column.is_scaled_copy and summary is not plain)
    first_warnings = warnings(summary, briefly=True)
    further_warnings = [text for text in warnings(summary) if text not in first_warnings]
    page = _template(Palette(summary)).render(
        name=launch.name,
        experiment=experiment(summary),
        # Those of the table as it was asked for, since the added column is not tested.
        verdicts=verdicts(plain),
        terms=terms(summary) | dict.fromkeys(added, ADDED),
        warnings=[*first_warnings, *hollow_calibration(summary)],
        caption=method_line(summary, table + more_tables),
        baseline=summary.baseline,
        table=table,
        more_tables=more_tables,
        method=method(summary),
        details=[*further_warnings, *details(summary), *map(worded, left_out)],
        settings=settings(plain),
        sections=sections,
        comparisons=dict(comparison_grids(summary, all_figures)),
        classes=class_section(summary, all_figures),
        mistakes=mistake_section(summary, errors, all_figures) if errors else MistakeSection(),
        by_environment=dict(environment_grids(detail, layout, environments)),
        environment_omissions=environments.omissions,
        has_floors=detail.view.floors,
        lacking_logits=len(detail.without_logits),
        temperatures=dict(own_temperature_grids(summary, temperatures)),
        temperature_omissions=temperatures.omissions,
        runs=dict(run_grids(plain)),
    )
    place_report(out, file_stem(launch.name), page, [own_page(launch, out), out / "index.html"], figures)
    return out / "index.html"


def own_page(launch: Launch, out: Path) -> Path:
    """It stays when another sweep is reported."""
    return out / f"{file_stem(launch.name)}.html"


def _leading(table: list[Grid]) -> tuple[list[Grid], list[Grid]]:
    """The grids of test scores that open the page, and the others."""
    tested = [grid for grid in table if "ood_test" in grid.splits] or table
    fitting = sum(lines <= MAX_LEADING_LINES for lines in accumulate(len(grid.rows) for grid in tested))
    leading = tested[: max(1, fitting)]
    return leading, [grid for grid in table if not any(grid is each for each in leading)]


def _by_environment(summary: Summary, floors: bool, choice: FigureChoice) -> Summary:
    if floors and not choice.everything and sum(len(each.scored) for each in summary.columns) > MAX_RUNS_WITH_FLOORS:
        choice.omit("The floors of ECE are left out, since they take long for this many runs.")
        floors = False
    rows = summary.view.rows or list(dict.fromkeys(cell.row.metric for cell in summary.cells))
    view = replace(summary.view, rows=rows, environments=True, floors=floors, published=False, average=False)
    # Only the first table marks verdicts, so that a page has one family of tests.
    return replace(summarize(summary.results, summary.launch, view), comparisons=())


def _template(palette: Palette) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    script = environment.get_template("script.html").render().removeprefix("<script>").removesuffix("</script>")
    environment.globals |= {
        "sheets": partial(sheets, palette=palette),
        "verdict_of": {mark: verdict.value for verdict, mark in VERDICT_MARKS.items()},
        # No other script may run, whatever a name holds.
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment.get_template("page.html")
