"""A launch's runs, grouped into columns that differ only in the seed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, TypeVar

from ...trainables.metrics.calibrators import TEMPERATURE
from ...trainables.metrics.names import reads_only_test_inputs
from ...trainables.store.launches import Launch, PlannedSoup
from ...trainables.store.records import Shift, StoredSpec
from ...trainables.store.results import Results
from .runs import RunState, ScoredRun, SeenInputs, read_run, step_metric

ENSEMBLE = "ensemble"
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(pairs: Iterable[tuple[K, T]]) -> dict[K, list[T]]:
    """The items under each key, both in their first order."""
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return dict(groups)


def unique(items: Iterable[K]) -> list[K]:
    return list(dict.fromkeys(items))


def titled(label: str, values: Mapping[str, str]) -> str:
    """Such as `ERM (lr=0.1)`."""
    return f"{label} ({assignments(values)})" if values else label


def assignments(values: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


class DataKey(NamedTuple):
    """Equal for columns on the same data, among which settings are selected and comparisons made."""

    dataset: str
    """With its variant."""
    held_out: str | None
    is_average: bool


class ColumnKey(NamedTuple):
    """Tells a column from every other in its table."""

    data: DataKey
    algorithm: str
    setting: tuple[tuple[str, str], ...]
    calibrator: str | None
    ensemble: bool


@dataclass(frozen=True)
class TrialChoice:
    """The draw that one trial of a protocol selected."""

    seed: int
    setting: Mapping[str, str]
    among: int
    """The draws that had a step to offer."""
    of: int
    """All of the trial's draws."""
    diverged: bool


@dataclass(frozen=True)
class Selection:
    """How a column's setting is chosen: by a search, among a sweep's settings, or by each trial of a protocol."""

    rule: str | None = None
    """A metric, or one of a protocol's rules. Until it has chosen, None stands for the sweep's."""
    searched: bool = False
    """The setting won an adaptive search."""
    among: tuple["Column", ...] = ()
    """The settings of which it is the best. Empty if it was the only one."""
    trials: tuple[TrialChoice, ...] = ()
    """Each that had something to choose from. The column's runs then differ in their settings."""

    @property
    def chose_setting(self) -> bool:
        return self.searched or bool(self.among)


@dataclass(frozen=True)
class Column:
    dataset: str
    variant: Mapping[str, str]
    held_out: str | None
    algorithm: str
    setting: Mapping[str, str]
    runs: tuple[ScoredRun, ...] = ()
    """One for each planned seed, finished or not."""
    calibrator: str | None = None
    """One of CALIBRATORS, which each run fits on its id_valid."""
    ensemble: bool = False
    """It is one model, whose members are its runs."""
    selection: Selection = Selection()
    is_average: bool = False
    """The mean over held-out environments, or with no `held_out` over datasets. Its runs only stand for the seeds."""
    left_out: tuple[str, ...] = ()
    """As in `PlannedRun`."""

    @cached_property
    def data(self) -> DataKey:
        return DataKey(titled(self.dataset, self.variant), self.held_out, self.is_average)

    @cached_property
    def key(self) -> ColumnKey:
        return ColumnKey(self.data, self.algorithm, tuple(self.setting.items()), self.calibrator, self.ensemble)

    @property
    def is_added(self) -> bool:
        """It is made from the runs of another column."""
        return bool(self.calibrator or self.ensemble)

    @property
    def is_scaled_copy(self) -> bool:
        """It differs from another column only by a temperature, and so predicts the same classes."""
        return self.calibrator == TEMPERATURE and not self.ensemble

    @property
    def spans_datasets(self) -> bool:
        return self.is_average and not self.held_out

    @property
    def data_title(self) -> str:
        return self.data.dataset + (f" → {self.held_out}" if self.held_out else "")

    @property
    def method(self) -> str:
        return " + ".join(filter(None, [self.algorithm, self.calibrator, ENSEMBLE * self.ensemble]))

    @property
    def title(self) -> str:
        """A selected setting is named in the notes instead."""
        return titled(self.method, {} if self.selection.chose_setting else self.setting)

    @property
    def name(self) -> str:
        return f"{self.data_title} {self.title}"

    @property
    def usable(self) -> list[ScoredRun]:
        """The runs that ended as planned."""
        return [run for run in self.runs if run.state == RunState.OK]

    @property
    def model_count(self) -> int:
        """How many values a figure has for it, if none is missing."""
        return 1 if self.ensemble else len(self.usable)

    @property
    def short(self) -> list[ScoredRun]:
        return [run for run in self.runs if run.state == RunState.SHORT]

    @property
    def scored(self) -> list[ScoredRun]:
        """The usable runs and the short ones."""
        return [run for run in self.runs if run.scores]

    @cached_property
    def in_warmup(self) -> list[ScoredRun]:
        """The usable runs whose reported step lies within their algorithm's warm-up."""
        return [run for run in self.usable if run.spec and run.step and run.step <= run.spec.warmup_steps]

    @property
    def spec(self) -> StoredSpec | None:
        """That of the first run that has one. The others differ only in the seed."""
        return next((run.spec for run in self.runs if run.spec), None)

    @property
    def is_imported(self) -> bool:
        """Some of its runs are from a file of predictions."""
        return any(run.imported for run in self.runs)

    @cached_property
    def seen_inputs(self) -> SeenInputs | None:
        if self.selection.among and reads_only_test_inputs(self.selection.rule):
            return SeenInputs.SCORED
        return next(filter(None, (run.seen_inputs for run in self.scored)), None)

    @property
    def is_zero_shot(self) -> bool:
        return any(run.is_zero_shot for run in self.runs)

    @cached_property
    def changed_code(self) -> tuple[str, ...]:
        return tuple(sorted({module for run in self.runs for module in run.changed_code}))

    def without_own_rule(self) -> "Column":
        """A search has already chosen, so its winner keeps its rule."""
        return self if self.selection.searched else replace(self, selection=Selection())

    def shares_runs_with(self, other: "Column") -> bool:
        """The two differ at most by a calibrator, or in that one is an ensemble."""
        return self.key._replace(calibrator=other.calibrator, ensemble=other.ensemble) == other.key

    def is_scaled_as(self, other: "Column") -> bool:
        """The other is this one with a temperature."""
        return not self.is_added and other.is_scaled_copy and self.shares_runs_with(other)


@dataclass(frozen=True)
class SweepPart:
    """One sweep's part of a table."""

    launch: Launch
    all_settings: tuple[Column, ...]
    columns: tuple[Column, ...]
    """Those that its own rule selected."""
    selected_on: str | None

    @property
    def name(self) -> str:
        return self.launch.name

    @property
    def labels(self) -> set[tuple[str, str]]:
        """Each dataset, with its variant, and each algorithm on it."""
        return {(column.data.dataset, column.algorithm) for column in self.columns}

    def on(self, dataset: str) -> list[Column]:
        return [column for column in self.columns if column.data.dataset == dataset]

    def without(self, labels: set[tuple[str, str]]) -> "SweepPart":
        def kept(columns: tuple[Column, ...], also: Collection[str] = ()) -> tuple[Column, ...]:
            return tuple(
                each for each in columns if (each.data.dataset, each.algorithm) not in labels or each.algorithm in also
            )

        columns = kept(self.columns)
        # A soup's caption depends on the settings that it averages.
        all_settings = kept(self.all_settings, {soup.algorithm for soup in map(soup_of, columns) if soup})
        runs = [run for run in self.launch.runs if (titled(run.dataset, run.variant), run.algorithm) not in labels]
        launch = self.launch.model_copy(update={"runs": runs})
        return replace(self, launch=launch, all_settings=all_settings, columns=columns)


def read_columns(results: Results, launch: Launch) -> list[Column]:
    """In the launch's order, with the columns on the same data side by side. Search trials are left out."""
    searches = {(run.dataset, run.algorithm) for run in launch.runs if run.searching}
    columns: dict[ColumnKey, tuple[Column, list[ScoredRun]]] = {}
    for run in launch.runs:
        if not run.searching:
            search = launch.search if (run.dataset, run.algorithm) in searches else None
            selection = Selection(run.select or (search.metric if search else None), searched=bool(search))
            labels = run.dataset, run.variant, run.held_out, run.algorithm, run.setting
            column = Column(*labels, selection=selection, left_out=tuple(run.left_out))
            _, runs = columns.setdefault(column.key, (column, []))
            scored = read_run(results, run)
            # An imported spec lacks most of what a caption would say of ours, and a default must not fill that in.
            runs.append(replace(scored, spec=None) if launch.is_imported else scored)
    order = list(dict.fromkeys(key.data for key in columns))
    filled = [replace(column, runs=tuple(runs)) for column, runs in columns.values()]
    return sorted(filled, key=lambda column: order.index(column.data))


def without_added(columns: Iterable[Column]) -> list[Column]:
    """Those that show their runs as they are: neither calibrated nor an ensemble."""
    return [column for column in columns if not column.is_added]


def by_data(columns: Iterable[Column]) -> Iterator[tuple[str, list[Column]]]:
    """The title of each dataset or held-out environment, with its columns."""
    for _, group in groupby(columns, key=lambda column: column.data):
        # Added columns go last, so that an algorithm has one colour in every figure.
        members = sorted(group, key=lambda column: column.is_added)
        yield members[0].data_title, members


def soup_of(column: Column) -> PlannedSoup | None:
    return column.runs[0].soup if column.runs else None


def step_metrics_in(soup_column: Column, all_settings: Sequence[Column]) -> set[str | None]:
    """What chose the steps of the runs that a soup draws on. The soup's own spec is that of only one of them."""
    soup = soup_of(soup_column)
    sources = [
        each for each in all_settings if soup and (each.data, each.algorithm) == (soup_column.data, soup.algorithm)
    ]
    return {step_metric(run.spec, None) for column in sources for run in column.runs if run.spec}


def without_soups(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if not soup_of(column)]


def with_soups(selected: Sequence[Column], as_read: Sequence[Column]) -> list[Column]:
    """Each soup follows the last column of its algorithm."""
    columns = list(selected)
    for column in reversed(as_read):
        if soup := soup_of(column):
            source = column.data, soup.algorithm
            last = max(place for place, each in enumerate(columns) if (each.data, each.algorithm) == source)
            columns.insert(last + 1, column)
    return columns


def shifts_of(columns: Sequence[Column]) -> dict[str, Shift]:
    """Each test environment's shift, in the dataset's order. Empty unless this is a shift study."""
    records = (run.record for column in columns for run in column.runs if run.record and run.record.shifts)
    return {env: record.shifts[env] for record in records for env in record.spec.test_envs}


def shift_groups(columns: Sequence[Column]) -> dict[str, tuple[str, ...]]:
    """Test environments by kind of shift. A shift with several severities counts only at its standard one."""
    shifts, groups = shifts_of(columns), dict[str, tuple[str, ...]]()
    has_standard = {shift.name for shift in shifts.values() if shift.standard}
    for env, shift in shifts.items():
        if shift.standard or shift.name not in has_standard:
            kind = shift.kind + (" (generated)" if shift.generated else "")
            groups[kind] = (*groups.get(kind, ()), env)
    return groups


def short_names(chosen: Sequence[Column], columns: Sequence[Column]) -> list[str]:
    """The shortest that tell the chosen columns from the rest: datasets, methods, both, or else their whole names."""
    taken = {column.key for column in chosen}
    others = [column for column in columns if column.key not in taken]
    namings: list[Callable[[Column], str]] = [
        lambda column: column.data.dataset,
        lambda column: column.title,
        lambda column: column.data_title,
        lambda column: f"{column.data.dataset} {column.title}",
    ]
    for name in namings:
        if set(found := unique(map(name, chosen))).isdisjoint(map(name, others)):
            return found
    return unique(column.name for column in chosen)


def distinct_columns(columns: Iterable[Column]) -> list[Column]:
    return list({column.key: column for column in columns}.values())
