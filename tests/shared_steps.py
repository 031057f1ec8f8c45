"""Launching a sweep so that its runs share steps, and comparing it with `support.train`, where each trains alone."""

from support import TINY, bits, jobs_of, stored_record, sweep_plan_of

from shiftsweep.sweeps.execution.in_process import InProcess
from shiftsweep.sweeps.execution.scheduling import run_reported
from shiftsweep.sweeps.planning.branching import trajectories_of
from shiftsweep.sweeps.planning.jobs import JobFactory
from shiftsweep.sweeps.planning.trials import joined, places_in_trials
from shiftsweep.sweeps.process.interrupts import StopRequest
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.trial.attempt import attempt

OF_THE_ATTEMPT = {"started", "finished", "seconds", "resumed_from", "reused", "warnings", "companions"}


def train_sharing(folder, text=TINY, *overrides):
    sweep_plan, stop = sweep_plan_of(folder, text, "resources.gpu=0", *overrides, prepare=True), StopRequest()
    with InProcess(sweep_plan.results, stop) as executor:
        run_reported(sweep_plan, JobFactory(sweep_plan.data, sweep_plan.results), executor, stop, lambda starts: None)
    assert not executor.errors(), next(iter(executor.errors().values()))
    return sweep_plan


def planned_jobs(folder, text=TINY, *overrides):
    """One for each trial."""
    sweep_plan, jobs = jobs_of(folder, text, *overrides)
    trajectories = trajectories_of(sweep_plan.reported(), jobs[0].provenance.versions)
    return joined(jobs, places_in_trials(sweep_plan.reported(), trajectories, sweep_plan.data))


def first_job(folder, text=TINY, *overrides):
    return planned_jobs(folder, text, *overrides)[0]


def reused_steps(sweep_plan):
    records = [sweep_plan.results.record(run.key) for run in sweep_plan.runs()]
    return [record.reused.steps if record.reused else 0 for record in records]


def everything(results, key):
    record = {name: value for name, value in stored_record(results, key).items() if name not in OF_THE_ATTEMPT}
    milestones = results.predictions(key, RunFile.MILESTONES) if results.has(key, RunFile.MILESTONES) else {}
    return bits(results, key), record, {name: array.tobytes() for name, array in milestones.items()}


def assert_as_alone(sweep_plan, text, *overrides):
    """It moves the sweep's results aside, and trains them again."""
    folder = sweep_plan.results.root.parent
    shared = Writer(sweep_plan.results.root.rename(folder / "shared")).results
    alone, jobs = jobs_of(folder, text, *overrides)
    for job in jobs:
        assert attempt(job, Writer(alone.results.root)) is None
        assert alone.results.record(job.spec.key).resumed_from == 0
        assert everything(shared, job.spec.key) == everything(alone.results, job.spec.key)
    assert len(jobs) == len(sweep_plan.runs())
