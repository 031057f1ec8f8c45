"""`shiftsweep import domainbed`, on DomainBed's own test sweep and on folders as crashes leave them."""

import json
import math
import os
import re
import shutil
from pathlib import Path

import pytest
from domainbed_sweeps import line, run_text, write_run
from table_support import table

from shiftsweep import analysis
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.sweeps.cli.commands import main
from shiftsweep.sweeps.importing.domainbed import import_domainbed
from shiftsweep.sweeps.tracking.run_content import curves_of, params_of
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.results import Results

REAL = Path(os.environ.get("SHIFTSWEEP_DATA", "absent")) / "DomainBed-sweep"


def imported(folder, source=None):
    import_domainbed(source or folder / "sweep", "old", results := Results(folder / "results"))
    return results


def shown(results, *arguments):
    return json.loads(table(results, "--format", "json", *arguments))


def means(results, *arguments):
    cells = shown(results, *arguments)["cells"]
    return {cell["algorithm"]: cell["mean"] and round(cell["mean"], 9) for cell in cells if cell["held_out"] == "env0"}


@pytest.mark.skipif(not REAL.is_dir(), reason="needs DomainBed-sweep in SHIFTSWEEP_DATA")
def test_the_cells_of_domainbeds_test_sweep_are_those_of_its_own_script(tmp_path):
    results = imported(tmp_path, REAL)
    for rule, expected in {
        "training-domain": "98.0 ± 0.2 64.2 ± 0.8 74.1 ± 0.4 77.1 ± 0.2",
        "leave-one-out": "96.9 ± 1.0 64.4 ± 0.9 70.5 ± 0.5 76.7 ± 0.1",
        "oracle": "96.9 ± 1.0 65.9 ± 0.5 71.6 ± 1.3 76.9 ± 0.3",
    }.items():
        assert f"ERM {expected}" in " ".join(table(results, "--select", rule, "--spread", "domainbed").split())


def test_each_trial_selects_on_its_own_and_nothing_is_invented(tmp_path):
    for trial, draw, tested, valid in [
        (0, 0, (10, 20, 30), (50, 70, 55)),
        (0, 1, (11, 21, 31), (50, 60, 65)),
        (1, 0, (12, 22, 36), (50, 60, 55)),
        (1, 1, (13, 23, 33), (80, 60, 55)),
    ]:
        write_run(tmp_path / f"sweep/{trial}{draw}", run_text(tested, valid, trial=trial, draw=draw))
    results = imported(tmp_path)
    content = shown(results, "--spread", "domainbed")
    cell = content["cells"][0]
    assert [(run["step"], round(run["value"])) for run in cell["runs"]] == [(10, 20), (0, 13)]
    assert (cell["std"], cell["domainbed_spread"]) == pytest.approx((7 / math.sqrt(2), 3.5 / math.sqrt(2)))
    assert {cell["metric"] for cell in content["cells"]} == {"acc"}
    assert re.search("seed 0: draw=0.*step 10; seed 1: draw=1.*step 0", " ".join(content["notes"]))
    assert "Batches" not in content["caption"]
    assert means(results, "--select", "oracle") == {"ERM": 33.5}
    scores = analysis.load("old", results.root)
    assert scores.n.isna().all() and set(scores.dropna(subset="value").metric) == {"acc"}
    for arguments in (["--row", "ece"], ["--temperature"], ["--ece", "debiased"], ["--floor"]):
        with pytest.raises(ResultsError, match="only accuracy"):
            table(results, *arguments)
    with pytest.raises(ResultsError, match="--single_test_envs"):
        table(results, "--select", "leave-one-out")


def test_leave_one_out_reads_the_other_environment_of_each_pair(tmp_path):
    write_run(tmp_path / "sweep/single", run_text())
    # On env0 the pairs are best at step 20, and on their other environment at step 0.
    for other in (1, 2):
        text = "".join(line(step, [step, 50 - step, 50 - step], [step] * 3, (0, other)) for step in (0, 10, 20))
        write_run(tmp_path / f"sweep/pair{other}", text)
    assert means(imported(tmp_path), "--select", "leave-one-out") == {"ERM": 10}


def test_unfinished_runs_are_left_out_until_a_later_import(tmp_path):
    better = run_text((1, 2, 3), (90, 95, 90), draw=1)
    write_run(tmp_path / "sweep/a", run_text(), done=False)
    write_run(tmp_path / "sweep/b", better[:-30], done=False)
    (tmp_path / "sweep/c").mkdir()
    (tmp_path / "sweep/c/err.txt").touch()
    results = imported(tmp_path)
    notes = " ".join(shown(results)["notes"])
    assert means(results) == {"ERM": 20}
    assert "b line 3" in notes and "without results: c" in notes and "1 interrupted" in notes
    imported(tmp_path)
    assert len(results.launches()) == 1
    # A restart writes on after the cut.
    (tmp_path / "sweep/b/results.jsonl").write_text(better[:-30] + better)
    assert means(imported(tmp_path)) == {"ERM": 2}
    assert len(results.launches()[-1].runs) == 2


def test_a_copy_counts_once_and_a_rerun_is_named(tmp_path):
    write_run(tmp_path / "sweep/a", run_text())
    shutil.copytree(tmp_path / "sweep/a", tmp_path / "sweep/backup/a")
    assert shown(imported(tmp_path))["warnings"] == []
    write_run(tmp_path / "sweep/rerun", run_text((90, 90, 90), (99, 99, 99)))
    results = imported(tmp_path)
    assert means(results) == {"ERM": 20} and "first folder): rerun" in shown(results)["notes"][0]


def test_two_sweeps_in_one_folder_are_not_blended(tmp_path):
    for name, tested, hparams in [("large", 20, {"resnet18": False}), ("small", 40, {"resnet18": True})]:
        write_run(tmp_path / "sweep" / name, run_text([tested] * 3, hparams=hparams))
    write_run(tmp_path / "sweep/coral", run_text([30] * 3, algorithm="CORAL"))
    results = imported(tmp_path)
    assert means(results) == {"ERM": 20, "ERM (resnet18=true)": 40, "CORAL": 30}
    assert "resnet18=true in 1 of the runs, of ERM" in " ".join(shown(results)["notes"])


def test_a_diverged_run_counts_as_in_domainbed_and_is_named(tmp_path):
    write_run(tmp_path / "sweep/a", run_text())
    write_run(tmp_path / "sweep/b", run_text((50, 50, 50), (10, 10, 10), draw=1, loss=math.nan))
    results = imported(tmp_path)
    assert (means(results), means(results, "--select", "oracle")) == ({"ERM": 20}, {"ERM": 50})
    assert "chose a run that diverged" in " ".join(shown(results, "--select", "oracle")["notes"])


def test_the_other_commands_work_on_an_import(tmp_path, capsys):
    for trial in range(3):
        for algorithm, gain in [("ERM", 0), ("CORAL", 10 + trial / 10)]:
            text = run_text([20 + 9 * trial + gain] * 3, trial=trial, algorithm=algorithm)
            write_run(tmp_path / f"sweep/{algorithm}{trial}", text)
    where = ["--results", str(tmp_path / "results")]
    assert main(["import", "domainbed", str(tmp_path / "sweep"), "--name", "old", *where]) == 0
    assert main(["status", "old", *where]) == main(["report", "old", "--out", str(tmp_path / "report"), *where]) == 0
    assert "CORAL (draw=0) / Mine → env0 / seed 2" in capsys.readouterr().out
    assert "floor" not in (tmp_path / "report/index.html").read_text().partition("<body>")[2].partition("<img")[0]
    results = Results(tmp_path / "results")
    comparison = shown(results, "--compare")["comparisons"][-1]
    assert comparison["holds"] and comparison["mean"] == pytest.approx(10.1)
    key = results.launches()[0].runs[0].key
    assert curves_of(results.history(key))["curve/ood_test/acc", 10].value == 0.2
    assert params_of(results.record(key).spec)["algorithm.lr"] == "1.0"


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "not a folder"), ("[1]\n{}\nhello", "nothing to import"), (run_text(test_envs=(0, 1)), "exactly one")],
)
def test_a_folder_with_nothing_to_report_is_refused(tmp_path, text, message):
    if text:
        write_run(tmp_path / "sweep/a", text)
    with pytest.raises(InputError, match=message):
        imported(tmp_path)
    assert not (tmp_path / "results").exists()
