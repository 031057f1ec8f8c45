"""What a reader must know of how the runs were trained, as their specs and records say it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...trainables.metrics.names import reads_test_labels
from ...trainables.store.launches import Launch
from ...trainables.store.own_files import changed_files
from ...trainables.store.records import Record, StoredAverage, StoredSpec, libraries
from ...trainables.store.results import Results
from .columns import (
    Column,
    SweepPart,
    grouped,
    short_names,
    soup_of,
    step_metrics_in,
    unique,
    without_soups,
)
from .launches import sweeps_of
from .migration import other_network_notes
from .notes import DETAIL, KEY, METHOD, WARNING, Note, naming, note, per_column, span
from .runs import ScoredRun

NOTABLE_SHARE = 0.05
"""A moving average gets a note if more than this share of it is still its first step."""
MIN_KEPT_SHARE = 0.01
"""An adaptation that learned from less of an environment's inputs gets a warning."""


def method_notes(sweep: SweepPart) -> Iterator[Note]:
    """One sweep's: its backbones, batches and soups."""
    trained = [column for column in sweep.columns if column.spec and not column.is_zero_shot]
    if untrained := [column for column in sweep.columns if column.is_zero_shot]:
        yield note("zero_shot", KEY, untrained, names=unique(column.title for column in untrained))
    yield from _adaptations(sweep.columns)
    yield from _frozen(sweep.columns)
    by_sampler = grouped((each, column) for column in trained for each in unique(map(_sampler, _specs(column))))
    if by_sampler:
        samplers = [(*each, short_names(same, trained) * (len(by_sampler) > 1)) for each, same in by_sampler.items()]
        yield note("samplers", METHOD, samplers=samplers)
    if trained and all(map(is_averaged, trained)):
        yield note("all_averaged", METHOD)
    yield from _soup_rules(sweep)


def run_notes(columns: Sequence[Column], all_settings: Sequence[Column]) -> Iterator[Note]:
    """The whole table's, from its columns as they were trained."""
    stale = [(column, [run.seed for run in column.runs if run.changed_code]) for column in all_settings]
    modules = sorted({module for column in all_settings for module in column.changed_code})
    yield from per_column("changed_code", WARNING, stale, modules=modules)
    if warming := [column for column in columns if column.in_warmup]:
        yield note("warmup", WARNING, warming, names=unique(column.title for column in warming))
        yield from per_column(
            "warmup_seeds", DETAIL, ((each, [run.seed for run in each.in_warmup]) for each in warming)
        )
    for mixed, alike in grouped((_mixed_origins(column), column) for column in columns).items():
        yield from naming("mixed_origins", WARNING, alike if mixed else (), mixed=mixed)
    yield from other_network_notes([*columns, *all_settings])
    yield from _stages(columns)
    yield from _averages(columns)
    yield from _soup_contents(list(filter(soup_of, columns)))


def changed_file_notes(results: Results, launch: Launch) -> list[Note]:
    """On a user's files that were edited after the launch."""
    return [
        note("changed_files", WARNING, files=files, sweep=sweep.name)
        for sweep in sweeps_of(launch)
        if (files := changed_files(results.root, sweep.files))
    ]


def is_averaged(column: Column) -> bool:
    return bool(column.spec and column.spec.average)


def _specs(column: Column) -> list[StoredSpec]:
    return [run.spec for run in column.runs if run.spec]


def _records(runs: Sequence[ScoredRun]) -> list[Record]:
    return [run.record for run in runs if run.record]


def _sampler(spec: StoredSpec) -> tuple[str, int | None]:
    """With the number of environments that a step draws, where that applies."""
    by_environment = spec.sampler in ("per_environment", "class_balanced")
    return spec.sampler, spec.settings.get("envs_per_step") if by_environment else None


def _frozen(columns: Sequence[Column]) -> Iterator[Note]:
    def facts(spec: StoredSpec) -> Iterator[tuple[str, int]]:
        options = spec.model.options
        # In a user's own model, `frozen` may mean anything.
        if spec.model.sources or not options.get("frozen"):
            return
        yield "head", 0
        if not options["pretrained"]:
            yield "random", 0
        if views := options.get("views"):
            yield "views", views
        if spec.algorithm.class_name == "Mixup":
            yield "mixup", 0

    trained = [column for column in columns if not column.is_zero_shot]
    found = [(fact, each) for each in trained for fact in unique(fact for spec in _specs(each) for fact in facts(spec))]
    for (fact, views), same in grouped(found).items():
        names = short_names(same, columns) if len(same) < len(columns) else []
        yield note("frozen", METHOD, same, fact=fact, views=views, names=names)


def _adaptations(columns: Sequence[Column]) -> Iterator[Note]:
    adapters = [(adapter, each) for each in columns if each.spec and (adapter := each.spec.adapter)]
    ways = grouped(((how.class_name, how.options["batch_size"], how.options["reset"]), each) for how, each in adapters)
    for (method, batch_size, reset), same in ways.items():
        names = short_names(same, columns)
        yield note("adapted", METHOD, same, names=names, method=method, batch_size=batch_size, reset=reset)

    def least_share(column: Column) -> float:
        return min((share for record in _records(column.scored) for share in record.kept_shares.values()), default=1)

    if idle := [column for _, column in adapters if least_share(column) < MIN_KEPT_SHARE]:
        yield note("hardly_adapted", WARNING, idle, names=short_names(idle, columns), share=MIN_KEPT_SHARE)


def _mixed_origins(column: Column) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Seeds that were trained under other conditions differ in more than the seed."""

    def origin(record: Record) -> dict[str, str | None]:
        found = {"device": record.provenance.device, "precision": record.spec.settings.get("precision")}
        return found | libraries(record.provenance.versions)

    found = grouped((what, value) for each in _records(column.scored) for what, value in origin(each).items() if value)
    return tuple((what, tuple(sorted(set(values)))) for what, values in found.items() if len(set(values)) > 1)


def _stages(columns: Sequence[Column]) -> Iterator[Note]:
    # Under a protocol, each trial's run has settings of its own.
    records = [
        (column, _records(column.scored if column.selection.trials else column.scored[:1])) for column in columns
    ]
    lengths = [(column, span(record.first_stage_steps for record in each)) for column, each in records]
    yield from per_column("first_stage", DETAIL, ((column, steps) for column, steps in lengths if any(steps)))
    refitted = [column for column, each in records if any(record.refit_examples for record in each)]
    yield from naming("refitted", DETAIL, refitted)


def _by_average(columns: Sequence[Column]) -> Iterator[tuple[Column, StoredAverage]]:
    """Under a protocol, each trial may have chosen another average. A column is then divided, and its seeds named."""
    for column in without_soups(columns):
        by_average = grouped((run.spec.average, run) for run in column.runs if run.spec)
        for average, runs in by_average.items():
            if average:
                seeds = {"seed": " and ".join(str(run.seed) for run in runs)}
                part = replace(column, runs=tuple(runs), setting={**column.setting, **seeds})
                yield part if len(by_average) > 1 else column, average


def _averages(columns: Sequence[Column]) -> Iterator[Note]:
    averaged = list(_by_average(columns))

    def windows(runs: list[ScoredRun]) -> list[tuple[int, int]]:
        return [record.averaged_steps for record in _records(runs) if record.averaged_steps]

    methods = grouped(
        ((average.every if average.use == "swad" else None, average.decay, average.start_step), column)
        for column, average in averaged
        if windows(column.scored)
    )
    for (swad_every, decay, start), same in methods.items():
        yield from naming("averaged", DETAIL, same, columns, swad_every=swad_every, decay=decay, start=start)
    swad = [(column, windows(column.usable)) for column, average in averaged if average.use == "swad"]
    yield from per_column(
        "swad_windows", DETAIL, ((each, list(map(span, zip(*found, strict=True)))) for each, found in swad)
    )
    if unopened := [each for each, found in swad if len(found) < len(each.usable)]:
        opened, runs = sum(len(found) for _, found in swad), sum(len(each.usable) for each, _ in swad)
        names = unique(each.title for each in unopened)
        yield note("swad_unopened", WARNING, unopened, names=names, count=runs - opened, runs=runs)
    for column, average in averaged:
        spans = [
            (average.start_step + run.record.first_stage_steps, run.step)
            for run in column.scored
            if run.record and run.step is not None
        ]
        if average.decay and spans:
            start, step = min(spans, key=lambda ends: ends[1] - ends[0])
            if (share := average.decay ** (step - start)) > NOTABLE_SHARE:
                yield note("slow_average", WARNING, [column], name=column.name, start=start, step=step, share=share)


def _soup_rules(sweep: SweepPart) -> Iterator[Note]:
    if not (soups := list(filter(soup_of, sweep.columns))):
        return
    protocol = bool(sweep.launch.protocol)
    yield note("soup", METHOD, soups, protocol=protocol)
    rules = [(column, step_metrics_in(column, sweep.all_settings)) for column in soups]
    if mixed := [(column, metrics) for column, metrics in rules if len(metrics) > 1]:
        names = sorted({metric or "" for _, metrics in mixed for metric in metrics})
        yield note("soup_steps", METHOD, [column for column, _ in mixed], metrics=names, protocol=protocol)
    for metric, same in grouped(
        (soup.metric, each) for each in soups if (soup := soup_of(each)) and soup.metric
    ).items():
        yield note("greedy_soup", METHOD, same, metric=metric)
    if oracles := [column for column, metrics in rules if any(map(reads_test_labels, metrics))]:
        yield note("oracle_soup", METHOD, oracles)


def _soup_contents(soups: list[Column]) -> Iterator[Note]:
    contents = [(column, [record.soup for record in _records(column.scored) if record.soup]) for column in soups]
    sizes = [
        (column, (span(len(soup.members) for soup in each), span(len(soup.offered) for soup in each)))
        for column, each in contents
        if each
    ]
    yield from per_column("soup_sizes", DETAIL, sizes)
    if measured := [column for column, each in contents if any(soup.measured_batch_norm for soup in each)]:
        yield note("soup_batch_norm", DETAIL, measured)
