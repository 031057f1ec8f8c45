"""The keys at the top level of a sweep file, besides its blocks."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from ...analysis.stats.calibration import MAX_BINS
from ...analysis.summary.domainbed import DRAWS
from ...analysis.summary.selection import LEAVE_ONE_OUT, NEAREST_METRIC, ORACLE, RULES, TRAINING_DOMAIN
from ...datasets.core.names import has_control_characters, plain_name
from ...datasets.core.options import Options
from ...trainables.metrics import ECE_BINS, METRICS, Metrics, parse_metric
from ...trainables.metrics.names import IMPORTANCE_WEIGHTED
from ...trainables.settings import MetricName, metrics_in
from ...trainables.store.launches import SoupMethod
from .validation import unknown

MAX_RUNS = 20_000
BLOCKS = ("defaults", "datasets", "algorithms")


def check_name(name: str) -> str:
    if not name.strip() or len(name) > 200 or has_control_characters(name):
        raise ValueError("a name has 1 to 200 characters, and no line breaks or other control characters")
    return plain_name(name)


class PublishedEce(Options):
    """The estimator that the published ECEs are compared under, in the words of `table`'s options."""

    estimator: Literal["equal-width", "equal-mass", "debiased", "sweep", "smooth"] = "equal-width"
    """How calibration error is estimated."""
    bins: int = Field(ECE_BINS, ge=1, le=MAX_BINS)
    """The number of bins."""
    batch: int | None = Field(None, ge=1, le=10**9)
    """Average over random batches of this size."""
    inferred: bool = False
    """The source does not state it, and the caption says so."""

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        if self.estimator in ("sweep", "smooth") and self.bins != ECE_BINS:
            raise ValueError(f"the {self.estimator} estimator has no bins to set")
        return self


class Published(Options):
    source: Annotated[str, AfterValidator(check_name)] = "published"
    """Whom the caption credits."""
    ece: PublishedEce | None = None
    """The estimator that the published ECEs are compared under."""
    values: dict[str, dict[str, dict[MetricName, list[float]]]]
    """Dataset, algorithm, metric, then [mean] or [mean, spread] in the table's units, which are usually percent."""

    @field_validator("values", mode="before")
    @classmethod
    def _bare_means(cls, values: Any) -> Any:
        return _as_lists(values, depth=3)

    @field_validator("values")
    @classmethod
    def _mean_and_spread(cls, values: dict[str, Any]) -> dict[str, Any]:
        for by_algorithm in values.values():
            for name, cell in (item for cells in by_algorithm.values() for item in cells.items()):
                too_large = parse_metric(name).metric in METRICS and any(abs(value) > 100 for value in cell)
                if len(cell) not in (1, 2) or min(cell[1:], default=0) < 0 or too_large:
                    raise ValueError(f"{name}: write a mean, or [mean, spread], in percent")
        return values


def _as_lists(tree: Any, depth: int) -> Any:
    if depth == 0:
        return tree if isinstance(tree, list) else [tree]
    return {key: _as_lists(value, depth - 1) for key, value in tree.items()} if isinstance(tree, dict) else tree


def can_select(metric: str, metrics: Metrics) -> bool:
    """It reads validation data, and has a better direction."""
    path = parse_metric(metric)
    return path.split in ("id_valid", "ood_valid") and metrics[path.metric].better != "nearer zero"


class SearchOptions(Options):
    """An adaptive search for each dataset and algorithm, of `num_samples` trials."""

    searcher: Literal["optuna", "random"] = "optuna"
    """`optuna` proposes settings with the TPE sampler, and `random` at random."""
    scheduler: Literal["asha"] | None = "asha"
    """`asha` stops poor trials early, by successive halving. With null, all train to their end."""
    metric: MetricName = "id_valid/acc"
    """What the search optimises. It must be on id_valid or ood_valid. Unless given, that of `best` comes first."""
    grace_steps: int | None = Field(None, ge=1)
    """No trial is pruned before this step. By default `eval_every`."""
    reduction_factor: int = Field(3, ge=2, le=100)
    """About one in this many trials goes on at each stage."""
    seed: int = Field(1000, ge=0, lt=2**32)
    """Seeds the search and its trials. It must not be one of `seeds`."""

    @field_validator("metric")
    @classmethod
    def _check_metric(cls, metric: str, info: ValidationInfo) -> str:
        if not can_select(metric, metrics_in(info)):
            raise ValueError("a search sees only id_valid and ood_valid; use any of their metrics but overconfidence")
        return metric


class OwnMetricOptions(Options):
    use: str
    """./file.py:function. It takes probabilities (n, classes) and labels (n,), and returns a number."""
    better: Literal["higher", "lower"]
    """Which values are better."""
    title: Annotated[str, AfterValidator(check_name)] | None = None
    """What tables call it. By default its name."""
    percent: bool = False
    """Whether tables show it times 100."""
    decimals: int | None = Field(None, ge=0, le=10)
    """In tables. By default 3, or 1 in percent."""


SoupMethods = Annotated[
    list[SoupMethod],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, SoupMethod | list[SoupMethod]),
]


class Header(Options):
    name: Annotated[str, AfterValidator(check_name)]
    """Names the table and the MLflow experiment. By default the file's name."""
    protocol: Literal["domainbed"] | None = None
    """DomainBed's search spaces, draws, splits, models, steps and selection. Whatever this file states overrides it."""
    seeds: list[Annotated[int, Field(ge=0, lt=2**63)]] = Field([0, 1, 2], min_length=1, max_length=MAX_RUNS)
    """Every setting trains once for each seed."""
    num_samples: int | None = Field(None, ge=1, le=MAX_RUNS)
    """How many settings to draw from the distributions, or the trials of each search."""
    search: SearchOptions | None = None
    """Search adaptively, and then train the winner on every seed."""
    select: MetricName | None = "id_valid/acc"
    """The table shows the setting whose mean over seeds is best on this metric, or with null all of them.

    Unless it is given, a `best` on validation data names the metric.
    `ood_test/infomax` and `importance-weighted` choose by the test inputs, without their labels.
    Under a `protocol`, each seed selects for itself, by `training-domain`, `leave-one-out` or `oracle`.
    """
    baseline: str | None = None
    """The algorithm that the others are compared with. By default the first."""
    soups: SoupMethods | dict[str, SoupMethods] | None = None
    """Average the weights of each seed's settings: `uniform`, `greedy` or both, for all algorithms or by label."""
    metrics: dict[str, OwnMetricOptions] | None = None
    """Your own functions as metrics, each under the name by which rules and tables know it."""
    published: Published | None = None
    """A paper's values, which the table shows beside yours."""

    @model_validator(mode="before")
    @classmethod
    def _protocols_draws(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"num_samples": fields.get("num_samples") or DRAWS} if fields.get("protocol") else fields

    @field_validator("select", mode="wrap")
    @classmethod
    def _rule_or_metric(cls, select: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> str | None:
        has_protocol = info.data.get("protocol")
        if select == LEAVE_ONE_OUT and not has_protocol:
            raise ValueError(f"{LEAVE_ONE_OUT} needs `protocol: domainbed`")
        if select == IMPORTANCE_WEIGHTED and not has_protocol:
            return select
        if select in RULES:
            return select if has_protocol else NEAREST_METRIC[select]
        if has_protocol and isinstance(select, str) and parse_metric(select).split not in ("id_valid", "ood_valid"):
            raise ValueError(unknown("rule", select, RULES, ", or a metric of id_valid or ood_valid"))
        return validate(select)

    @field_validator("search")
    @classmethod
    def _not_under_a_protocol(cls, search: SearchOptions | None, info: ValidationInfo) -> SearchOptions | None:
        if search and info.data.get("protocol"):
            raise ValueError("a protocol draws its settings at random, for each trial. Remove `search` or `protocol`")
        return search

    @property
    def select_metric(self) -> str | None:
        """What `select` needs of each run. None for the rules that read only held-out environments."""
        if self.select in (LEAVE_ONE_OUT, ORACLE):
            return None
        return NEAREST_METRIC[TRAINING_DOMAIN] if self.select in (TRAINING_DOMAIN, IMPORTANCE_WEIGHTED) else self.select

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is given twice, which would count one run as two")
        return seeds
