"""The settings behind a table: those that were fixed, the ranges that were searched, and every one that was chosen."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...trainables.store.launches import DRAW
from ...trainables.store.records import StoredSpec
from .columns import Column, SweepPart, grouped, short_names, unique, without_soups
from .notes import DETAIL, KEY, METHOD, SETTING, Note, note
from .runs import ScoredRun

CLIP = "Clip"
UNSTATED = ("eval_sample", "eval_whole", "scored_in", "rule_code")
"""They change no reported score, or other notes say what they do."""
READ_WITHOUT_TRAINING = ("max_steps", "valid_fraction", "unlabelled_fraction", "test_classes", "precision", "adapt")


class Range(NamedTuple):
    setting: str
    distribution: str | None
    """None for a grid, and where the launch does not say what its values were drawn from."""
    values: tuple[str, ...]
    """The distribution's, or else those that were tried."""


def setting_notes(sweep: SweepPart) -> Iterator[Note]:
    trained = [column for column in without_soups(sweep.columns) if column.spec]
    by_model = grouped((_model_name(column.spec), column) for column in trained if column.spec)
    if by_model:
        models = [(*model, short_names(same, trained) * (len(by_model) > 1)) for model, same in by_model.items()]
        # CLIP's pretraining may include the very styles that are held out.
        has_clip = any(column.spec and column.spec.model.class_name == CLIP for column in trained)
        yield note("models", KEY if has_clip else METHOD, models=models)
    tried = [column for column in without_soups(sweep.all_settings) if not column.left_out]
    by_dataset = grouped((column.data.dataset, column) for column in tried)
    for dataset, columns in by_dataset.items():
        methods = grouped((column.algorithm, column) for column in columns)
        data = dataset if len(by_dataset) > 1 else None
        ranges = {name: list(_ranges(sweep, own)) for name, own in methods.items()}
        for method, found in _shared_first(ranges):
            yield note("ranges", SETTING, methods.get(method or "", columns), data=data, method=method, ranges=found)
        fixed = {name: _fixed(own, {each.setting for each in ranges[name]}) for name, own in methods.items()}
        for method, values in _shared_first({name: values for name, values in fixed.items() if values}):
            yield note("fixed", SETTING, methods.get(method or "", columns), data=data, method=method, values=values)
    swept = grouped((column.algorithm, name) for column in tried for name in column.setting)
    yield from _choices(without_soups(sweep.columns), swept)


def _model_name(spec: StoredSpec) -> tuple[str, bool]:
    """With whether it is pretrained."""
    options = spec.model.options
    if spec.model.class_name == CLIP:
        return f"CLIP {options['name']} (weights: {options['weights']})", False
    return str(options.get("name", spec.model.class_name)), bool(options.get("pretrained"))


def _shared_first(by_method: Mapping[str, list[Any]]) -> Iterator[tuple[str | None, list[Any]]]:
    """Under None, what all the methods have. Then, under each, what else it has."""
    first, *others = list(by_method.values()) or [[]]
    if shared := [each for each in first if others and all(each in other for other in others)]:
        yield None, shared
    for method, found in by_method.items():
        if own := [each for each in found if each not in shared]:
            yield method, own


def _ranges(sweep: SweepPart, columns: Sequence[Column]) -> Iterator[Range]:
    """Of one algorithm on one dataset."""
    label = columns[0].dataset, columns[0].algorithm
    drawn = {each.setting: each for each in sweep.launch.ranges if (each.dataset, each.algorithm) == label}
    searched = [run.setting for run in sweep.launch.runs if run.searching and (run.dataset, run.algorithm) == label]
    tried = grouped(pair for setting in [*searched, *(each.setting for each in columns)] for pair in setting.items())
    for name, values in tried.items():
        if name in drawn:
            yield Range(name, drawn[name].distribution, tuple(drawn[name].values))
        elif name != DRAW:
            yield Range(name, None, tuple(unique(values)))


def _fixed(columns: Sequence[Column], swept: set[str]) -> list[tuple[str, Any]]:
    """What all their runs have in common. Of each column, one run is enough, since the others differ in the seed."""
    specs = [dict(_flattened(_stated(column.spec))) for column in columns if column.spec]
    return [
        (name, value)
        for name, value in (specs[0] if specs else {}).items()
        if name not in swept
        and (name, value) != ("use", columns[0].algorithm)
        and all(other.get(name) == value for other in specs)
    ]


def _stated(spec: StoredSpec) -> dict[str, Any]:
    settings = {name: value for name, value in spec.settings.items() if name not in UNSTATED}
    if settings["max_steps"] == 0:
        settings = {name: value for name, value in settings.items() if name in READ_WITHOUT_TRAINING}
    size = {name: value for name, value in spec.dataset.options.items() if name == "image_size"}
    if adapter := spec.adapter:
        settings["adapt"] = {"use": adapter.class_name, **adapter.options}
    use = {"use": spec.algorithm.class_name, **spec.algorithm.options}
    return {**use, "model": {"use": spec.model.class_name, **spec.model.options}, **size, **settings}


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    """Under the names that `--set` takes, such as `model.width`."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix[:-1] if prefix and name == "use" else prefix + name, value


def _trial(run: ScoredRun, drawn: Mapping[str, str], swept: list[str]) -> tuple[int, dict[str, Any], int | None]:
    """Draw 0 draws nothing, so its spec must give the defaults that it took."""
    stated = _flattened(_stated(run.spec)) if run.spec else ()
    return (
        run.seed,
        {**drawn, **{name: value for name, value in stated if name in swept and name not in drawn}},
        run.step,
    )


def _choices(columns: Sequence[Column], swept: Mapping[str, list[str]]) -> Iterator[Note]:
    steps = {column.key: [run.step for run in column.usable if run.step is not None] for column in columns}
    distinct = {step for own in steps.values() for step in own}
    if is_one_step := len(distinct) == 1:
        yield note("same_step", DETAIL, step=distinct.pop())
    for column in columns:
        runs, names = {run.seed: run for run in column.runs}, swept.get(column.algorithm, [])
        if trials := [_trial(runs[each.seed], each.setting, names) for each in column.selection.trials]:
            yield note("chosen_by_trial", SETTING, [column], name=column.name, trials=trials)
            continue
        setting = dict(column.setting) if column.selection.chose_setting else {}
        if (own := [] if is_one_step or column.is_zero_shot else steps[column.key]) or setting:
            among = len(column.selection.among)
            yield note("chosen", SETTING, [column], name=column.name, setting=setting, among=among, steps=own)
