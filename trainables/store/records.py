"""What is stored about one run: its record, its progress until then, and its curves."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ..metrics import Scores
from .files import Json, Stored


class Adaptation(Stored):
    """What an algorithm's `adapt_network` was told of the batches."""

    environments: int
    batch_size: int


class StoredNetwork(Stored):
    inputs: Json
    """An `InputFormat`: their shape, and how files become them."""
    fitted: bool
    """Whether the run has a file of fitted preprocessing."""
    adapted: Adaptation | None
    """None if the algorithm left the network as the model built it."""
    files: dict[str, str]
    """The files that options name. The spec has only their digests, and this has the path of each."""
    reads_batch: bool | None = None
    """Whether a prediction depends on the other examples that are scored. None in a record that does not say."""


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    PRUNED = "pruned"
    FAILED = "failed"
    DAMAGED = "damaged"
    THRESHOLD = "threshold"
    """Finished by passing the threshold of its `stop`, or that of SWAD's window."""
    STEP_LIMIT = "step_limit"
    """Finished at `max_steps`."""
    DIVERGED = "diverged"


Outcome = Literal[State.THRESHOLD, State.STEP_LIMIT, State.DIVERGED]
KeepWeights = Literal["all", "selected", "none"]
CodeDigests = dict[str, str]
"""The modules that differ from the release, or are the user's own, each with a digest."""


class StoredComponent(Stored):
    """A dataset, model or algorithm."""

    class_name: str = Field(validation_alias="class", serialization_alias="class")
    version: Any
    options: dict[str, Any]
    sources: list[str] = []
    """Digests of the user's files that define it."""


class StoredStop(Stored):
    metric: str
    above: float | None = None
    below: float | None = None
    every: int
    record_at: list[float] = []

    @property
    def threshold(self) -> float:
        value = self.below if self.above is None else self.above
        assert value is not None
        return value


class StoredAverage(Stored):
    use: str
    start_step: int = 1
    decay: float | None = None
    every: int | None = None


class StoredSpec(Stored):
    """A run's spec as it was hashed. It can be read without torch or the user's classes."""

    dataset: StoredComponent
    data_identity: str
    train_envs: list[str]
    test_envs: list[str]
    model: StoredComponent
    algorithm: StoredComponent
    settings: dict[str, Any]
    """The run settings by name. One that was off is absent."""
    seed: int
    loop_version: int
    copies: str | None = None
    valid_envs: list[str] = []
    sorts_rows: bool = False
    parents: list[str] = []
    """The keys of the runs that it is derived from."""
    unlabelled: bool = False
    """It trained on inputs of its test environments too."""

    @property
    def adapter(self) -> StoredComponent | None:
        return StoredComponent.model_validate(self.settings["adapt"]) if "adapt" in self.settings else None

    @property
    def components(self) -> list[StoredComponent]:
        return [self.dataset, self.model, self.algorithm, *filter(None, [self.adapter])]

    @property
    def stop(self) -> StoredStop | None:
        return StoredStop.model_validate(self.settings["stop"]) if "stop" in self.settings else None

    @property
    def best(self) -> str | None:
        return self.settings.get("best")

    @property
    def warmup_steps(self) -> int:
        """The algorithm's option of that name."""
        steps = self.algorithm.options.get("warmup_steps")
        return steps if isinstance(steps, int) else 0

    @property
    def average(self) -> StoredAverage | None:
        return StoredAverage.model_validate(self.settings["average"]) if "average" in self.settings else None

    @property
    def uses_swad(self) -> bool:
        return self.average is not None and self.average.use == "swad"

    @property
    def eval_every(self) -> int:
        return self.settings["eval_every"]

    @property
    def valid_fraction(self) -> float:
        return self.settings["valid_fraction"]

    @property
    def sampler(self) -> str:
        return self.settings.get("sampler", "pooled" if len(self.train_envs) == 1 else "per_environment")

    @property
    def eval_augment(self) -> bool:
        return self.settings.get("eval_augment", False)


class Provenance(Stored):
    commit: str | None = None
    versions: dict[str, str] = {}
    code: CodeDigests = {}
    device: str | None = None
    threads: int | None = None
    host: str | None = None
    keep_weights: KeepWeights = "all"


def libraries(versions: Mapping[str, str]) -> dict[str, str]:
    """Those of `Provenance.versions` that can change a number."""
    return {name: version for name, version in versions.items() if name not in ("ray", "mlflow")}


class RunMetadata(Stored):
    """What is known of a run before it starts."""

    key: str
    spec: StoredSpec
    provenance: Provenance = Provenance()
    started: float = 0
    """Unix time."""


class Milestone(Stored):
    """A step that was scored in full, besides the reported one."""

    name: str
    """A threshold of `record_at`, or `last`."""
    step: int
    penalty_weight: float | None
    scores: Scores


class Shift(Stored):
    """What kind of shift a test environment is."""

    kind: str
    name: str
    generated: bool = False
    severity: int | float | None = None
    standard: bool = True


class Reused(Stored):
    """The first steps of a run, which another run trained."""

    run: str
    """The key of the run that saved the state."""
    steps: int
    seconds: float
    """What training and scoring took up to that state."""


class SoupContents(Stored):
    """Which runs' weights a soup is the mean of."""

    offered: dict[str, float]
    """Each run that it could draw on, with its record's `finished`."""
    members: list[str]
    """The runs in the mean, for a greedy soup in the order of their entry."""
    measured_batch_norm: bool
    short: bool | None = None
    """Whether all of its runs missed their `stop`. None in a record whose spec is that of a run in the mean."""


class Record(RunMetadata):
    """A finished run. docs/reference/file-format.md describes each field."""

    outcome: Outcome
    step: int
    penalty_weight: float | None
    scores: Scores
    milestones: list[Milestone] = []
    averaged_steps: tuple[int, int] | None = None
    """The first and the last step in the mean of the weights. None if the reported weights are no mean."""
    first_stage_steps: int = 0
    """The steps that trained a first network, which is not scored. `step` counts them too."""
    refit_examples: int = 0
    """The validation examples that were set aside to refit the head. They are in no split."""
    seconds: float = 0
    classes: list[Annotated[str, BeforeValidator(str)]] = []
    class_counts: dict[str, dict[str, list[int]]] | None = None
    """Split, then environment, then the examples of each class."""
    attributes: list[str] = []
    """For data with groups: the names of the attributes."""
    official_splits: list[str] = []
    """The splits that are the dataset's own."""
    shifts: dict[str, Shift] = {}
    training_key: str | None = None
    trained_as: str | None = None
    reused: Reused | None = None
    network: StoredNetwork | None = None
    parents: dict[str, float] = {}
    """For a derived run, each parent's `finished`. If one is trained again, this run is derived again."""
    soup: SoupContents | None = None
    kept_shares: dict[str, float] = {}
    """For an adaptation that filters its inputs, the share of each test environment's that it learned from."""
    companions: int = 0
    """The other runs of its last trial. `seconds` includes the time that they took meanwhile."""
    stack_size: int = 0
    resumed_from: int = 0
    warnings: list[str] = []
    finished: float = 0

    @property
    def made_from(self) -> dict[str, float]:
        return self.soup.offered if self.soup else self.parents

    @property
    def is_short(self) -> bool:
        """It reached `max_steps` without passing its threshold."""
        if self.soup and self.soup.short is not None:
            return self.soup.short
        return self.outcome == State.STEP_LIMIT and "stop" in self.spec.settings

    @property
    def reads_batch(self) -> bool:
        """Whether its predictions on a test environment depend on that environment's other inputs."""
        if self.network and self.network.reads_batch is not None:
            return self.network.reads_batch
        return self.spec.algorithm.class_name in ("MTL", "ARM")


class Progress(Stored):
    """An unfinished run. In format 1, a run whose worker died before it started has no key and no spec."""

    key: str | None = None
    spec: StoredSpec | None = None
    provenance: Provenance = Provenance()
    started: float = 0
    state: State
    step: int
    seconds: float = 0
    warnings: list[str] = []
    checkpoint_step: int | None = None
    reused: Reused | None = None
    companions: int = 0
    error: str | None = None


class HistoryPoint(Stored):
    """One point of a run's curves."""

    step: int
    time: float
    training: dict[str, float]
    """The loss and its terms, as means since the last point."""
    scores: Scores


class History(Stored):
    points: list[HistoryPoint]


class SameCode(Stored):
    """From `--changed-code keep`."""

    pairs: list[tuple[CodeDigests, CodeDigests]]
    """The code that a run recorded, and code that the user declared to give the same numbers."""


@dataclass(frozen=True)
class RunStatus:
    state: State
    record: Record | None = None
    progress: Progress | None = None
    error: str | None = None
    """Why it failed, or which file is damaged."""

    @property
    def finished(self) -> bool:
        return self.record is not None

    @property
    def latest(self) -> Record | Progress | None:
        """None for a run that is pending or damaged."""
        return self.record or self.progress

    @property
    def step(self) -> int:
        return self.latest.step if self.latest else 0

    @property
    def seconds(self) -> float:
        return self.latest.seconds if self.latest else 0

    @property
    def share_of_trial(self) -> float:
        """Less than 1 where runs train together."""
        return 1 / (1 + self.latest.companions) if self.latest else 1

    @property
    def own_steps(self) -> int:
        """Those that `seconds` paid for."""
        return self.step - (self.latest.reused.steps if self.latest and self.latest.reused else 0)

    @property
    def code(self) -> CodeDigests:
        return self.latest.provenance.code if self.latest else {}
