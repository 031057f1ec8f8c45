"""Run settings: everything about training that is not the dataset's, the model's or the algorithm's own option."""

from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from ..datasets.core.errors import nearest
from ..datasets.core.options import Component, Options, Paths
from ..datasets.inputs import DEFAULT_AUGMENTATION, Augmentation
from ..datasets.loading.samplers import SamplerName
from .code_tracking.own_metrics import OwnMetric, all_metrics
from .metrics import SPLITS, Metrics, parse_metric

MAX_STEPS = 10**9
MAX_BATCH = 10**6


class ActsOn(Flag):
    """A setting's role, from which follows what runs that differ in it can share."""

    DATA = auto()
    """Which examples are scored. Its values get separate columns, and nothing selects among them."""
    GRADIENT = auto()
    """The batches or the loss."""
    OPTIMIZER = auto()
    """What is done with the gradient. Runs that differ only in this can compute their gradients as one stack."""
    LENGTH = auto()
    """When training ends. A longer run may continue a shorter one."""
    READOUT = auto()
    """Which weights are scored, and when. It changes no step, so runs that differ only in this share one training."""
    CURVES = auto()
    """As READOUT, and it changes no reported score either."""
    DERIVED = auto()
    """It transforms the finished run that lacks it. `TRANSFORMS` has a function of the same name."""


@dataclass(frozen=True)
class Off:
    """The value at which a setting stays out of a run's key, as None always does. A new setting needs one of them."""

    value: Any


@dataclass
class MetricContext(Paths):
    """The context in which to validate anything that may name one of a sweep's own metrics."""

    own_metrics: tuple[OwnMetric, ...] = ()
    selects_step: str | None = None
    """The metric by which a protocol later selects a step from the curves."""


def metrics_in(info: ValidationInfo) -> Metrics:
    return all_metrics(info.context.own_metrics if isinstance(info.context, MetricContext) else ())


def check_metric(name: str, info: ValidationInfo) -> str:
    (split, environment, metric), metrics = parse_metric(name), metrics_in(info)
    if split not in SPLITS or metric not in metrics:
        parts = [nearest(split, SPLITS, abbreviated=True), nearest(metric.removesuffix("uracy"), metrics)]
        meant = f"/{environment}/".join(filter(None, parts)) if environment else "/".join(filter(None, parts))
        hint = f"; did you mean {meant!r}?" if all(parts) else "."
        raise ValueError(
            f"unknown metric {name!r}{hint} "
            f"Write SPLIT/METRIC with one of {', '.join(SPLITS)} and one of {', '.join(metrics)}"
        )
    return name


MetricName = Annotated[str, AfterValidator(check_metric)]


class Stop(Options):
    """A threshold that ends a run: `{metric: id_valid/acc, above: 0.94}`."""

    metric: MetricName = "id_valid/acc"
    """The metric to watch, such as id_valid/acc or id_valid/worst/acc. One of `ood_test` makes an oracle rule."""
    above: float | None = None
    """Stop once the metric is strictly above this. Accuracy is a fraction, such as 0.94."""
    below: float | None = None
    """Stop once the metric is strictly below this. Give either `above` or `below`."""
    every: int | None = Field(None, ge=1, le=MAX_STEPS)
    """Steps between evaluations. By default `eval_every`."""
    record_at: list[float] | None = Field(None, min_length=1, max_length=50)
    """Earlier thresholds. The run is scored in full when it first passes each, and goes on."""

    @model_validator(mode="after")
    def _check_thresholds(self, info: ValidationInfo) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("give either `above` or `below`")
        metric, value = parse_metric(self.metric).metric, self.threshold
        low, high = metrics_in(info)[metric].low, metrics_in(info)[metric].high
        word = "below" if self.above is None else "above"
        if not low <= value <= high or value == (low if word == "below" else high):
            hint = f"; did you mean {value / 100:g}?" if high < value < 100 else ""
            raise ValueError(f"`{word}: {value:g}` makes no sense for {metric}, which runs from {low} to {high}{hint}")
        for earlier in self.record_at or []:
            if not (value < earlier <= high if word == "below" else low <= earlier < value):
                raise ValueError(f"record_at has {earlier:g}, which is not on the way to `{word}: {value:g}`")
        return self

    @property
    def thresholds(self) -> list[float]:
        """All of them, in the order in which a run passes them."""
        return sorted({*(self.record_at or []), self.threshold}, reverse=self.above is None)

    @property
    def threshold(self) -> float:
        value = self.below if self.above is None else self.above
        assert value is not None
        return value


class LrSchedule(Options):
    """How the learning rate changes over `max_steps`."""

    use: Literal["constant", "cosine", "linear", "step"] = "constant"
    """After any warm-up: no change, a half cosine or a straight line down to `final_factor`, or drops at `steps`."""
    warmup_steps: int = Field(default=0, ge=0, le=MAX_STEPS)
    """The rate first rises in a straight line, and reaches `lr` at this step."""
    final_factor: float = Field(default=0, ge=0, le=1)
    """For `cosine` and `linear`: the share of `lr` that the rate falls toward."""
    steps: list[Annotated[int, Field(ge=1)]] = Field(default=[], max_length=100)
    """For `step`: after each of these steps, the rate is multiplied by `factor`."""
    factor: float = Field(default=0.1, gt=0, le=1)
    """For `step`: what each drop multiplies the rate by."""

    @model_validator(mode="after")
    def _check_options_apply(self) -> Self:
        applicable = {"cosine": {"final_factor"}, "linear": {"final_factor"}, "step": {"steps", "factor"}}
        if unused := self.model_fields_set - {"use", "warmup_steps", *applicable.get(self.use, ())}:
            raise ValueError(f"a {self.use} schedule has no `{min(unused)}`")
        if self.use == "step" and not self.steps:
            raise ValueError("a step schedule needs `steps`, such as [3000, 4000]")
        return self


AVERAGE_OPTIONS = {
    "sma": {"start_step"},
    "ema": {"start_step", "decay"},
    "swad": {"every", "n_converge", "n_tolerance", "tolerance_ratio"},
}


class Average(Options):
    """A mean of the weights along training, which is scored and saved in place of the latest weights."""

    use: Literal["sma", "ema", "swad"]
    """The plain mean from `start_step` on, an exponential moving average, or the mean over SWAD's window."""
    start_step: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    """For `sma` and `ema`: the first step whose weights count. By default 100 for `sma`, and 1 for `ema`."""
    decay: float = Field(default=0.99, gt=0, lt=1)
    """For `ema`: the share of the mean that each step keeps. It remembers about 1 / (1 - decay) steps."""
    every: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    """For `swad`: steps between evaluations of the validation loss. By default `eval_every`."""
    n_converge: int = Field(default=3, ge=2, le=100)
    """For `swad`: the window opens at the first evaluation whose loss is the least of this many from there."""
    n_tolerance: int = Field(default=6, ge=1, le=MAX_STEPS)
    """For `swad`: the window closes, and training ends, once this many evaluations in a row exceed the threshold."""
    tolerance_ratio: float = Field(default=0.3, ge=1e-6, le=1e6)
    """For `swad`: the threshold is the mean loss of the opening evaluations, times one plus this."""
    bn_batches: int = Field(default=50, ge=1, le=10**6)
    """Training batches on which live batch norm's statistics are measured, whenever the mean is scored."""

    @model_validator(mode="after")
    def _check_options_apply(self) -> Self:
        if unused := self.model_fields_set - self.applicable:
            raise ValueError(f"{self.use} has no `{min(unused)}`")
        return self

    @property
    def applicable(self) -> set[str]:
        return {"use", "bn_batches", *AVERAGE_OPTIONS[self.use]}

    @property
    def first_step(self) -> int:
        return self.start_step or (100 if self.use == "sma" else 1)


def _use_alone(value: Any) -> Any:
    """`cosine` stands for `{use: cosine}`."""
    return {"use": value} if isinstance(value, str) else value


def _true_is_default(value: Any) -> Any:
    if value is None or isinstance(value, dict | Augmentation):
        return value
    try:
        return DEFAULT_AUGMENTATION if TypeAdapter(bool).validate_python(value) else None
    except ValidationError:
        raise ValueError(f"expected true, false, or options such as {{flip: false}}, not {value!r}") from None


MAX_ENVS_IN_CURVES = 128
SAMPLED_ENVS = 16
"""The default `eval_envs` of a run with more environments than MAX_ENVS_IN_CURVES."""
Beta = Annotated[float, Field(ge=0, lt=1)]


class Settings(Options):
    """Each field states its role. Those that only say where a run trains are in `Placement`."""

    optimizer: Annotated[Literal["adam", "adamw", "sgd"], ActsOn.OPTIMIZER] = "adam"
    """torch's Adam, AdamW or SGD."""
    lr: Annotated[float, ActsOn.OPTIMIZER] = Field(1e-3, gt=0, le=1e30)
    """The learning rate."""
    weight_decay: Annotated[float, ActsOn.OPTIMIZER] = Field(0, ge=0, le=1e30)
    """The optimizer's weight decay. `adamw` decouples it from the gradient."""
    momentum: Annotated[float, ActsOn.OPTIMIZER] = Field(0.9, ge=0, lt=1)
    """SGD's momentum. The other optimizers ignore it."""
    betas: Annotated[list[Beta], ActsOn.OPTIMIZER, Off([0.9, 0.999])] = Field([0.9, 0.999], min_length=2, max_length=2)
    """The decay rates of Adam's and AdamW's two moments. SGD ignores them."""
    lr_schedule: Annotated[
        LrSchedule,
        BeforeValidator(_use_alone, LrSchedule | Literal["constant", "cosine", "linear"]),
        ActsOn.OPTIMIZER,
        Off(LrSchedule()),
    ] = LrSchedule()
    """How the learning rate changes: a name, or options such as {use: cosine, warmup_steps: 100}."""
    backbone_lr_factor: Annotated[float, ActsOn.OPTIMIZER, Off(1)] = Field(1, gt=0, le=1e6)
    """The network's body learns at this times the rate of its head."""
    head_only_steps: Annotated[int, ActsOn.GRADIENT, Off(0)] = Field(0, ge=0, le=MAX_STEPS)
    """For this many steps at the start, the weights of the network's body do not change."""
    clip_grad_norm: Annotated[float | None, ActsOn.OPTIMIZER] = Field(None, gt=0)
    """Before each update, scale the gradients down so that their joint L2 norm is at most this."""
    sam: Annotated[float, ActsOn.GRADIENT, Off(0)] = Field(0, ge=0, le=1e6)
    """Sharpness-aware minimisation: take each gradient at weights that are moved this far uphill. 0 is off."""
    l2: Annotated[float, ActsOn.GRADIENT] = Field(0, ge=0, le=1e30)
    """Adds this times the sum of squares of the network's trained parameters to the loss."""
    batch_size: Annotated[Annotated[int, Field(ge=1, le=MAX_BATCH)] | Literal["full"], ActsOn.GRADIENT] = 64
    """Examples from each training environment at each step, drawn with replacement. `full` takes all of them."""
    sampler: Annotated[SamplerName | None, ActsOn.GRADIENT] = None
    """How batches are drawn. By default `per_environment`, but `group_balanced` for GroupDRO on groups."""
    envs_per_step: Annotated[Annotated[int, Field(ge=1)] | Literal["all"] | None, ActsOn.GRADIENT] = None
    """Draw this many training environments at each step. By default all, or 8 if there are more than 64."""
    max_steps: Annotated[int, ActsOn.LENGTH] = Field(1000, ge=0, le=MAX_STEPS)
    """How many steps to train, unless `stop` ends the run earlier. With 0, CLIP is scored zero-shot."""
    eval_every: Annotated[int, ActsOn.READOUT] = Field(100, ge=1, le=MAX_STEPS)
    """Steps between the points of the curves."""
    eval_sample: Annotated[int, ActsOn.CURVES] = Field(512, ge=1, le=10**9)
    """Examples of each split and environment that the curves score. Tables and step rules use whole splits."""
    eval_envs: Annotated[Annotated[int, Field(ge=1)] | Literal["all"] | None, ActsOn.CURVES] = None
    """The curves score this many environments of each split. By default all, or 16 if a run has more than 128."""
    eval_whole: Annotated[bool, ActsOn.READOUT, Off(False)] = False
    """The curves score every split but `id_train` whole, so that a protocol's rules can choose any of their steps."""
    stop: Annotated[Stop | None, ActsOn.READOUT] = None
    """Stop at the first evaluation where a metric passes a threshold, and report that step. Not with `best`."""
    best: Annotated[MetricName | None, ActsOn.READOUT] = None
    """Report the step, among every `eval_every`, at which this metric was best. Not together with `stop`."""
    average: Annotated[
        Average | None, BeforeValidator(_use_alone, Average | Literal["sma", "ema", "swad"] | None), ActsOn.READOUT
    ] = None
    """Score a mean of the weights along training: a name, or options such as {use: ema, decay: 0.99}."""
    valid_fraction: Annotated[float, ActsOn.DATA] = Field(0.2, ge=0, lt=1)
    """The part of each training environment that is held out as `id_valid`, unless the dataset has its own."""
    oracle_fraction: Annotated[float, ActsOn.DATA, Off(0)] = Field(0, ge=0, lt=1)
    """The part of each test environment that is kept out of `ood_test`, for a protocol's oracle rule to read."""
    unlabelled_fraction: Annotated[float, ActsOn.DATA, Off(0)] = Field(0, ge=0, lt=1)
    """The part of each test environment that methods may adapt to, and is never scored. At 0 they see the scored."""
    test_classes: Annotated[Literal["all", "present"], ActsOn.DATA | ActsOn.READOUT, Off("all")] = "all"
    """With `present`, a held-out environment is predicted only among the classes that it has, as ImageNet-R is."""
    augment: Annotated[Augmentation | None, BeforeValidator(_true_is_default, Augmentation | bool), ActsOn.GRADIENT] = (
        None
    )
    """Randomly crop, flip, colour-jitter and grey each training image: true, or options such as {flip: false}."""
    eval_augment: Annotated[bool, ActsOn.DATA | ActsOn.READOUT, Off(False)] = False
    """Score the training environments on augmented images too, as DomainBed does."""
    precision: Annotated[Literal["auto", "strict_float32", "float32", "tf32", "bfloat16"], ActsOn.GRADIENT] = "auto"
    """The arithmetic of the network's body. `auto` trains and scores it in 16 bits where the hardware is fast at it."""
    interpolate: Annotated[float | None, ActsOn.DERIVED] = Field(None, ge=0, le=1)
    """After training, score this share of the trained weights plus the rest of the initial ones, as WiSE-FT does."""
    adapt: Annotated[Component | None, ActsOn.DERIVED] = None
    """After training, adapt to each environment's inputs: a name, or options such as {use: tent, lr: 1e-3}."""

    _own_metrics: tuple[OwnMetric, ...] = PrivateAttr(())
    _selects_step: str | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _keep_own_metrics(self, info: ValidationInfo) -> Self:
        if isinstance(info.context, MetricContext):
            self._own_metrics, self._selects_step = info.context.own_metrics, info.context.selects_step
        return self

    @model_validator(mode="after")
    def _check_across_fields(self) -> Self:
        if self.stop and self.best:
            raise ValueError("`stop` and `best` both choose the reported step; set one of them to null")
        if self.eval_augment and not self.augment:
            raise ValueError("`eval_augment` scores on the training augmentation, so it needs `augment: true`")
        if self.sampler == "class_balanced" and self.batch_size == "full":
            raise ValueError("`batch_size: full` takes every example once, so it cannot balance the classes")
        if self.average:
            self._check_average(self.average)
        return self

    def _check_average(self, average: Average) -> None:
        if average.use != "swad":
            if average.first_step >= self.max_steps:
                raise ValueError(
                    f"{average.use} starts at step {average.first_step}, so with max_steps {self.max_steps} nothing "
                    "would be averaged. Lower `average.start_step`"
                )
        elif self.stop or self.best:
            rule = "stop" if self.stop else "best"
            raise ValueError(f"swad's window and `{rule}` both choose the reported weights; set `{rule}` to null")
        elif not self.valid_fraction:
            raise ValueError("swad chooses its window by the validation loss, but valid_fraction is 0")
        elif self.max_steps <= (average.n_converge - 1) * self.check_every:
            raise ValueError(
                f"swad needs {average.n_converge} evaluations to open its window, but has one every {self.check_every} "
                f"of {self.max_steps} steps. Lower `average.every`"
            )

    @property
    def own_metrics(self) -> tuple[OwnMetric, ...]:
        """The sweep's, which the curves show. One is in the key only if it chooses the step."""
        return self._own_metrics

    @property
    def metrics(self) -> Metrics:
        return all_metrics(self.own_metrics)

    def code_of(self, metric: str | None) -> list[str] | None:
        """What identifies the user's function behind a name such as `id_valid/cost`. None if there is none."""
        named = [own.definition for own in self.own_metrics if metric and own.name == parse_metric(metric).metric]
        return [named[0].key, named[0].better] if named else None

    @property
    def transform(self) -> str | None:
        """The setting that derives this run from another. Of several, the one that is declared last acts last."""
        return next((name for name in reversed(_DERIVING) if getattr(self, name) is not None), None)

    @property
    def rule_metric(self) -> str | None:
        """The metric that chooses the reported step."""
        return self.stop.metric if self.stop else self.best

    @property
    def check_every(self) -> int:
        rule = self.stop or self.average
        return rule.every if rule and rule.every else self.eval_every

    def curve_environments(self, environments: int) -> int:
        """How many of each split the curves score, in a run that has so many in all."""
        if self.eval_envs is None:
            return SAMPLED_ENVS if environments > MAX_ENVS_IN_CURVES else environments
        return environments if self.eval_envs == "all" else self.eval_envs

    def is_check(self, step: int) -> bool:
        """Whether the step rule looks at this step. It must not choose one at which nothing is averaged yet."""
        if self.average and self.average.use != "swad" and step <= self.average.first_step:
            return False
        return step == self.max_steps or step % self.check_every == 0

    def options(self) -> dict[str, Any]:
        """The settings as they enter a run's key."""
        options = self.model_dump(mode="json", exclude_none=True)
        del options["betas" if self.optimizer == "sgd" else "momentum"]
        for name, off in _OFF.items():
            if getattr(self, name) == off.value:
                options.pop(name, None)
        if self.augment in (None, DEFAULT_AUGMENTATION):
            options["augment"] = bool(self.augment)
        if average := self.average:
            filled = options["average"] | {"start_step": average.first_step, "every": self.check_every}
            options["average"] = {name: value for name, value in filled.items() if name in average.applicable}
        if code := self.code_of(self.rule_metric):
            options["rule_code"] = code
        if code := self.code_of(self._selects_step):
            options["select_code"] = code
        if self.stop:
            options["stop"]["every"] = self.check_every
            if self.stop.record_at:
                options["stop"]["record_at"] = self.stop.thresholds[:-1]
        return options


def _role_of(name: str) -> ActsOn:
    for each in Settings.model_fields[name].metadata:
        if isinstance(each, ActsOn):
            return each
    raise TypeError(f"the setting {name} needs a role, as in Annotated[float, ActsOn.GRADIENT]")


_ROLES = {name: _role_of(name) for name in Settings.model_fields}
_DERIVING = [name for name, role in _ROLES.items() if ActsOn.DERIVED in role]
_ROLES |= {"rule_code": ActsOn.READOUT, "select_code": ActsOn.READOUT}
_OFF = {name: each for name, field in Settings.model_fields.items() for each in field.metadata if isinstance(each, Off)}


@cache
def settings_acting_on(roles: ActsOn) -> frozenset[str]:
    """Those that have any of these roles, by their names in `Settings.options`."""
    return frozenset(name for name, role in _ROLES.items() if role & roles)
