"""`--intervals`, from a results folder to the table."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import TINY, arrays_sweep, blobs, flat, train
from table_support import invented, table

from shiftsweep import analysis
from shiftsweep.analysis.summary.intervals import ExampleIntervals
from shiftsweep.sweeps.importing.predictions import import_predictions
from shiftsweep.trainables.store.files import ResultsError

PATIENTS = np.arange(1200) // 4
SWEEP = TINY.replace(
    "RotatedDigits: {}", "Mine: {use: Table, path: a.csv, columns: {unit: patient, group: sex}, test_envs: [b, c]}"
)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Each patient has four similar examples, and each hospital 100 patients."""
    folder, random = tmp_path_factory.mktemp("patients"), np.random.default_rng(0)
    labels = random.integers(2, size=300)[PATIENTS]
    columns = {"x": labels + random.normal(size=300)[PATIENTS] + random.normal(size=1200) / 10, "label": labels}
    columns |= {"patient": PATIENTS, "sex": PATIENTS % 2, "environment": np.repeat(list("abc"), 400)}
    pd.DataFrame(columns).to_csv(folder / "a.csv", index=False)
    results, _ = train(folder, SWEEP, "seeds=[0, 1, 2]")
    other = analysis.predictions("tiny", results.root, splits="ood_test").query("seed == 0")
    p = np.where(other.label == "1", 0.6, 0.4) + random.normal(size=300)[PATIENTS[other.id.astype(int)]] / 8
    other = other.assign(algorithm="Other", **{"p:1": p.clip(0, 1), "p:0": 1 - p.clip(0, 1)})
    other.sample(frac=1, random_state=0).to_csv(folder / "other.csv")
    import_predictions(folder / "other.csv", "other", results)
    return results


def exported(results, *arguments):
    return json.loads(table(results, *arguments, "--intervals", "--format", "json", "--compare"))


def right_by_patient(results, name):
    found = analysis.predictions(name, results.root, splits="ood_test").query("environment == 'c'")
    return 100 * (found.label == found.prediction).groupby(found.id.astype(int) // 4).mean()


def test_cells_and_differences_have_the_intervals_of_a_t_test_over_patients(results):
    found = exported(results, "tiny", "other", "--row", "ood_test/c/acc")
    erm, other = (right_by_patient(results, name) for name in ("tiny", "other"))
    intervals = [each["example_interval"] for each in (*found["cells"], *found["comparisons"])]
    for interval, values in zip(intervals, (erm, other, other - erm), strict=True):
        assert interval == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), abs=1.5)
    assert "whole units in Mine" in found["caption"]
    assert found["comparisons"][0]["p"] is None
    # Alone, nothing says that the imported examples come in fours.
    [alone] = exported(results, "other", "--row", "ood_test/c/acc")["cells"]
    assert np.ptp(alone["example_interval"]) < 0.6 * np.ptp(intervals[1])
    assert exported(results, "other", "tiny", "--row", "ood_test/c/acc")["cells"][0]["example_interval"] == intervals[1]


def test_every_kind_of_row_and_column_draws_the_value_that_its_cell_shows(results, monkeypatch):
    drawn = {}

    def of_cell(self, cell):
        if draws := self._mean(cell, cell.values):
            drawn[cell.column.title, cell.row.title] = (
                draws.value * (100 if cell.row.definition.percent else 1),
                cell.mean,
            )

    monkeypatch.setattr(ExampleIntervals, "_of_cell", of_cell)
    rows = [f"--row=ood_test/{name}" for name in ("acc", "ece", "nll", "auroc")]
    cells = exported(results, "tiny", *rows, "--environments", "--temperature", "--ensemble", "--ece=equal-mass")[
        "cells"
    ]
    assert len(drawn) == len(cells) > 100
    found, shown = zip(*drawn.values(), strict=True)
    assert found == pytest.approx(shown, abs=1e-4)


def test_the_formats_have_them_only_on_request_and_say_where_there_is_none(results):
    cells = analysis.table("tiny", results.root, intervals=True, rows=["acc"]).set_index("split").example_interval
    assert cells["id_train"] is None
    low, high = cells["ood_test"]
    assert f"({low:.1f} to {high:.1f})" in table(results, "tiny", "--intervals", "--row", "acc")
    assert f"{low},{high}" in table(results, "tiny", "--intervals", "--row", "acc", "--format", "csv")
    assert "95% over examples" in table(results, "tiny", "other", "--intervals", "--compare")
    assert "example_" not in table(results, "tiny", "--format", "json")
    assert "equal-width or equal-mass bins" in flat(
        table(results, "other", "--intervals", "--ece", "smooth", "--notes")
    )


def test_an_average_over_held_out_environments_is_narrower_than_its_parts(tmp_path):
    results, _ = train(
        tmp_path, TINY.replace("RotatedDigits: {}", "RotatedDigits: {angles: [0, 10, 20], test_envs: each}")
    )
    *parts, average = (np.ptp(cell["example_interval"]) for cell in exported(results, "--row=ood_test/nll")["cells"])
    assert average == pytest.approx(np.linalg.norm(parts) / 3, rel=0.1)


def test_an_average_over_variants_with_the_same_examples_is_no_narrower_than_they_are(tmp_path):
    text = arrays_sweep(tmp_path, *blobs()).replace(
        "test_envs: [c]", "test_envs: [c], find_copies: {grid_search: [true, false]}"
    )
    results, _ = train(tmp_path, text)
    cells = exported(results, "--row=ood_test/nll", "--average")["cells"]
    *parts, average = (np.ptp(cell["example_interval"]) for cell in cells)
    assert (len(parts), average) == (2, pytest.approx(np.mean(parts), rel=0.05))


def test_runs_without_logits_are_refused(tmp_path):
    with pytest.raises(ResultsError, match="need the runs' logits"):
        table(invented(tmp_path, [50]), "--intervals")
