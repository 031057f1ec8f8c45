"""What the terminal shows while a sweep trains."""

import io
import re

from rich.console import Console
from support import TINY, flat, jobs_of

from shiftsweep.sweeps.display.progress import Display
from shiftsweep.sweeps.process.interrupts import StopRequest
from shiftsweep.trainables.store.writer import Report, Writer
from shiftsweep.trainables.trial.attempt import attempt


def test_the_display_calls_a_silent_run_stalled_and_promises_no_time(tmp_path):
    sweep_plan, [job] = jobs_of(tmp_path)
    writer, display = Writer(sweep_plan.results.root), Display(sweep_plan.results, StopRequest())
    writer.report(job.spec.key, writer.claim(job.metadata()).ticket, Report(10, 5, []))
    display.watch(sweep_plan.runs())
    display.refresh()
    assert "about 5 s of training left" in display.summary()
    report, seen = display.changed_at[job.spec.key]
    display.changed_at[job.spec.key] = report, seen - 60
    display.refresh()
    assert display.summary().endswith("1 of them perhaps stalled")
    assert [row[-1] for row in display.rows()] == ["no progress for 60 s"]


def test_runs_that_train_together_count_as_one_trial_in_the_time_that_is_left(tmp_path):
    sweep_plan, jobs = jobs_of(tmp_path, TINY, "lr={grid_search: [0.1, 0.2, 0.3, 0.4]}", "seeds=[0, 1]")
    writer, display = Writer(sweep_plan.results.root), Display(sweep_plan.results, StopRequest())
    for job in jobs[:4]:
        writer.report(job.spec.key, writer.claim(job.metadata(), companions=3).ticket, Report(10, 5, []))
    display.watch(sweep_plan.runs())
    display.refresh()
    assert "about 15 s of training left" in display.summary()
    assert [row[-1] for row in display.rows()] == ["about 5 s left"] * 4
    writer.release_all()


def test_the_time_that_is_left_says_that_it_leaves_out_adapted_runs(tmp_path):
    sweep_plan, jobs = jobs_of(tmp_path, TINY + "  T3A: {use: ERM, adapt: t3a}")
    [job] = [job for job in jobs if not job.spec.parents]
    writer, display = Writer(sweep_plan.results.root), Display(sweep_plan.results, StopRequest())
    writer.report(job.spec.key, writer.claim(job.metadata()).ticket, Report(10, 5, []))
    display.watch(sweep_plan.runs())
    display.refresh()
    assert "about 5 s of training left, plus 1 not timed" in display.summary()
    writer.release_all()


def test_the_live_table_shows_each_running_run_and_each_ending_is_logged_once(tmp_path, caplog):
    sweep_plan, jobs = jobs_of(
        tmp_path, TINY.replace("ERM: {}", "'[b]ERM': {use: ERM}"), "seeds=[0, 1]", "checkpoint_seconds=0"
    )
    display, screens = Display(sweep_plan.results, StopRequest()), []
    display.watch(sweep_plan.runs())

    class Watched(Writer):
        def report(self, *arguments):
            go_on = super().report(*arguments)
            display.refresh()
            Console(file=(screen := io.StringIO()), width=150).print(display.table())
            screens.append(flat(screen.getvalue()))
            return go_on

    for job in jobs:
        attempt(job, Watched(sweep_plan.results.root))
    [screen] = {each for each in screens if "seed 1" in each and "15/20" in each}
    assert screen.startswith("[b]ERM / RotatedDigits / seed 1")
    assert re.search(r"id_valid \d+\.\d% ood_test \d+\.\d% about \d+ s left 1/2 runs ended, 1 running", screen)
    display.refresh()
    display.refresh()
    assert [message for message in caplog.messages if "done" in message] == [
        f"[{seed + 1}/2] [b]ERM / RotatedDigits / seed {seed}: done (step limit) at step 20" for seed in (0, 1)
    ]
