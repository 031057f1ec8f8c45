"""The leaderboard's page says what its summary holds, and the summary is of the preset as it ships."""

import json
import re

import pytest
from published.manual import DOCS
from scipy import stats
from support import plan

from shiftsweep.analysis.render.wording import worded
from shiftsweep.analysis.summary.cells import Cell, SeedValue
from shiftsweep.analysis.summary.columns import Column
from shiftsweep.analysis.summary.comparisons import compare
from shiftsweep.analysis.summary.rows import named_rows
from shiftsweep.analysis.summary.verdicts import verdict_notes
from shiftsweep.sweeps.config.sweep_file import find
from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.algorithms.base import reads_unlabelled

SUMMARY = json.loads((DOCS / "leaderboard" / "summary.json").read_bytes())
PAGE = (DOCS / "studies" / "leaderboard.md").read_text("utf-8")
CELLS = {(cell["dataset"], cell["held_out"], cell["algorithm"], cell["metric"]): cell for cell in SUMMARY["cells"]}
COLUMNS = [("PACS", "Average"), ("OfficeCaltech10", "Average"), ("Average of 2", None)]


def test_the_page_shows_the_summary_for_every_algorithm_that_works_on_features():
    rows = {name: cells.split("|") for name, cells in re.findall(r"^\| ([\w-]+) \|(.* ± .*)\|$", PAGE, re.M)}
    source_only = {name for name, kind in ALGORITHMS.items() if not reads_unlabelled(kind())}
    assert rows.keys() == source_only - {"ARM", "MIRO"}
    for name, shown in rows.items():
        cells = [CELLS[dataset, held_out, name, metric] for metric in ("acc", "ece") for dataset, held_out in COLUMNS]
        for text, cell in zip(shown, cells, strict=True):
            digits = 1 if cell["metric"] == "acc" else 2
            assert (cell["n"], text.replace("*", "").split()[:3]) == (
                5,
                [f"{cell['mean']:.{digits}f}", "±", f"{cell['std']:.{digits}f}"],
            )
            assert ("▲" in text, "▼" in text) == (cell["verdict"] == "better", cell["verdict"] == "worse")


def stored_cells():
    """The summary's values, seed by seed, as a table holds them."""
    rows = {row.metric: row for row in named_rows(["ood_test/acc", "ood_test/ece"], [])}
    for cell in SUMMARY["cells"]:
        held_out = cell["held_out"]
        column = Column(cell["dataset"], {}, held_out, cell["algorithm"], {}, is_average=held_out in ("Average", None))
        yield Cell(column, rows[cell["metric"]], tuple(SeedValue(**run) for run in cell["runs"]))


def test_the_verdicts_are_those_that_the_values_give():
    comparisons = compare(list(stored_cells()), "ERM")
    for found, stored in zip(comparisons, SUMMARY["comparisons"], strict=True):
        assert (found.adjusted_p, found.is_significant) == (pytest.approx(stored["adjusted_p"]), stored["holds"])
    for each in (each for each in SUMMARY["comparisons"] if each["sd"] > 1e-9):
        assert each["p"] == pytest.approx(stats.ttest_1samp(list(each["by_seed"].values()), 0).pvalue)
    assert list(map(worded, verdict_notes(comparisons))) == SUMMARY["verdicts"]
    assert [verdict for verdict in SUMMARY["verdicts"] if verdict not in PAGE] == []


def test_the_chosen_runs_are_among_those_of_the_preset(tmp_path):
    chosen = {run["key"] for cell in SUMMARY["cells"] for run in cell["runs"] if run["key"] and run["seed"] == 3}
    assert len(chosen) == 29 * 8
    assert chosen <= {run.key for run in plan(tmp_path, find("leaderboard"), "seeds=[3]")}
