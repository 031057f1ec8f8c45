"""The command lines of `table` and `report`."""

import argparse
import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...analysis.render.layouts import AUTO, LAYOUTS
from ...analysis.render.table import EXPORT_FORMATS, FORMATS, render
from ...analysis.render.wording import caption, notes, verdicts, warnings
from ...analysis.stats.calibration import ESTIMATORS, MAX_BINS, Estimator
from ...analysis.summary.cells import DEFAULT_SPREAD, SPREADS
from ...analysis.summary.launches import choose_launches, launch_list
from ...analysis.summary.migration import keep_ids
from ...analysis.summary.run_data import DataAtHand
from ...analysis.summary.selection import RULES
from ...analysis.summary.summarize import FROM_FILE, MANY_METHODS, Summary, View, summarize
from ...trainables.metrics import ECE_BINS
from ...trainables.metrics.calibrators import CALIBRATORS
from ...trainables.metrics.names import IMPORTANCE_WEIGHTED
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results

log = logging.getLogger("shiftsweep")


def positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 10**9:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, not {text!r}")
    return int(text)


def latex_label(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9:._-]+", text):
        raise argparse.ArgumentTypeError(f"expected only letters, digits and :._- as in tab:main, not {text!r}")
    return text


def add_results_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--results", default="results", metavar="DIR", help="the results folder (default ./results)")


class _LaunchOption(argparse.Action):
    """`--launch list` takes the place of the command."""

    def __call__(self, _: argparse.ArgumentParser, options: argparse.Namespace, value: Any, *__: Any) -> None:
        options.launch = value
        if value == "list":
            options.command = _list_launches


def _list_launches(options: argparse.Namespace) -> int:
    for name in getattr(options, "sweep_names", None) or [getattr(options, "sweep_name", None)]:
        print(launch_list(Results(options.results), name), flush=True)
    return 0


def add_sweep_options(parser: argparse.ArgumentParser, several: bool = False) -> None:
    default = "default: the sweep launched last"
    if several:
        parser.add_argument("sweep_names", nargs="*", metavar="SWEEP_NAME", help=f"several are joined; {default}")
    else:
        parser.add_argument("sweep_name", nargs="?", metavar="SWEEP_NAME", help=default)
    parser.add_argument(
        "--launch",
        action=_LaunchOption,
        metavar="ID",
        help="an earlier launch of the sweep; `--launch list` shows the ids",
    )
    add_results_option(parser)


def _add_view_options(parser: argparse.ArgumentParser) -> None:
    add_sweep_options(parser, several=True)
    add = parser.add_argument
    add("--ece", choices=list(ESTIMATORS), default="equal-width", help="the estimator (default equal-width)")
    add("--ece-bins", type=positive, default=ECE_BINS, metavar="N", help=f"default {ECE_BINS}")
    add(
        "--ece-batch",
        type=positive,
        metavar="N",
        help="average ECE over seeded random batches of N (biased upward)",
    )
    add(
        "--row",
        dest="rows",
        action="append",
        metavar="METRIC",
        help="such as nll, ood_test/ece, aurc or risk@80; repeat for more",
    )
    add("--only", action="append", metavar="LABEL", help="show and test only this method; repeat for more")
    add("--environments", action="store_true", help="add rows for each environment, the worst and the spread")
    add(
        "--select",
        default=FROM_FILE,
        metavar="METRIC",
        help=f"choose among settings by this metric, or by a rule ({', '.join(RULES)}, {IMPORTANCE_WEIGHTED}); "
        "`none` shows them all",
    )
    add(
        "--spread",
        choices=list(SPREADS),
        default=DEFAULT_SPREAD,
        help="after the ±: the sample SD (default), or DomainBed's population SD over √n",
    )
    add("--at", metavar="THRESHOLD", help="report one of stop.record_at, or `last` for runs with `best`")
    add("--baseline", metavar="COLUMN", help="what the others are compared with, such as 'ERM + temperature'")
    add(
        "--layout",
        choices=LAYOUTS,
        default=AUTO,
        help=f"give each algorithm a row or a column (default: rows from {MANY_METHODS} algorithms)",
    )
    add(
        "--average",
        action=argparse.BooleanOptionalAction,
        help=f"add the average over datasets (default: from {MANY_METHODS} algorithms, except in csv and json)",
    )
    add("--data-dir", metavar="DIR", help="raw data, for pictures and for the ids of old runs; as for `run`")
    add("--no-published", action="store_true", help="leave out the published values")
    add(
        "--temperature",
        action="append",
        nargs="?",
        metavar="ALGORITHM",
        help="add a column with a temperature fitted on id_valid, for one algorithm or all",
    )
    add(
        "--calibrate",
        action="append",
        choices=list(CALIBRATORS),
        metavar="METHOD",
        help=f"add columns with a calibrator fitted on id_valid: {', '.join(CALIBRATORS)}; repeat for more",
    )
    add("--intervals", action="store_true", help="add 95%% intervals over test examples to cells and differences")
    add("--ensemble", action="store_true", help="add columns that average the seeds' probabilities")
    add(
        "--conformal",
        type=float,
        metavar="LEVEL",
        help="add the coverage and size of conformal sets that promise this coverage, such as 0.9",
    )
    add(
        "--weighted", action="store_true", help="with --conformal: weight validation data by its likeness to the target"
    )


def add_table_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_table)
    _add_view_options(parser)
    parser.add_argument("--format", choices=FORMATS, default="text", help="default text")
    parser.add_argument("--label", type=latex_label, help="of the LaTeX table (default tab:SWEEP_NAME)")
    parser.add_argument(
        "--notes",
        action="store_true",
        help="add the method, the search ranges and the chosen settings; in LaTeX, as an appendix",
    )
    parser.add_argument("--floor", action="store_true", help="beside each ECE, its floor and its sign")
    parser.add_argument("--compare", action="store_true", help="add differences, intervals and verdicts")
    parser.add_argument("--estimates", action="store_true", help="add the test accuracy as estimated without labels")
    parser.add_argument("--rules", action="store_true", help="add what each selection rule loses against the oracle")
    parser.add_argument(
        "--keep-scores",
        action="store_true",
        help="store each example's confidence and what this table takes from logits, so that those can be deleted",
    )


def add_report_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_report, floor=True, estimates=False, rules=False)
    _add_view_options(parser)
    parser.add_argument("--out", default="report", metavar="DIR", help="where to write it (default ./report)")
    parser.add_argument(
        "--all-figures", action="store_true", help="in a large sweep, draw every environment and algorithm"
    )
    parser.add_argument(
        "--errors",
        choices=["pictures", "ids", "none"],
        help="what the page holds of the most confident errors (default: no picture, text or name of your own data)",
    )


def _view_of(options: argparse.Namespace) -> View:
    if options.ece_bins > MAX_BINS:
        raise ResultsError(f"--ece-bins is limited to {MAX_BINS:,}")
    if options.ece in ("sweep", "smooth") and options.ece_bins != ECE_BINS:
        raise ResultsError(f"--ece {options.ece} has no bins to set")
    return View(
        estimator=Estimator(options.ece, options.ece_bins, options.ece_batch),
        rows=options.rows,
        only=options.only or (),
        environments=options.environments,
        select=None if options.select in ("none", "null") else options.select,
        at=_milestone_name(options.at),
        temperature=_scaled_algorithms(options.temperature),
        calibrate=options.calibrate or (),
        ensemble=options.ensemble,
        intervals=options.intervals,
        conformal=options.conformal,
        weighted=options.weighted,
        data_dir=options.data_dir,
        baseline=options.baseline,
        floors=options.floor,
        estimates=options.estimates,
        rules=options.rules,
        published=not options.no_published,
        spread=options.spread,
        average=options.average,
    )


def _scaled_algorithms(named: list[str | None] | None) -> list[str] | None:
    """A bare `--temperature` arrives as None and means all algorithms, which a View writes as an empty list."""
    if named is None:
        return None
    return [] if None in named else [name for name in named if name is not None]


def _milestone_name(typed: str | None) -> str | None:
    """A threshold is spelled as records spell it, so that `0.90` finds `0.9`."""
    try:
        return typed and str(float(typed))
    except ValueError:
        return typed


def _table(options: argparse.Namespace) -> int:
    results = Results(options.results)
    if options.estimates + options.rules + options.compare > 1 and options.format == "csv":
        raise ResultsError("a CSV file holds one table, so give only one of --estimates, --rules and --compare")
    view = _view_of(options)
    if options.format in EXPORT_FORMATS:
        # A program that reads these takes every line for a dataset's, unless it asked for more.
        view = replace(view, average=bool(view.average))
    summary = summarize(results, choose_launches(results, options.sweep_names, options.launch), view)
    if options.keep_scores:
        _check_that_scores_are_enough(summary)
        runs = [run for column in summary.columns for run in column.scored]
        log.info("Runs whose confidences and scores were kept: %d.", summary.scorer.keep(runs))
        keep_ids(results, runs, DataAtHand(options.data_dir))
    print(render(summary, options.format, options.compare, options.layout, options.label, options.notes), flush=True)
    if options.format == "csv":
        said = notes(summary) if options.notes else warnings(summary, briefly=True)
        log.info("%s", "\n".join([*verdicts(summary), caption(summary), *said]))
    elif options.format == "latex":
        for text in warnings(summary, briefly=True):
            log.warning("! %s", text)
    return 0


def _check_that_scores_are_enough(summary: Summary) -> None:
    """Whoever keeps a table's scores may then delete the logits."""
    rules = [part.selected_on for part in summary.join.parts]
    needs_logits = {
        "an ensemble": summary.ensembles,
        "--intervals": summary.view.intervals,
        "--estimates": summary.view.estimates,
        "--rules": summary.view.rules,
        f"a choice by {IMPORTANCE_WEIGHTED} validation": IMPORTANCE_WEIGHTED in rules,
    }
    for name, is_shown in needs_logits.items():
        if is_shown:
            raise ResultsError(f"--keep-scores cannot keep {name}, which needs the logits themselves")


def _report(options: argparse.Namespace) -> int:
    # Imported late, since `table` needs no matplotlib.
    from ...analysis.report.mistake_lists import ErrorDisplay
    from ...analysis.report.page import own_page, write_report

    results = Results(options.results)
    launch = choose_launches(results, options.sweep_names, options.launch)
    out = Path(options.out)
    errors = None if options.errors == "none" else ErrorDisplay(DataAtHand(options.data_dir), options.errors)
    print(
        write_report(results, launch, _view_of(options), out, options.layout, options.all_figures, errors), flush=True
    )
    log.info("Its copy %s stays when you report another sweep.", own_page(launch, out))
    return 0
