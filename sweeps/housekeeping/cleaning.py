"""`shiftsweep clean`: show what would go, ask, and delete it while no launch runs."""

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache

from ...analysis.render.formats import aligned
from ...analysis.summary.launches import choose_launch
from ...analysis.summary.migration import keep_ids
from ...analysis.summary.run_data import DataAtHand
from ...analysis.summary.runs import read_run
from ...datasets.core.errors import InputError
from ...datasets.storage.folders import Folders, in_units
from ...datasets.storage.locks import sole_use
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from .inventory import Inventory, freed_bytes
from .removals import Offer, RunRemovals, cache_removals

log = logging.getLogger("shiftsweep")
CACHE, FORGET = "cache", "forget"
COSTS = {
    "unselected": "Runs that no table shows can no longer be loaded as models, nor go into a new soup.",
    "weights": "These runs can no longer be loaded as models, and a new test environment trains them again.",
    "states": "A longer run, or one with the same warm-up, trains those steps again.",
    "superseded": "The runs of earlier launches can no longer be loaded or continued. Their tables stay.",
    CACHE: "The next launch that needs it computes it again.",
    FORGET: "Only training or importing them again brings them back.",
}
"""What is lost with each kind of removal, by the name of its option."""


@dataclass(frozen=True)
class CleanOptions:
    results: Results
    sweep_name: str | None
    kinds: list[str]
    """Of COSTS. With none, all are shown and nothing is deleted."""
    forget: list[str]
    data_dir: str | None
    unused_days: int | None
    yes: bool
    dry_run: bool


def clean(options: CleanOptions) -> int:
    """Returns the exit status."""
    _check(options)
    offers = _offers(options)
    _show(offers)
    if not options.kinds:
        log.info("Nothing was deleted. To free one of these, add its option.")
        return 0
    if not (shown := {path for offer in offers.values() for path in offer.files}):
        log.info("There is nothing to delete.")
        return 0
    size = in_units(freed_bytes(shown))
    if options.dry_run:
        log.info("That would free %s. Nothing was deleted.", size)
        return 0
    if not (options.yes or _confirmed(f"Delete all that, and free {size}? [y/N] ")):
        return 1
    with ExitStack() as locks:
        _exclude_launches(options, locks)
        # A launch may have come and gone while the question was open.
        offers = _offers(options)
        if not shown >= {path for offer in offers.values() for path in offer.files}:
            raise InputError(
                "the folder has changed since it was shown, so nothing was deleted. Run the command again."
            )
        size = in_units(freed_bytes(path for offer in offers.values() for path in offer.files))
        if CACHE in offers:
            _keep_ids_of_old_runs(options)
        for offer in offers.values():
            for removal in offer.removals:
                removal.carry_out()
    log.info("Freed %s.", size)
    return 0


def _check(options: CleanOptions) -> None:
    if options.yes and not options.kinds:
        raise InputError(
            "say what to delete, as with --weights or --cache. `shiftsweep clean` alone shows the choices."
        )
    if options.unused_days is not None and options.kinds and CACHE not in options.kinds:
        raise InputError("--unused-days limits --cache, and nothing else")
    if options.sweep_name is not None and CACHE in options.kinds:
        raise InputError("the cache serves all sweeps, so --cache takes no sweep's name")
    if set(options.kinds) - {CACHE} and not options.results.root.is_dir():
        raise InputError(f"there is no results folder {options.results.root}. Name it with --results.")


def _offers(options: CleanOptions) -> dict[str, Offer]:
    results, typed = options.results, options.sweep_name
    name = None if typed is None else choose_launch(results, typed, quiet=True).name
    runs = RunRemovals(Inventory(results), name, options.forget)
    makers: dict[str, Callable[[], Offer]] = {
        FORGET: runs.forgotten,
        "unselected": runs.unselected,
        "weights": runs.weights,
        "states": runs.states,
        "superseded": runs.superseded,
        CACHE: lambda: cache_removals(Folders.choose(options.data_dir), options.unused_days),
    }
    kinds = options.kinds or [kind for kind in makers if kind != FORGET and not (kind == CACHE and name)]
    return {kind: make() for kind, make in makers.items() if kind in kinds}


def _show(offers: dict[str, Offer]) -> None:
    for kind, offer in offers.items():
        if not offer.removals:
            print(f"--{kind}: nothing\n")
            continue
        rows = [["", in_units(freed_bytes(each.files)), each.what] for each in offer.removals]
        print(f"--{kind}: {in_units(freed_bytes(offer.files))}. {COSTS[kind]}", *aligned(rows, left=(2,)), "", sep="\n")
    for sentence in dict.fromkeys(sentence for offer in offers.values() for sentence in offer.kept):
        print(sentence)
    sys.stdout.flush()


def _confirmed(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        log.error("Nothing was deleted, since there is no terminal to ask on. Add --yes to delete without asking.")
        return False
    # On stderr, so that the question is seen also when the list goes to a file.
    print(question, end="", file=sys.stderr, flush=True)
    if not (agreed := sys.stdin.readline().strip().lower() in ("y", "yes")):
        log.info("Nothing was deleted.")
    return agreed


def _exclude_launches(options: CleanOptions, locks: ExitStack) -> None:
    results = options.results
    if CACHE in options.kinds:
        folders = Folders.choose(options.data_dir)
        locks.enter_context(sole_use(folders.use_lock, f"the cache {folders.cache}"))
    if set(options.kinds) - {CACHE}:
        locks.enter_context(sole_use(results.use_lock, str(results.root)))


def _keep_ids_of_old_runs(options: CleanOptions) -> None:
    """They come from the cache, and a table that matches examples needs them."""
    results, data = options.results, DataAtHand(options.data_dir)
    is_cached = cache(lambda class_name: bool(data.folders.entries(f"{class_name}-")))
    for planned in {run.key: run for launch in results.launches() for run in launch.runs}.values():
        with suppress(ResultsError, OSError):
            if (run := read_run(results, planned)).spec and is_cached(run.spec.dataset.class_name):
                keep_ids(results, [run], data)
