"""`protocol: domainbed`: the values that DomainBed gives a dataset and an algorithm, beneath those of the file."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...analysis.summary.domainbed import HELD_OUT_FRACTION, STEPS
from ...analysis.summary.selection import NEAREST_METRIC, TRAINING_DOMAIN
from ...datasets.base import Dataset
from ...trainables.algorithms import ALGORITHMS, Algorithm
from ...trainables.metrics import parse_metric
from ...trainables.models import Model
from ...trainables.models.backbones import Backbone
from ...trainables.settings import Settings
from .environments import EACH
from .placement import Placement
from .registry import BUILT_IN
from .search_space import axis_of
from .yaml_input import config_error, key_of, parse

EVERY = {"PACS": 100, "VLCS": 50, "OfficeHome": 100, "TerraIncognita": 100, "DomainNet": 500}
TOLERANCE_RATIO = {"VLCS": 0.2}


class Benchmark(NamedTuple):
    name: str
    """DomainBed's for the dataset."""
    environments: list[str]
    """Our names, in DomainBed's order."""
    large_images: bool
    eval_every: int


BENCHMARKS = {
    "DomainBedColoredMNIST": Benchmark("ColoredMNIST", ["+90%", "+80%", "-90%"], False, 100),
    "RotatedMNIST": Benchmark("RotatedMNIST", ["0", "15", "30", "45", "60", "75"], False, 100),
    "VLCS": Benchmark("VLCS", ["Caltech101", "LabelMe", "SUN09", "VOC2007"], True, 300),
    "PACS": Benchmark("PACS", ["art_painting", "cartoon", "photo", "sketch"], True, 300),
    "OfficeHome": Benchmark("OfficeHome", ["Art", "Clipart", "Product", "Real World"], True, 300),
    "TerraIncognita": Benchmark("TerraIncognita", [f"location_{n}" for n in (100, 38, 43, 46)], True, 300),
    "DomainNet": Benchmark(
        "DomainNet", ["clipart", "infograph", "painting", "quickdraw", "real", "sketch"], True, 1000
    ),
}
"""By our name for the dataset."""

EVERY_RUN = {
    "optimizer": "adam",
    "max_steps": STEPS,
    "valid_fraction": HELD_OUT_FRACTION,
    "oracle_fraction": HELD_OUT_FRACTION,
    "eval_whole": True,
}
WHERE_POSSIBLE = {"test_envs": EACH, "best": NEAREST_METRIC[TRAINING_DOMAIN], "eval_augment": True}
"""These depend on the data and on other settings, so they are filled in last."""
KEPT_DATASET_DEFAULTS = {"model", "augment", "sampler", "train_envs", "valid_envs", *Placement.model_fields}

# The values of draw 0, and the distributions of the other draws.
SMALL = (
    {"lr": 1e-3, "batch_size": 64, "weight_decay": 0},
    {"lr": {"loguniform": [10**-4.5, 10**-2.5]}, "batch_size": {"lograndint": [8, 512]}, "weight_decay": 0},
)
LARGE = (
    {"lr": 5e-5, "batch_size": 32, "weight_decay": 0},
    {
        "lr": {"loguniform": [1e-5, 10**-3.5]},
        "batch_size": {"lograndint": [8, 46]},
        "weight_decay": {"loguniform": [1e-6, 1e-2]},
    },
)
DOMAINNET_BATCH = {"lograndint": [8, 32]}
ARM_BATCH = 8
DROPOUT = {"choice": [0, 0.1, 0.5]}
_WARM_UP = {"warmup_steps": 500, "reset_optimizer": True}
ALGORITHM_OPTIONS = {
    "IRMv1": {"penalty_weight": 100, **_WARM_UP},
    "V-REx": {"penalty_weight": 10, **_WARM_UP},
    "IB-IRM": {"penalty_weight": 100, **_WARM_UP},
}
"""Where DomainBed's defaults are not our classes'."""


@dataclass(frozen=True)
class Protocol:
    """For one dataset and one algorithm. `drawn` is False for draw 0."""

    dataset: type[Dataset]
    algorithm: type[Algorithm]
    stated_model: Any
    drawn: bool
    where: object

    @property
    def _large_images(self) -> bool:
        """Other data than DomainBed's goes by its model: a backbone is fine-tuned, and the rest train as on MNIST."""
        if benchmark := benchmark_of(self.dataset):
            return benchmark.large_images
        usual = self.dataset.defaults.get("model")
        if isinstance(usual, dict) and usual.get("pretrained") is False:
            usual = None
        kind = _built_in_model(self.stated_model) or _built_in_model(usual)
        return kind is not None and issubclass(kind, Backbone)

    def run_settings(self) -> dict[str, Any]:
        """In place of the dataset's defaults."""
        benchmark, large = benchmark_of(self.dataset), self._large_images
        values = {name: value for name, value in self.dataset.defaults.items() if name in KEPT_DATASET_DEFAULTS}
        values |= EVERY_RUN | (LARGE if large else SMALL)[self.drawn]
        values["eval_every"] = benchmark.eval_every if benchmark else 300 if large else 100
        if large:
            values |= {"model": "resnet50", "augment": values.get("augment") or True}
            if self.algorithm is ALGORITHMS["ARM"]:
                values["batch_size"] = ARM_BATCH
            elif self.drawn and benchmark and benchmark.name == "DomainNet":
                values["batch_size"] = DOMAINNET_BATCH
        elif benchmark:
            values["model"] = "mnist_cnn"
        return self._as_typed(values)

    def algorithm_options(self) -> dict[str, Any]:
        found = (options for name, options in ALGORITHM_OPTIONS.items() if ALGORITHMS[name] is self.algorithm)
        return self._as_typed(next(found, {}))

    def with_dropout(self, model: Any) -> Any:
        """It is drawn for whichever built-in model the file names, unless the file gives it too."""
        if axis := axis_of(model):
            return {axis.word: [self.with_dropout(each) for each in axis.values]}
        if not (self.drawn and self._large_images and _built_in_model(model)):
            return model
        return self._as_typed({"dropout": DROPOUT}) | (model if isinstance(model, dict) else {"use": model})

    def _as_typed(self, values: dict[str, Any]) -> dict[str, Any]:
        """So that an error in one of them names the line `protocol`."""
        return parse(json.dumps(values), getattr(self.where, "place", ""), lines=False) or {}


def benchmark_of(dataset: type[Dataset]) -> Benchmark | None:
    return next((each for name, each in BENCHMARKS.items() if BUILT_IN[Dataset].get(name) is dataset), None)


def _built_in_model(model: Any) -> type[Model] | None:
    name = model.get("use") if isinstance(model, dict) else model
    return BUILT_IN[Model].get(name) if isinstance(name, str) else None


def with_each_held_out(run: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """Unless the file names the environments, or the dataset has an official test split or some that do not train."""
    names = dataset.environments()
    has_own_tests = dataset.official_splits().get("test") or dataset.usual_train_envs(names) != names
    is_settled = run.get("test_envs") or run.get("train_envs") or has_own_tests
    return run if is_settled else run | {"test_envs": EACH}


def completed(settings: Settings, run: dict[str, Any]) -> Settings:
    """With the protocol's step rule and augmented validation, where the file's own settings leave room for them."""
    if settings.rule_metric and parse_metric(settings.rule_metric).split == "ood_test":
        raise config_error(
            key_of(run, "stop" if settings.stop else "best"),
            "under a protocol, no step rule may read the test environment. Use `select: oracle`",
        )
    changes: dict[str, Any] = {}
    uses_swad = bool(settings.average and settings.average.use == "swad")
    if "best" not in run and not (settings.stop or uses_swad):
        changes["best"] = WHERE_POSSIBLE["best"]
    # SWAD's authors choose its window on validation images that are not augmented.
    if "eval_augment" not in run and settings.augment and not uses_swad:
        changes["eval_augment"] = True
    return settings.model_copy(update=changes)


def with_swad_defaults(given: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """`given` holds the run settings, before they are checked. What it says about SWAD stays."""
    average, benchmark = given.get("average"), benchmark_of(type(dataset))
    average = average if isinstance(average, dict) else {"use": average}
    if average.get("use") != "swad" or not benchmark or benchmark.name not in EVERY:
        return given
    authors: dict[str, Any] = {"tolerance_ratio": ratio} if (ratio := TOLERANCE_RATIO.get(benchmark.name)) else {}
    # DomainBed's own interval is too coarse for the window. Any other was chosen for this sweep's length.
    if str(given.get("eval_every")) == str(benchmark.eval_every):
        authors["every"] = EVERY[benchmark.name]
    return given | {"average": authors | average}
