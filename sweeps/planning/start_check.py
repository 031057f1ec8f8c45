"""Before any trial starts: fetch weights, split the data and build a network, where a mistake costs nothing."""

from ...datasets.core.errors import InputError
from ...datasets.core.options import exact_name
from ...trainables.algorithms.base import defines
from ...trainables.models.backbones import frozen_backbone
from ...trainables.training.preflight import try_one_step
from ...trainables.training.setup import set_up
from ..config.registry import user_errors
from ..process.driver_guard import raising_on_stall
from .data_sources import DataSources
from .features import stand_in_features
from .runs import Run, dataset_name


def check_runs_can_start(runs: list[Run], data: DataSources) -> None:
    """Tries one run of each kind."""
    kinds: dict[tuple[object, ...], Run] = {}
    for run in runs:
        kinds.setdefault(_kind(run), run)
        run.spec.model.prepare(data.folders)
    for run in kinds.values():
        entry = data.entry(run.spec.dataset)
        try:
            with user_errors(None), raising_on_stall(run.placement.stall_seconds, f"Trying {run.algorithm}"):
                try_one_step(set_up(run.spec, entry, None, stand_in_features(run.spec, entry)), run.code)
        except InputError as error:
            raise InputError(f"{run.dataset} / {run.algorithm}: {error}") from None


def _kind(run: Run) -> tuple[object, ...]:
    """All that the checks depend on."""
    spec, settings = run.spec, run.spec.settings
    algorithm, refits = spec.algorithm, defines(spec.algorithm, "refit_head")
    return (
        dataset_name(spec.dataset),
        type(spec.model),
        type(algorithm),
        tuple(spec.train_envs),
        tuple(spec.valid_envs),
        tuple(spec.test_envs),
        settings.sampler,
        settings.envs_per_step,
        settings.sampler == "group_balanced" and (settings.batch_size, exact_name(spec.model)),
        # A linear model has no features to penalise, and another model may have another head or no pretrained weights.
        (algorithm.needs_learned_features or refits) and exact_name(spec.model),
        algorithm.needs_pretrained_weights and exact_name(spec.model),
        bool(frozen_backbone(spec.model)) and exact_name(spec.model),
        # Whether a rare class reaches the half that refits depends on the split.
        refits and spec.seed,
        settings.batch_size == "full",
        settings.valid_fraction,
        bool(settings.augment),
    )
