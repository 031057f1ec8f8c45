"""`shiftsweep import domainbed` on the records of its early versions, of today's, and of forks."""

import json
import os

import pytest
from support import shiftsweep

from shiftsweep.sweeps.cli.commands import main

ACCURACIES = (80, 75, 95, 70)
EXPECTED = dict(zip("ACPS", ACCURACIES, strict=True))
EARLY, WHOLE = range(0, 5001, 300), [*range(0, 5001, 300), 5000]


def lines(env, accuracy, steps=WHOLE, hparams=None, is_swad_fork=False, length=None, **args):
    """A run on PACS that gets better at each check, and ends with this accuracy on the environment it holds out."""
    args = {"dataset": "PACS", "algorithm": "ERM", "trial_seed": 0, "test_envs": [env], "steps": length} | args
    if is_swad_fork:
        args |= {"test_envs": [[0], [1], [2], [3]], "real_test_envs": [env]}
    text = ""
    for step in steps:
        line = {"args": args, "hparams": {"lr": 5e-5} | (hparams or {}), "step": step, "loss": 1.0}
        for number in range(4):
            value = (accuracy if number == env else 90) / 100 * (1 + step) / (1 + steps[-1])
            parts = ["in", "out"] if number == env or not is_swad_fork else ["out"]
            line |= {f"env{number}_{part}{'' if is_swad_fork else '_acc'}": value for part in parts}
        text += json.dumps(line, sort_keys=True) + "\n"
    return text


@pytest.fixture
def sweep(tmp_path, capsys):
    class Sweep:
        def add(self, name, text, done=True):
            (folder := tmp_path / "output" / name).mkdir(parents=True)
            (folder / "results.jsonl").write_text(text)
            if done:
                (folder / "done").write_text("done")
            return folder

        def command(self, *words):
            capsys.readouterr()
            return main([*words, "--results", str(tmp_path / "results")]), capsys.readouterr()

        def refusal(self):
            done = shiftsweep("import", "domainbed", "output", "--name", "old", cwd=tmp_path)
            assert done.returncode == 2
            return done.stderr

        def rows(self, *options):
            assert self.command("import", "domainbed", str(tmp_path / "output"), "--name", "old")[0] == 0
            status, printed = self.command("table", "old", "--format", "json", *options)
            assert status == 0
            table, rows = json.loads(printed.out), {}
            self.notes = " ".join(table["notes"])
            for cell in table["cells"]:
                if cell["held_out"] in EXPECTED and cell["mean"] is not None:
                    rows.setdefault(cell["algorithm"], {})[cell["held_out"]] = round(cell["mean"], 6)
            return rows

    return Sweep()


@pytest.mark.parametrize("done", [True, False])
@pytest.mark.parametrize("args", [{}, {"length": 5000, "checkpoint_freq": 300}, {"length": 5001}])
def test_a_version_that_does_not_log_its_last_step_has_finished_runs(sweep, args, done):
    for env, accuracy in enumerate(ACCURACIES):
        sweep.add(str(env), lines(env, accuracy, EARLY, **args), done)
    assert sweep.rows() == sweep.rows("--select", "oracle") == {"ERM": EXPECTED}
    assert "steps=4801" not in sweep.notes and "Provisional" not in sweep.notes


@pytest.mark.parametrize(
    ("steps", "cut", "args"),
    [(EARLY, EARLY[:-1], {}), (WHOLE, EARLY, {}), (EARLY[:2], EARLY, {"task": "domain_generalization"})],
    ids=["early version", "beside a run that logged more", "later version"],
)
def test_a_run_that_had_more_to_log_is_unfinished(sweep, steps, cut, args):
    sweep.add("other", lines(0, 80, steps, length=5001, **args), done=False)
    sweep.add("cut", lines(1, 75, cut, length=5001, **args), done=False)
    assert "C" not in sweep.rows().get("ERM", {})


@pytest.mark.parametrize("places", [["args", "hparams"], ["args"], ["hparams"]], ids=" and ".join)
def test_each_value_of_a_fork_s_option_has_a_row(sweep, places):
    for env in range(4):
        for order, (width, accuracy) in enumerate([(16, 60), (512, 90)][:: (-1) ** env]):
            args, hparams = ({"width": width} if place in places else {} for place in ("args", "hparams"))
            sweep.add(f"{env}{order}", lines(env, accuracy, hparams=hparams, **args))
    assert sweep.rows() == {"ERM (width=16)": dict.fromkeys("ACPS", 60), "ERM (width=512)": dict.fromkeys("ACPS", 90)}


@pytest.mark.parametrize("option", [{"width": 512}, {"hparams": {"resnet18": True}}])
def test_trials_of_different_models_are_not_averaged(sweep, option):
    for env in range(2):
        sweep.add(f"a{env}", lines(env, 60))
        sweep.add(f"b{env}", lines(env, 90, trial_seed=1, **option))
    assert sorted(row["A"] for row in sweep.rows().values()) == [60, 90]


def test_where_and_under_what_name_a_run_trained_makes_no_row(sweep):
    for env, accuracy in enumerate(ACCURACIES):
        sweep.add(str(env), lines(env, accuracy, output_dir=f"out/{env}", gpu=env % 2, job=100 + env, width=16))
    assert sweep.rows() == {"ERM": EXPECTED}
    assert "taken for a run's name: job." in sweep.notes


def test_a_search_through_a_fork_s_option_is_selected_among(sweep):
    for env in range(2):
        for draw, accuracy in enumerate([60, 70]):
            sweep.add(f"{env}{draw}", lines(env, accuracy, hparams_seed=draw, width=16 << draw))
    assert sweep.rows("--select", "oracle") == {"ERM": {"A": 70, "C": 70}}


def test_no_file_time_chooses_between_two_runs_of_one_draw(sweep):
    files = [sweep.add(name, lines(0, accuracy)) / "results.jsonl" for name, accuracy in [("a", 60), ("b", 90)]]
    for older, newer in (files, files[::-1]):
        os.utime(older, (1e9, 1e9))
        os.utime(newer, (2e9, 2e9))
        assert sweep.rows() == {"ERM": {"A": 60}}
        assert "first folder): b." in sweep.notes


def test_two_search_spaces_in_one_folder_are_refused(sweep):
    for name, rate in [("wide", 3e-4), ("mild", 3e-5)]:
        sweep.add(f"{name}/0", lines(0, 60, hparams_seed=0))
        sweep.add(f"{name}/1", lines(0, 70, hparams={"lr": rate}, hparams_seed=1))
    assert "mild/1 and wide/1 are the same draw of ERM, but differ in lr" in sweep.refusal()


@pytest.mark.parametrize(
    ("hparams", "departs"), [({"freeze_bn": False}, True), ({"freeze_bn": True}, False), ({}, False)]
)
def test_live_batch_norm_departs_from_the_published_sweep(sweep, hparams, departs):
    sweep.add("a", lines(0, 80, hparams=hparams))
    sweep.rows()
    assert ("freeze_bn=false" in sweep.notes) == ("freeze_bn" in sweep.notes) == departs


def swad_file(steps, **fields):
    return "".join(lines(env, accuracy, steps, is_swad_fork=True, **fields) for env, accuracy in enumerate(ACCURACIES))


def test_the_lines_of_swad_s_fork_are_read(sweep, tmp_path):
    for trial in range(2):
        names = {"name": f"PACS{trial}", "unique_name": f"0{trial}_PACS{trial}", "out_dir": f"out/{trial}"}
        text = swad_file(range(0, 5001, 200), hparams={"swad": False, "val_augment": False}, trial_seed=trial, **names)
        sweep.add(f"PACS/{trial}", text, done=False)
    assert sweep.rows() == {"ERM": EXPECTED}
    assert "val_augment=false" in sweep.notes and "Provisional" not in sweep.notes
    assert sweep.rows("--row", "id_valid/acc") == {"ERM": dict.fromkeys("ACPS", 90)}
    assert sweep.rows("--row", "id_train/acc") == {}
    assert sweep.command("report", "old", "--out", str(tmp_path / "report"))[0] == 0


def test_runs_that_swad_stopped_count_and_do_not_pass_for_its_average(sweep):
    folder = sweep.add("PACS/0", swad_file(range(0, 1201, 200), hparams={"swad": "LossValley"}), done=False)
    (folder / "log.txt").write_text("INFO | Target test envs\n")
    assert sweep.rows() == {"ERM before averaging": {env: EXPECTED[env] for env in "ACP"}}
    (folder / "log.txt").write_text("INFO | Target test envs\nINFO | === Summary ===\n")
    assert sweep.rows() == {"ERM before averaging": EXPECTED}
    assert "left out SWAD's own result" in sweep.notes and "steps=" not in sweep.notes


def test_a_refusal_names_the_line_and_what_it_lacks(sweep):
    sweep.add("a", lines(0, 80).replace("_out_acc", "_valid"))
    assert "a line 1: it has no env0_out_acc" in sweep.refusal()
