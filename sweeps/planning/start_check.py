"""Before any trial starts: build each kind of run and try its step and its metrics, while a mistake costs nothing."""

from collections.abc import Iterator

import numpy as np

from ...datasets.base import Splits
from ...datasets.core.errors import InputError
from ...datasets.core.options import exact_name
from ...trainables.adaptation import Adapter
from ...trainables.algorithms.base import defines, reads_unlabelled
from ...trainables.code_tracking.own_metrics import scoring_with
from ...trainables.metrics import METRICS, WEIGHTED, Scores, find, parse_metric
from ...trainables.metrics.definitions import Parts
from ...trainables.metrics.scoring import Scoring
from ...trainables.models.backbones import Backbone
from ...trainables.spec import Spec
from ...trainables.training.evaluation import examples_for
from ...trainables.training.preflight import try_one_step
from ...trainables.training.setup import set_up, splits_of
from ...trainables.trial.adapt import try_adapting
from ..config.header import Header
from ..config.registry import user_errors
from ..process.driver_guard import raising_on_stall
from .data_sources import DataSources
from .features import stand_in_features
from .pretrained import prepare_models
from .runs import Run, dataset_name

TRIED_EXAMPLES = 2000


def check_runs_can_start(runs: list[Run], data: DataSources) -> None:
    """Tries one run of each kind."""
    kinds: dict[tuple[object, ...], Run] = {}
    for run in runs:
        kinds.setdefault(_checked_kind(run), run)
    prepare_models(runs, data)
    for run in kinds.values():
        entry = data.entry(run.spec.dataset)
        try:
            with user_errors(None), raising_on_stall(run.placement.stall_seconds, f"Trying {run.algorithm}"):
                setup = set_up(run.spec, entry, None, stand_in_features(run.spec, entry))
                if run.spec.settings.adapt:
                    try_adapting(setup)
                else:
                    try_one_step(setup, run.code)
        except InputError as error:
            raise InputError(f"{run.dataset} / {run.algorithm}: {error}") from None


def _checked_kind(run: Run) -> tuple[object, ...]:
    """All that the checks depend on."""
    spec, settings = run.spec, run.spec.settings
    algorithm, refits = spec.algorithm, defines(spec.algorithm, "refit_head")
    if isinstance(adapter := settings.adapt, Adapter):
        # Its parent is tried for the rest.
        division = bool(settings.valid_fraction), bool(settings.unlabelled_fraction), adapter.batch_size == 1
        return dataset_name(spec.dataset), exact_name(spec.model), type(algorithm), type(adapter), *division
    return (
        dataset_name(spec.dataset),
        type(spec.model),
        type(algorithm),
        reads_unlabelled(algorithm),
        tuple(spec.train_envs),
        tuple(spec.valid_envs),
        tuple(spec.test_envs),
        settings.sampler,
        settings.envs_per_step,
        settings.sampler == "group_balanced" and (settings.batch_size, exact_name(spec.model)),
        # A linear model has no features to penalise, and another model may have another head or no pretrained weights.
        (algorithm.needs_learned_features or refits) and exact_name(spec.model),
        algorithm.needs_pretrained_weights and exact_name(spec.model),
        isinstance(model := spec.model, Backbone) and (model.frozen or model.trains_in_part) and exact_name(model),
        # Whether a rare class reaches the half that refits depends on the split.
        refits and spec.seed,
        settings.batch_size == "full",
        settings.valid_fraction,
        settings.unlabelled_fraction,
        bool(settings.augment),
    )


def check_metrics_are_defined(runs: list[Run], header: Header, data: DataSources) -> None:
    """Every seed is checked, since each holds out other examples."""
    for run in {dataset_name(run.spec.dataset): run for run in runs if run.spec.settings.own_metrics}.values():
        _try_own_metrics(run.spec, data)
    checked = set()
    for run in runs:
        spec = run.spec
        for rule, metric in _rules(run, header):
            environments = map(tuple, (spec.train_envs, spec.valid_envs, spec.test_envs))
            # An algorithm may take a part of the validation split for itself.
            division = spec.settings.valid_fraction, spec.seed, type(spec.algorithm)
            kind = (metric, dataset_name(spec.dataset), *environments, *division)
            if kind not in checked:
                checked.add(kind)
                loaded = spec.dataset.load(data.entry(spec.dataset), spec.seed)
                scoring = scoring_with(spec.settings.own_metrics, loaded.classes, loaded.attributes)
                with user_errors(None):
                    cause = _why_undefined(metric, splits_of(spec, loaded), scoring)
                if cause:
                    raise InputError(
                        f"{run.dataset} / {run.algorithm}: `{rule}` names {metric}, which is undefined with seed "
                        f"{spec.seed}, since {cause}. Choose another metric, or name an environment that has it."
                    )


def _try_own_metrics(spec: Spec, data: DataSources) -> None:
    """On training examples, so that a mistake in a function shows now. What it returns for them does not matter."""
    loaded = spec.dataset.load(data.entry(spec.dataset), spec.seed)
    labels = np.concatenate([examples.labels for examples in splits_of(spec, loaded)["id_train"].values()])
    labels = np.random.default_rng(0).permutation(labels)[:TRIED_EXAMPLES]
    for metric in spec.settings.own_metrics:
        with user_errors(None):
            metric(_invented_logits(len(labels), len(loaded.classes)), labels, loaded.classes)


def _invented_logits(examples: int, classes: int) -> np.ndarray:
    """They predict every class, with low and with high confidence."""
    return 5 * np.random.default_rng(0).standard_normal((examples, classes), np.float32)


def _rules(run: Run, header: Header) -> Iterator[tuple[str, str]]:
    """Those whose metric can be undefined."""
    settings, is_trial = run.spec.settings, header.search and run.spec.seed == header.search.seed
    rules = {
        "stop" if settings.stop else "best": settings.rule_metric,
        "search": header.search.metric if header.search and is_trial else None,
        "select": header.select_metric if run.setting and not is_trial else None,
    }
    for rule, name in rules.items():
        if name:
            _, environment, metric = parse_metric(name)
            if metric not in METRICS or METRICS[metric].min_classes > 1 or environment == WEIGHTED:
                yield rule, name


def _why_undefined(metric: str, splits: Splits, scoring: Scoring) -> str | None:
    """It scores invented logits. Whether a built-in metric is defined depends on the labels alone."""
    split, environment, name = parse_metric(metric)
    is_weighted = environment == WEIGHTED and WEIGHTED not in splits[split]
    needed = {each: splits[each] for each in ("id_train", split)} if is_weighted else examples_for(metric, splits)
    scores: Scores = {}
    for each, environments in needed.items():
        pairs = {
            env: (_invented_logits(len(examples), len(scoring.classes)), examples.labels)
            for env, examples in environments.items()
        }
        attributes = [np.asarray(examples.attributes) for examples in environments.values()]
        scores |= scoring.only(name).split(each, pairs, attributes)
    if find(scores, metric, scoring.metrics) is not None:
        return None
    if is_weighted:
        return f"{split} lacks a group that trains"
    is_worst = environment not in (None, *splits[split])
    parts = scoring.metrics[name].parts(bool(scoring.attributes)) if is_worst else Parts.ENVIRONMENTS
    key = scoring.metrics[name].key
    lacking = next(part for part, values in scores[parts.entry(split)].items() if key not in values)
    cause = "has only one class" if name in METRICS else "gets no value from your function"
    return f"the {parts.singular} {lacking!r} {cause} in {split}"
