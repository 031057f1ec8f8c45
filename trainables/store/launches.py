"""What is stored about a launch: which runs its sweep consists of, and the trials of its searches."""

import hashlib
import json
import math
from typing import Any, Literal

from ..metrics import METRICS, Metric, Metrics
from .files import Stored
from .own_files import OwnFile
from .records import CodeDigests

DRAW = "draw"
"""Under a protocol, the entry of a run's `setting` that numbers it within its trial."""


class CopyCounts(Stored):
    """Examples that occur more than once in a user's data."""

    repeated: int
    """Training examples that repeat another one."""
    tested: int
    """Training examples that are also test examples."""
    separated: bool
    """Whether the split kept them from being both trained on and scored."""
    of_units: int = 0
    """Examples that were left out because their unit is also in a later split."""


class ImportedPredictions(Stored):
    """What is known of a run that came from a file of predictions."""

    digest: str
    """Of its test predictions. Seeds share it if their predictions are identical."""
    impossible: int = 0
    """The examples whose own class it gives the probability zero."""


SoupMethod = Literal["uniform", "greedy"]


class PlannedSoup(Stored):
    """A mean of the weights of one seed's runs, which is stored as a run of its own."""

    method: SoupMethod
    algorithm: str
    """The label of the runs that it draws on."""
    metric: str | None
    """By which a greedy soup chooses."""


class PlannedRun(Stored):
    """A run's key, and the labels that the sweep file gave it."""

    key: str
    seed: int
    searching: bool
    """A trial of an adaptive search, which no table shows."""
    dataset: str
    algorithm: str
    variant: dict[str, str]
    """Swept values that change the data. Variants are never selected among."""
    setting: dict[str, str]
    """The other swept values."""
    held_out: str | None
    """The test environment, under `test_envs: each`."""
    copies: CopyCounts | None = None
    code: CodeDigests | None = None
    """None in a launch that did not track code."""
    left_out: list[str] = []
    """Only for one of leave-one-out's extra runs, which no table shows: the environments that it holds out."""
    select: str | None = None
    """The metric that chooses its setting, where that is its `best` and not the launch's `select` or search's."""
    imported: ImportedPredictions | None = None
    soup: PlannedSoup | None = None
    derived: bool = False
    """It is made from other runs' weights, and so has no curves and no other steps."""


class StoredPublishedEce(Stored):
    estimator: str
    bins: int
    batch: int | None
    inferred: bool


class StoredPublished(Stored):
    source: str
    ece: StoredPublishedEce | None = None
    values: dict[str, dict[str, dict[str, list[float]]]]
    """Dataset, algorithm, metric, then [mean] or [mean, spread] in percent."""


class StoredSearch(Stored):
    metric: str
    trials: int


class StoredRange(Stored):
    """The distribution that one setting of one algorithm was drawn from."""

    dataset: str
    algorithm: str
    setting: str
    """As `PlannedRun.setting` names it."""
    distribution: str
    """The sweep file's word, such as `loguniform`."""
    values: list[str]
    """Its bounds, or the alternatives of a `choice`."""


class StoredMetric(Stored):
    """One of the user's own."""

    key: str
    """A hash of its code. Its values are stored under this name."""
    use: str
    title: str
    better: Literal["higher", "lower"]
    decimals: int
    percent: bool

    @property
    def definition(self) -> Metric:
        return Metric(self.key, self.title, self.better, -math.inf, math.inf, self.decimals, self.percent)


class StoredBenchmark(Stored):
    """A dataset of the sweep that is one of DomainBed's."""

    name: str
    """DomainBed's for it."""
    environments: list[str]
    """The sweep's names for them, in DomainBed's order."""
    held_out: list[str]


class StoredProtocol(Stored):
    """DomainBed's protocol, under which each seed is a trial that selects among its own draws."""

    imported: bool = False
    """DomainBed itself trained the runs."""
    benchmarks: dict[str, StoredBenchmark] = {}
    """By the dataset's label."""
    algorithms: dict[str, str] = {}
    """DomainBed's name for each label that may have published values."""
    departures: list[str] = []
    notes: list[str] = []
    """What an import left out."""


class Launch(Stored):
    """One `shiftsweep run`. A table is built from this and the records of its runs."""

    name: str
    select: str | None
    baseline: str | None
    published: StoredPublished | None
    search: StoredSearch | None
    ranges: list[StoredRange] = []
    """Empty also in a launch that did not list them."""
    own_metrics: dict[str, StoredMetric] = {}
    protocol: StoredProtocol | None = None
    sweep: dict[str, Any] = {}
    """The sweep file as it was read."""
    forced: dict[str, Any] = {}
    """The run settings from `--set`."""
    overrides: list[str] | None = None
    """Each `--set` that can change a table, as typed. None in a launch that did not list them."""
    default_precision: Literal["float32", "auto"] = "float32"
    """Of the runs whose sweep file names none."""
    imported_from: str | None = None
    """For `import predictions`, the name of the file."""
    files: list[OwnFile] = []
    """The user's Python files."""
    runs: list[PlannedRun]
    parents: list[PlannedRun] = []
    """The runs that are trained only so that others can be derived from them. No table shows them."""
    launched: float
    """Unix time."""

    @property
    def id(self) -> str:
        """A hash of what it planned, so launching again adds no file and folders merge without a clash."""
        content = {field: value for field, value in self.to_json().items() if field not in ("launched", "files")}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def metrics(self) -> Metrics:
        """The built-in ones, and the sweep's own."""
        return METRICS | {name: metric.definition for name, metric in self.own_metrics.items()}

    @property
    def is_imported(self) -> bool:
        """From DomainBed, and so with accuracies alone."""
        return bool(self.protocol and self.protocol.imported)

    @property
    def keys(self) -> set[str]:
        return {run.key for run in self.parents + self.runs}


class SearchTrial(Stored):
    point: dict[str, int | float]
    """For each searched setting, its number, or for a `choice` the position of the alternative."""
    key: str
    pruned: bool


class Journal(Stored):
    """The trials of one adaptive search, in order."""

    trials: list[SearchTrial]
