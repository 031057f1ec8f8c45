"""Making a sweep's soups, in the launch's own process, once their runs have finished."""

import traceback

from tqdm import tqdm

from ...trainables.store.layout import RunFile
from ...trainables.store.records import Record
from ...trainables.store.results import Results
from ...trainables.store.writer import Writer
from ...trainables.trial.soup import make_soup, usable
from ..planning.jobs import JobFactory
from ..planning.soups import Soup
from ..planning.sweep_plan import SweepPlan


def make_soups(plan: SweepPlan, soups: list[Soup]) -> dict[str, str]:
    """Returns the errors of those that failed. One whose runs are unfinished waits for a later launch."""
    if not soups:
        return {}
    results, writer, jobs = plan.results, Writer(plan.results.root), JobFactory(plan.data, plan.results)
    wanted = {soup.key: soup for soup in soups if not soup.is_made(results)}
    for key in wanted:
        if results.has(key, RunFile.RECORD):
            results.set_aside(results.run_folder(key))
    ready = [(soup, offered) for soup in wanted.values() if (offered := soup.offered(results))]
    try:
        for soup, offered in tqdm(ready, "Making soups", disable=None, leave=False):
            _make(soup, offered, jobs, writer)
    finally:
        writer.release_all()
    for soup in soups:
        _follow_accepted_code(soup, results)
    return writer.errors()


def _make(soup: Soup, offered: list[Record], jobs: JobFactory, writer: Writer) -> None:
    runs, first = {run.key: run for run in soup.runs}, usable(offered)[0]
    job = jobs.job(runs[first.key])
    # It counts as trained with other code if any of its runs was.
    code = next((each.provenance.code for each in offered if each.provenance.code != job.provenance.code), None)
    provenance = job.provenance if code is None else job.provenance.model_copy(update={"code": code})
    metadata = job.metadata().model_copy(update={"key": soup.key, "provenance": provenance})
    if claim := writer.claim(metadata):
        try:
            make_soup(soup.planned, offered, job, metadata, writer, claim.ticket)
        except Exception:
            writer.release(soup.key, claim.ticket, traceback.format_exc())


def _follow_accepted_code(soup: Soup, results: Results) -> None:
    """After `--changed-code keep` for its runs."""
    status, code = results.status(soup.key), soup.runs[0].code
    changed = (results.changed_code(run.key, results.status(run.key), run.code) for run in soup.runs)
    if status.finished and results.changed_code(soup.key, status, code) and not any(changed):
        results.accept_code(soup.key, status, code)
