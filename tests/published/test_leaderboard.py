"""The leaderboard's page says what its summary holds, and the summary is of the preset as it ships."""

import json
import re

import pytest
from published.manual import DOCS
from scipy import stats
from support import plan

from shiftsweep.sweeps.config.sweep_file import find
from shiftsweep.trainables.algorithms import ALGORITHMS

SUMMARY = json.loads((DOCS / "leaderboard" / "summary.json").read_bytes())
PAGE = (DOCS / "leaderboard.md").read_text("utf-8")
CELLS = {(cell["dataset"], cell["held_out"], cell["algorithm"], cell["metric"]): cell for cell in SUMMARY["cells"]}
COLUMNS = [("PACS", "Average"), ("OfficeCaltech10", "Average"), ("Average of 2", None)]


def test_the_page_shows_the_summary_for_every_algorithm_that_works_on_features():
    rows = {name: cells.split("|") for name, cells in re.findall(r"^\| ([\w-]+) \|(.* ± .*)\|$", PAGE, re.M)}
    assert rows.keys() == ALGORITHMS.keys() - {"ARM", "MIRO"}
    for name, shown in rows.items():
        cells = [CELLS[dataset, held_out, name, metric] for metric in ("acc", "ece") for dataset, held_out in COLUMNS]
        for text, cell in zip(shown, cells, strict=True):
            digits = 1 if cell["metric"] == "acc" else 2
            assert (cell["n"], text.split()[:3]) == (
                5,
                [f"{cell['mean']:.{digits}f}", "±", f"{cell['std']:.{digits}f}"],
            )


def test_the_verdicts_are_those_that_the_page_states():
    holding = [
        (each["algorithm"], each["metric"], each["mean"] > 0) for each in SUMMARY["comparisons"] if each["holds"]
    ]
    assert sorted(holding) == [("IRMv1", "acc", False), *[("LabelSmoothing", "ece", True)] * 3]
    assert f"Four of the {len(SUMMARY['comparisons'])} paired comparisons hold" in PAGE
    for each in (each for each in SUMMARY["comparisons"] if each["sd"] > 1e-9):
        assert each["p"] == pytest.approx(stats.ttest_1samp(list(each["by_seed"].values()), 0).pvalue)


def test_the_chosen_runs_are_among_those_of_the_preset(tmp_path):
    chosen = {run["key"] for cell in SUMMARY["cells"] for run in cell["runs"] if run["key"] and run["seed"] == 3}
    assert len(chosen) == 29 * 8
    assert chosen <= {run.key for run in plan(tmp_path, find("leaderboard"), "seeds=[3]")}
