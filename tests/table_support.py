"""Invented results, and their tables."""

import argparse
import io
import json
from contextlib import redirect_stdout

from support import TINY, sweep_plan_of

from shiftsweep.analysis.render.wording import worded
from shiftsweep.analysis.summary.launches import choose_launches
from shiftsweep.analysis.summary.notes import Level
from shiftsweep.analysis.summary.summarize import View, summarize
from shiftsweep.sweeps.cli import table_commands
from shiftsweep.sweeps.planning.launch_file import write_launch
from shiftsweep.trainables.metrics import METRICS
from shiftsweep.trainables.store.files import json_bytes, write_atomically
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.records import Record, State


def invented(folder, values, *overrides, text=TINY):
    """Results with a record for each of `values`, in the plan's order, and no logits.

    A value is an accuracy in percent, a dict of them such as `{"id_valid": 90, "ood_test": 60}` (50 for a split that
    it leaves out), a pair of an outcome and either of those, or None for a run with no record.
    """
    sweep_plan = sweep_plan_of(folder, text, *overrides)
    results, runs = sweep_plan.results, sweep_plan.runs()
    write_launch(results, sweep_plan.file, runs)
    for run, value in zip(runs, values, strict=True):
        if value is None:
            continue
        as_planned = State.THRESHOLD if run.spec.settings.stop else State.STEP_LIMIT
        outcome, accuracy = value if isinstance(value, tuple) else (as_planned, value)
        scores = {} if outcome == State.DIVERGED else _scores(run.spec, accuracy)
        record = Record(
            key=run.key, spec=run.spec.described, outcome=outcome, step=20, penalty_weight=None, scores=scores
        )
        write_atomically(results.run_file(run.key, RunFile.RECORD), json_bytes(record), durable=False)
    return results


def with_values(folder, text, value_of, *overrides):
    """As `invented`, with a function that gives each planned run its value."""
    runs = sweep_plan_of(folder, text, *overrides).runs()
    return invented(folder, [value_of(run.entry()) for run in runs], *overrides, text=text)


def _scores(spec, accuracy):
    envs = {"id_train": spec.train_envs, "id_valid": spec.train_envs, "ood_test": spec.test_envs}
    by_split = accuracy if isinstance(accuracy, dict) else dict.fromkeys(envs, accuracy)
    others = dict.fromkeys(METRICS, 0.01) | {"n": 100}
    return {
        split: dict.fromkeys(names, others | {"acc": by_split.get(split, 50) / 100}) for split, names in envs.items()
    }


def edit_record(results, key, **changes):
    """Replace these fields of a stored record."""
    edited = Record.model_validate(results.record(key).to_json() | changes)
    write_atomically(results.run_file(key, RunFile.RECORD), json_bytes(edited), durable=False)


def table(results, *arguments):
    """What `shiftsweep table` prints, from this process."""
    parser = argparse.ArgumentParser()
    table_commands.add_table_options(parser)
    options = parser.parse_args([*arguments, "--results", str(results.root)])
    with redirect_stdout(io.StringIO()) as printed:
        assert options.command(options) == 0
    return printed.getvalue().removesuffix("\n")


def notes_of(results, *sweeps, **view):
    """Those of the latest launch's table, or of these sweeps'. Each must have a wording."""
    launch = choose_launches(results, sweeps) if sweeps else results.launches()[-1]
    notes = summarize(results, launch, View(**view)).notes
    assert all(map(worded, notes))
    return notes


def said(results, code, *sweeps, **view):
    """The values of the only note with this code."""
    [note] = [each for each in notes_of(results, *sweeps, **view) if each.code == code]
    return note.values


def warnings_of(results, **view):
    """By their codes."""
    return {each.code: each for each in notes_of(results, **view) if each.level == Level.WARNING}


def cell(results, algorithm, name, *arguments):
    """The JSON of one column's cell in the row `SPLIT/METRIC`."""
    cells = json.loads(table(results, "--format", "json", *arguments))["cells"]
    [found] = [
        c for c in cells if (c["algorithm"], f"{c['split']}/{c['metric']}", c["scope"]) == (algorithm, name, None)
    ]
    return found
