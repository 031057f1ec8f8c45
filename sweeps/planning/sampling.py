"""Settling a run's `sampler` and `envs_per_step`, whose defaults depend on its algorithm and its data."""

from ...datasets.base import Dataset
from ...datasets.loading.samplers import SamplerName
from ...trainables.algorithms import Algorithm
from ...trainables.settings import MAX_BATCH, Settings

DECIDES_THE_SAMPLER = {"benchmark_sampler", "loss", "penalty", "train_step"}
ATTRIBUTE_ADVICE = "To compare the attributes, name their column as the `environment` too"
MAX_ENVS_IN_A_STEP = 64
DRAWN_ENVS = 8
"""The default `envs_per_step` with more training environments than MAX_ENVS_IN_A_STEP."""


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
