"""From a sweep file to all its run templates and search spaces. No data is read, so a typing error shows at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

from ...datasets.loading.samplers import SamplerName
from ...trainables.algorithms import ERM
from ...trainables.code_tracking.edited_code import EditedCode
from ...trainables.store.launches import DRAW
from ..config.header import MAX_RUNS
from ..config.merge import MergedConfig, merge
from ..config.search_space import Axis, Location, axes, grid_size, random_draw
from ..config.sweep_file import SweepFile
from ..config.yaml_input import LocatedStr, config_error, key_of
from .runs import RunTemplate, dataset_name
from .templates import TemplateBuilder, changes_data

Point = dict[str, int | float]
"""For each searched setting, its number, or for a `choice` the position of the alternative."""


@dataclass(frozen=True)
class SearchSpace:
    """What one adaptive search may try: one dataset, one set of test environments and one algorithm."""

    builder: TemplateBuilder
    config: MergedConfig
    position: int
    """Which of the config's variants and held-out environments this is."""
    example: RunTemplate

    @property
    def axes(self) -> dict[str, Axis]:
        return {".".join(location): axis for location, axis in self.config.random_axes.items()}

    def template(self, point: Point) -> RunTemplate:
        def draw(location: Location, axis: Axis) -> Any:
            value = point[".".join(location)]
            return axis.values[int(value)] if axis.word == "choice" else axis.as_text(value)

        return list(self.builder.build(self.config, draw))[self.position]


@dataclass(frozen=True)
class ExpandedSweep:
    file: SweepFile
    code: EditedCode
    templates: list[RunTemplate]
    """Every grid point and random sample."""
    spaces: list[SearchSpace]
    order: list[tuple[str, str]]
    """Each dataset's and algorithm's label, as a table has them."""

    @property
    def examples(self) -> list[RunTemplate]:
        """The templates, and one for each search. Together they name all the data that the sweep uses."""
        return self.templates + [space.example for space in self.spaces]

    def by_dataset(self) -> list[Self]:
        names = dict.fromkeys(dataset_name(template.dataset) for template in self.examples)
        parts = {name: replace(self, templates=[], spaces=[]) for name in names}
        for template in self.templates:
            parts[dataset_name(template.dataset)].templates.append(template)
        for space in self.spaces:
            parts[dataset_name(space.example.dataset)].spaces.append(space)
        return list(parts.values())


def expand_sweep(sweep: SweepFile) -> ExpandedSweep:
    datasets, algorithms = sweep.tree["datasets"], sweep.tree["algorithms"]
    _check_size(sweep, len(datasets) * len(algorithms))
    configs = [merge(sweep, dataset, algorithm) for dataset in datasets for algorithm in algorithms]
    _check_sampling(sweep, configs)
    _check_size(sweep, sum(grid_size(config.values) * _samples(sweep, config) for config in configs))

    builder = TemplateBuilder(sweep, EditedCode())
    expanded = _expand(builder, configs)
    if len(with_controls := _with_controls(sweep, configs, expanded.examples)) > len(configs):
        expanded = _expand(builder, with_controls)
    _check_same_test_envs(sweep, expanded.examples)
    return expanded


def _with_controls(sweep: SweepFile, configs: list[MergedConfig], examples: list[RunTemplate]) -> list[MergedConfig]:
    """Where a method's default sampler is not ERM's, ERM is shown with that one too, so that it gets no credit."""
    samplers: dict[tuple[str, str], set[SamplerName]] = defaultdict(set)
    for each in examples:
        samplers[each.labels.dataset, each.labels.algorithm].add(each.settings.sampler or "per_environment")

    def samplers_of(configs: Iterable[MergedConfig]) -> set[SamplerName]:
        return {name for config in configs for name in samplers[config.dataset_label, config.algorithm_label]}

    completed = []
    for _, group in groupby(configs, lambda config: config.dataset_label):
        own = list(group)
        by_default = [config for config in own if not config.values["run"].get("sampler")]
        lacking = samplers_of(by_default) - samplers_of(config for config in own if config.algorithm is ERM)
        plain = [config for config in by_default if config.algorithm is ERM]
        for source in sorted(plain, key=lambda config: config.algorithm_label != sweep.header.baseline)[:1]:
            controls = (replace(source, control_for=name) for name in sorted(lacking))
            after = own.index(source) + 1
            own[after:after] = [control for control in controls if control.title not in sweep.tree["algorithms"]]
        completed += own
    return completed


def _expand(builder: TemplateBuilder, configs: list[MergedConfig]) -> ExpandedSweep:
    sweep = builder.sweep
    templates: dict[tuple[object, ...], RunTemplate] = {}
    spaces: list[SearchSpace] = []
    for config in configs:
        if sweep.header.search and config.random_axes:
            _check_searchable(builder, config)
            examples = builder.build(config, random_draw(0))
            spaces += [SearchSpace(builder, config, position, example) for position, example in enumerate(examples)]
            continue
        for template in _templates(builder, config):
            # Two spellings of one setting are one run, and must not count twice.
            # An extra run of leave-one-out is listed for each variant of the data that selects by it.
            serves = repr(template.labels.variant) if template.labels.left_out else None
            identity = config.dataset_label, config.title, template.fingerprint, template.seed, serves
            templates.setdefault(identity, template)
            _check_size(sweep, len(templates), seeded=template.seed is not None)
    order = [(str(config.dataset_label), config.title) for config in configs]
    return ExpandedSweep(sweep, builder.code, list(templates.values()), spaces, order)


def _templates(builder: TemplateBuilder, config: MergedConfig) -> Iterator[RunTemplate]:
    if builder.sweep.header.protocol:
        for seed in builder.sweep.header.seeds:
            yield from trial_templates(builder, config, seed)
    else:
        for sample in range(_samples(builder.sweep, config)):
            yield from builder.build(config, random_draw(sample))


def _samples(sweep: SweepFile, config: MergedConfig) -> int:
    return (sweep.header.num_samples or 1) if config.random_axes else 1


def _check_size(sweep: SweepFile, settings: int, seeded: bool = False) -> None:
    if (count := settings * (1 if seeded else len(sweep.header.seeds))) > MAX_RUNS:
        shown = f"{count:,}" if count < 10**15 else "over 10^15"
        raise config_error(LocatedStr.at("", sweep.path.name), f"{shown} runs or more, past the limit of {MAX_RUNS:,}")


def _check_sampling(sweep: SweepFile, configs: list[MergedConfig]) -> None:
    header = sweep.header
    random = [axis for config in configs for axis in config.random_axes.values()]
    if random and header.num_samples is None:
        raise config_error(random[0].word, "a distribution needs a top-level `num_samples`")
    if not (random or header.protocol) and (header.search or (header.num_samples or 1) > 1):
        where = sweep.where("search" if header.search else "num_samples")
        raise config_error(
            where, "nothing is sampled. Give a setting a distribution such as {loguniform: [1e-4, 1e-2]}"
        )


def _check_searchable(builder: TemplateBuilder, config: MergedConfig) -> None:
    for location, axis in axes(config.values):
        if axis.word == "grid_search" and not changes_data(location):
            raise config_error(axis.word, "a grid would multiply this search's budget; use `choice`")
        if axis.word != "grid_search" and changes_data(location):
            raise config_error(
                axis.word, "a search compares trials on the same data; use `grid_search`, for a search each"
            )
        if any(next(axes(value), None) for value in axis.values):
            raise config_error(axis.word, "under `search`, an alternative cannot hold another search")

    def check(quantile: float, chosen: dict[Location, Any]) -> None:
        list(builder.build(config, lambda at, axis: chosen[at] if at in chosen else axis.value_at(quantile)))

    # The ends of each range and every alternative must be valid, or the search would fail half way.
    for quantile in (0.0, 1 - 1e-12):
        check(quantile, {})
    for location, axis in config.random_axes.items():
        for value in axis.values if axis.word == "choice" else []:
            check(0.5, {location: value})


def _check_same_test_envs(sweep: SweepFile, templates: list[RunTemplate]) -> None:
    """`train_envs` alone leaves the rest to be tested, which may not be the same for every algorithm."""
    tested: dict[str, dict[str, dict[str, str]]] = {}
    for template in templates:
        if not (labels := template.labels).held_out:
            by_variant = tested.setdefault(labels.dataset, {}).setdefault(labels.algorithm, {})
            by_variant[repr(labels.variant)] = ", ".join(template.test_envs)
    for dataset, algorithms in tested.items():
        (first, expected), *others = algorithms.items()
        for other, found in others:
            shared_variants_agree = all(
                expected[variant] == found[variant] for variant in found.keys() & expected.keys()
            )
            if set(found.values()) != set(expected.values()) or not shared_variants_agree:
                lists = [" or ".join(dict.fromkeys(envs.values())) for envs in (expected, found)]
                raise config_error(
                    key_of(sweep.tree["datasets"], dataset),
                    "algorithms are compared on the same test_envs, but their train_envs would test "
                    f"{first} on {lists[0]} and {other} on {lists[1]}. Set `test_envs` in this dataset",
                )


def trial_templates(builder: TemplateBuilder, config: MergedConfig, seed: int) -> Iterator[RunTemplate]:
    """Each is for this seed alone. With a grid, each of its points in each draw has a number of its own."""
    defaults = merge(builder.sweep, config.dataset_label, config.algorithm_label, drawn=False)
    defaults = replace(defaults, control_for=config.control_for)
    numbers: dict[str, dict[tuple[int, str], int]] = defaultdict(dict)
    for sample in range(builder.sweep.header.num_samples or 1):
        for template in builder.build(config if sample else defaults, random_draw(sample, seed)):
            labels = template.labels
            taken = numbers[repr(labels.variant)]
            number = taken.setdefault((sample, repr(labels.setting)), len(taken))
            yield replace(template, labels=replace(labels, setting={DRAW: str(number)} | labels.setting), seed=seed)
