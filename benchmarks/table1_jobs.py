"""Table 1's runs, for the benchmarks that work on them in their own process."""

from collections.abc import Iterator

from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.sweeps.config.sweep_file import find, read_sweep
from shiftsweep.sweeps.planning.data_sources import DataSources
from shiftsweep.sweeps.planning.expansion import expand_sweep
from shiftsweep.sweeps.planning.jobs import JobFactory
from shiftsweep.sweeps.planning.runs import Run
from shiftsweep.sweeps.planning.sweep_plan import SweepPlan, prepare_data
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.trial.job import Job


def table1_jobs(results: Results, *overrides: str, preset: str = "table1") -> Iterator[tuple[Run, Job]]:
    sweep = expand_sweep(read_sweep(find(preset), list(overrides)))
    data = DataSources(sweep, Folders.choose(), results)
    prepare_data(sweep, data, results)
    jobs = JobFactory(data, results)
    for run in SweepPlan(sweep, data, results).runs():
        yield run, jobs.job(run)
