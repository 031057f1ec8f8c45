"""From one dataset's and one algorithm's merged values to checked run templates. No data is read."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...analysis.summary.selection import LEAVE_ONE_OUT
from ...datasets.base import Dataset
from ...datasets.core.errors import InputError
from ...datasets.core.options import is_built_in
from ...datasets.loading.samplers import SamplerName
from ...datasets.loading.splits import Roles
from ...trainables.adaptation import Adapter
from ...trainables.algorithms import Algorithm
from ...trainables.algorithms.base import reads_unlabelled
from ...trainables.code_tracking.edited_code import EditedCode
from ...trainables.metrics import WEIGHTED, WORST, parse_metric
from ...trainables.migration import code_marks
from ...trainables.models import Model
from ...trainables.models.backbones import frozen_backbone
from ...trainables.models.clip import Clip
from ...trainables.models.small import MLP, LeNet
from ...trainables.settings import MAX_BATCH, ActsOn, MetricContext, Settings, settings_acting_on
from ...trainables.training.setup import stages_of
from ..config.environments import EACH, assignments, leaving_one_more_out
from ..config.header import can_select
from ..config.merge import MergedConfig
from ..config.placement import Placement
from ..config.protocol import completed, with_each_held_out, with_swad_defaults
from ..config.registry import component, user_errors
from ..config.search_space import Choices, Draw, Location, expand, label
from ..config.sweep_file import SweepFile
from ..config.validation import unknown, validate
from ..config.yaml_input import LocatedStr, config_error, key_of
from .runs import Labels, RunTemplate, dataset_name

DATA_SETTINGS = ("train_envs", "valid_envs", "test_envs", *settings_acting_on(ActsOn.DATA))
DEFAULT_VIEWS = 4
DECIDES_THE_SAMPLER = {"benchmark_sampler", "loss", "penalty", "train_step"}
ATTRIBUTE_ADVICE = "To compare the attributes, name their column as the `environment` too"
MAX_ENVS_IN_A_STEP = 64
DRAWN_ENVS = 8
"""The default `envs_per_step` with more training environments than MAX_ENVS_IN_A_STEP."""


class TemplateBuilder:
    def __init__(self, sweep: SweepFile, code: EditedCode) -> None:
        self.sweep, self.code = sweep, code
        self._datasets: dict[tuple[str, ...], tuple[Dataset, list[str]]] = {}

    def build(self, config: MergedConfig, draw: Draw) -> Iterator[RunTemplate]:
        """One for each grid point and held-out environment, with each distribution's value from `draw`."""
        for values, choices in expand(config.values, draw):
            yield from self._build_one_setting(config, values, choices)

    def _build_one_setting(
        self, config: MergedConfig, values: dict[str, Any], choices: Choices
    ) -> Iterator[RunTemplate]:
        run, where = values["run"], config.dataset_label
        with user_errors(config.algorithm_label):
            dataset = validate(config.dataset, values["dataset"], where, self.sweep.paths)
            stated = validate(config.algorithm, values["algorithm"], config.algorithm_label, self.sweep.paths)
            stated_model = self._component(Model, run, "model")
            dataset, environments = self._with_environments(stated_model.suited(dataset), run, where)
        usual = stated_model.usual_settings()
        run = run | {name: value for name, value in usual.items() if not _is_stated(run, name)}
        placement = validate(Placement, {k: v for k, v in run.items() if k in Placement.model_fields}, where)
        variant = {".".join(at[1:]): label(value) for at, value in choices.items() if changes_data(at)}
        setting = {".".join(at[1:]): label(value) for at, value in choices.items() if not changes_data(at)}
        code = self.code.of_run(dataset, stated_model, stated) | code_marks(stated_model)
        if self.sweep.header.protocol:
            run = with_each_held_out(run, dataset)
        reported, extra = assignments(dataset, environments, run, where), []
        if self.sweep.header.select == LEAVE_ONE_OUT:
            extra = leaving_one_more_out(dataset, environments, reported, self.sweep.where("select"))
        for position, roles in enumerate(reported + extra):
            is_extra = position >= len(reported)
            train_envs, valid_envs, test_envs = map(list, roles)
            try:
                model, settings = with_freezing(stated_model, self._settings(run, dataset, roles, where), dataset, run)
                settings, algorithm = with_precision(settings, model), stated.for_run(settings.max_steps)
                settings = with_sampling(settings, algorithm, dataset, len(train_envs), config.control_for)
                stages_of(algorithm, settings)
            except ValueError as error:
                case = f", in an extra run of {LEAVE_ONE_OUT} that trains on {', '.join(train_envs)}" * is_extra
                raise config_error(config.algorithm_label, f"on {config.dataset_label}{case}, {error}") from None
            held_out = test_envs[0] if run.get("test_envs") == EACH else None
            labels = Labels(str(where), config.title, variant, setting, held_out, searching=False)
            if (setting or self.sweep.header.protocol) and "best" not in setting:
                labels = replace(labels, select=self._selects_by(settings, config))
            if is_extra:
                labels = replace(labels, held_out=" + ".join(test_envs), left_out=test_envs)
            template = RunTemplate(
                labels, dataset, train_envs, test_envs, model, algorithm, settings, placement, code, [], valid_envs
            )
            self._check_across_fields(template, run, config)
            yield template

    def _settings(self, run: dict[str, Any], dataset: Dataset, roles: Roles, where: str) -> Settings:
        given = {key: value for key, value in run.items() if key in Settings.model_fields}
        given.setdefault("precision", self.sweep.default_precision)
        if set(roles.train) & set(dataset.official_splits().get("valid", [])):
            # It may be meant for other datasets, unless this one's own block has it.
            if key := key_of(self.sweep.tree["datasets"][where], "valid_fraction"):
                raise config_error(key, "this dataset has an official validation split, so no fraction is held out")
            given.pop("valid_fraction", None)
        if given.get("adapt") is not None:
            with user_errors(key_of(run, "adapt")):
                given["adapt"] = self._component(Adapter, run, "adapt")
        selects_step = self.sweep.header.select_metric if self.sweep.header.protocol else None
        context = MetricContext(own_metrics=self.sweep.own_metrics, selects_step=selects_step)
        settings = validate(Settings, with_swad_defaults(given, dataset), where, context)
        return completed(settings, run) if self.sweep.header.protocol else settings

    def _selects_by(self, settings: Settings, config: MergedConfig) -> str | None:
        """The metric that chooses the step also chooses the setting, unless the file names another for that."""
        header, metric = self.sweep.header, settings.best
        search = header.search if config.random_axes else None
        is_named = self.sweep.where("select") or (search and "metric" in search.model_fields_set)
        if is_named or not metric or metric == header.select or not can_select(metric, settings.metrics):
            return None
        return metric

    def _with_environments(self, dataset: Dataset, run: dict[str, Any], where: str) -> tuple[Dataset, list[str]]:
        """Equal datasets become one object, which keeps what it has read of the user's files."""
        given = [value for role in Roles._fields if (value := run.get(f"{role}_envs"))]
        named = [str(name) for value in given for name in (value if isinstance(value, list) else [value])]
        if (key := (dataset_name(dataset), *named)) not in self._datasets:
            try:
                dataset = dataset.for_environments(named)
                self._datasets[key] = dataset, dataset.environments()
            except InputError as error:
                raise config_error(where, str(error)) from None
        return self._datasets[key]

    def _component(self, base: Any, run: dict[str, Any], name: str) -> Any:
        return component(base, run[name], key_of(run, name), self.sweep.paths)

    def _check_across_fields(self, template: RunTemplate, run: dict[str, Any], config: MergedConfig) -> None:
        settings, header = template.settings, self.sweep.header
        if (name := settings.transform) and (header.protocol or (header.search and config.random_axes)):
            chooser = "a protocol" if header.protocol else "a search"
            raise config_error(key_of(run, name), f"{chooser} chooses from the curves, and `{name}` gives a run none")
        if reads_unlabelled(template.algorithm) and header.search and config.random_axes:
            raise config_error(
                config.algorithm_label,
                "it trains on the unlabelled inputs of the test environments, which a search's trials never get. "
                "Without `search`, `num_samples` draws its settings at random",
            )
        rules = [(settings.rule_metric, key_of(run, "stop" if settings.stop else "best"))]
        if header.search and config.random_axes:
            rules.append((header.search.metric, self.sweep.where("search")))
        if template.labels.setting:
            rules.append((header.select_metric, self.sweep.where("select") or key_of(run, "valid_fraction")))
        for metric, where in rules:
            if metric:
                split, environment, _ = parse_metric(metric)
                names = _environments_in(split, template)
                if not names:
                    raise config_error(where, f"{metric} needs `valid_envs`, the environments of that split")
                if split == "id_valid" and not settings.valid_fraction:
                    raise config_error(where, f"{metric} chooses among steps or settings, but valid_fraction is 0")
                if environment is not None and environment not in names:
                    self._check_reduction(metric, where, template, names)

    def _check_reduction(self, metric: str, where: str | None, template: RunTemplate, names: list[str]) -> None:
        """The metric names no environment of its split, which are `names`."""
        split, environment, name = parse_metric(metric)
        taken = {*template.train_envs, *template.valid_envs, *template.test_envs}
        if environment not in {WORST, WEIGHTED} - taken:
            valid = [*names, *({WORST} - taken)]
            raise config_error(where, unknown(f"{split} environment", str(environment), valid))
        if environment == WEIGHTED and not (
            template.dataset.has_groups() and template.settings.metrics[name].within_class
        ):
            raise config_error(where, f"{metric} is a mean over groups, so it needs groups, and acc, nll or brier")
        if environment == WEIGHTED and where != "select":
            raise config_error(where, f"{metric} is for tables and `select`; choose steps and trials by another")


def _environments_in(split: str, template: RunTemplate) -> list[str]:
    official = set(template.dataset.official_splits().get("valid", []) if split == "id_valid" else [])
    training = [name for name in template.train_envs if name in official] or template.train_envs
    return {"ood_test": template.test_envs, "ood_valid": template.valid_envs}.get(split, training)


def changes_data(location: Location) -> bool:
    return location[0] == "dataset" or location[1] in DATA_SETTINGS


def with_freezing(model: Model, settings: Settings, dataset: Dataset, run: dict[str, Any]) -> tuple[Model, Settings]:
    """`run` holds the merged values. `views` is None where it changes nothing, so that equal runs have one key."""
    if not settings.max_steps:
        model, settings = _without_steps(model, settings)
    if not (backbone := frozen_backbone(model)):
        return model, settings
    for name in ("backbone_lr_factor", "head_only_steps"):
        if getattr(settings, name) != (default := Settings.model_fields[name].default):
            raise config_error(key_of(run, name), f"a frozen backbone never trains, so set `{name}: {default}` for it")
    usual = dataset.defaults.get("model")
    if not (isinstance(usual, dict) and usual.get("frozen")):
        if not backbone.pretrained and not _is_stated(run["model"], "pretrained"):
            raise config_error(
                key_of(run["model"], "frozen"),
                "this dataset's usual model is not pretrained, so random weights would be frozen. "
                "Write `pretrained: true` in the model, or `pretrained: false` if you mean that",
            )
        # A dataset's own rate is for fine-tuning, and would leave a new head far from trained.
        if not _is_stated(run, "lr"):
            settings = settings.model_copy(update={"lr": Settings.model_fields["lr"].default})
    views = (backbone.views or DEFAULT_VIEWS) if settings.augment else None
    return backbone.model_copy(update={"views": views}), settings


def _without_steps(model: Model, settings: Settings) -> tuple[Model, Settings]:
    """What only a step would read is reset, so that equal runs have one key. Raises ValueError."""
    if is_built_in(type(model)) and not (isinstance(model, Clip) and model.has_zero_shot_head):
        raise ValueError("`max_steps: 0` would score a random head. It is for `use: clip`, without a `head`")
    unread = settings_acting_on(ActsOn.GRADIENT | ActsOn.OPTIMIZER) - {"precision", "augment" * settings.eval_augment}
    defaults = Settings.model_validate({})
    settings = settings.model_copy(update={name: getattr(defaults, name) for name in (*unread, "stop", "best")})
    # All seeds and held-out environments then share one pass through the images. A transform may need the tower.
    if isinstance(model, Clip) and not (settings.transform or "frozen" in model.model_fields_set):
        model = model.model_copy(update={"frozen": True, "lora": None, "trainable_blocks": None, "dropout": 0})
    return model, settings


def with_precision(settings: Settings, model: Model) -> Settings:
    """`auto` is `float32` for a network that is too small to gain, and for a user's, which may not bear 16 bits."""
    may_mix = is_built_in(type(model)) and not isinstance(model, MLP | LeNet)
    return settings if may_mix or settings.precision != "auto" else settings.model_copy(update={"precision": "float32"})


def _is_stated(block: dict[str, Any], name: str) -> bool:
    """By the sweep file, its protocol or `--set`, and not by the dataset's class."""
    return isinstance(key_of(block, name), LocatedStr)


def with_sampling(
    settings: Settings, algorithm: Algorithm, dataset: Dataset, environments: int, usual: SamplerName | None = None
) -> Settings:
    """Each is None where it changes nothing, so that equal runs have one key. Raises ValueError.

    `usual` takes the place of the algorithm's `benchmark_sampler`.
    """
    sampler = settings.sampler or _default_sampler(usual or _usual_sampler(algorithm), dataset)
    if sampler == "group_balanced" and not dataset.has_groups():
        raise ValueError("`sampler: group_balanced` needs data with groups. Name a `group` column in the dataset")
    if sampler == "group_balanced" and algorithm.needs_mixed_classes:
        raise ValueError(
            "`sampler: group_balanced` divides a batch into parts of one class, so it would take a difference "
            f"between classes for one between environments. {ATTRIBUTE_ADVICE}"
        )
    if environments == 1 and sampler == "pooled":
        sampler = "per_environment"
    drawn = environments if settings.envs_per_step == "all" else settings.envs_per_step
    if drawn is None:
        is_many = environments > MAX_ENVS_IN_A_STEP and settings.batch_size != "full"
        drawn = DRAWN_ENVS if is_many and not algorithm.needs_every_environment else environments
    drawn = min(drawn, environments)
    if drawn < environments and algorithm.needs_every_environment:
        raise ValueError("it needs every training environment at each step, so set `envs_per_step: all`")
    _check_batches(settings, algorithm, dataset, sampler, drawn)
    return settings.model_copy(
        update={
            "sampler": None if sampler == "per_environment" else sampler,
            "envs_per_step": drawn if drawn < environments else None,
        }
    )


def _usual_sampler(algorithm: Algorithm) -> SamplerName:
    # A subclass with a loss of its own may compare environments, whatever its base did.
    own = next(vars(kind) for kind in type(algorithm).__mro__ if vars(kind).keys() & DECIDES_THE_SAMPLER)
    sampler: SamplerName = own.get("benchmark_sampler", "per_environment")
    return sampler


def _default_sampler(usual: SamplerName, dataset: Dataset) -> SamplerName:
    """All algorithms see the same batches, unless one is defined on groups, or a benchmark's papers pool."""
    applies = {
        "pooled": dataset.pools_environments,
        "group_balanced": dataset.has_groups(),
        "class_balanced": dataset.has_groups() or bool(dataset.official_splits()),
    }
    return usual if applies.get(usual) else "per_environment"


def _check_batches(
    settings: Settings, algorithm: Algorithm, dataset: Dataset, sampler: SamplerName, drawn: int
) -> None:
    """A full batch, and the groups, are checked once their sizes are known."""
    size = MAX_BATCH if settings.batch_size == "full" else settings.batch_size
    try:
        if sampler == "pooled":
            algorithm.check(size * drawn, 1)
        elif sampler != "group_balanced":
            algorithm.check(size, drawn)
    except ValueError as error:
        if sampler == "pooled":
            raise ValueError(f"{error}, but `sampler: pooled` joins all environments in one") from None
        if drawn == 1 and dataset.has_groups():
            advice = "With `sampler: group_balanced`, the groups take their place"
            raise ValueError(f"{error}. {ATTRIBUTE_ADVICE if algorithm.needs_mixed_classes else advice}") from None
        raise
