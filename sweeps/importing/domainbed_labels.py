"""What a table calls each imported run, and where its records depart from DomainBed's protocol."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ...analysis.render.phrases import listed, value_range
from ...analysis.summary.columns import titled
from ...analysis.summary.domainbed import DRAWS, STEPS, TRIALS
from ...trainables.store.launches import DRAW, PlannedRun
from .domainbed_files import Arguments
from .domainbed_runs import ImportedRun, grouped, trained_steps

Setup = dict[str, Any]
SetUpRun = tuple[ImportedRun, Setup]

DATA_ARGUMENTS = ("holdout_fraction", "uda_holdout_fraction", "task")
USUAL_HPARAMS = {
    **dict.fromkeys(("class_balanced", "nonlinear_classifier", "indomain_test", "lars", "vit_attn_tune"), False),
    "linear_steps": 500,
}
USUAL_ON_LARGE_IMAGES = {
    **dict.fromkeys(("resnet18", "resnet50_augmix", "vit", "dinov2"), False),
    **dict.fromkeys(("data_augmentation", "freeze_bn", "val_augment", "pretrained"), True),
    "model": "resnet50",
}
"""Like USUAL_HPARAMS, the values behind DomainBed's published results. Some have a name only in later code."""
BOOKKEEPING = re.compile(
    r"(data|out|output|save|log|work|results?)_?(dir|path|root|folder)|((unique|exp|run)_)?name|configs"
    r"|gpus?(_ids?)?|device|cuda|(num|n)_workers|(use_)?wandb\w*|tb_freq|evalmode|prebuild_loader|show|deterministic"
    r"|skip_model_save|save_model_every_checkpoint|model_save"
)
"""Arguments that change no model. Any other is taken to, since a row too many shows and a blended one does not."""


def setups_of(runs: Sequence[ImportedRun]) -> list[Setup]:
    """One for each, in order."""
    arguments, labels = varying(map(_fork_arguments, runs)), run_labels(runs)
    defaults = {method: _edited_defaults(same) for method, same in grouped(runs, method_of).items()}
    setups = []
    for run in runs:
        setup = {name: value for name, value in _fork_arguments(run).items() if name in arguments - labels}
        setup |= {name: value for name, value in run.attempt.hparams.items() if name in defaults[method_of(run)]}
        setups.append(dict(sorted((setup | _unusual_training(run)).items())))
    return setups


def run_labels(runs: Sequence[ImportedRun]) -> set[str]:
    """A fork's arguments that have a new value at each start of its script, as a job's number has."""
    labels = set()
    for name in varying(map(_fork_arguments, runs)) - {name for run in runs for name in run.attempt.hparams}:
        given = [run for run in runs if name in _fork_arguments(run)]
        starts = {(repr(run.attempt.other_arguments[name]), _command(run)) for run in given}
        is_unshared = len({value for value, _ in starts}) == len(starts)
        # With one command for each method, the argument is all that there is to tell its runs apart.
        if is_unshared and len(set(map(_command, given))) > len(set(map(method_of, given))):
            labels.add(name)
    return labels


def varying(mappings: Iterable[dict[str, Any]]) -> set[str]:
    """The names whose value is not the same in all."""
    mappings = list(mappings)
    names = {name for each in mappings for name in each}
    return {name for name in names if any(not _same(each.get(name), mappings[0].get(name)) for each in mappings)}


def method_of(run: ImportedRun) -> Hashable:
    return run.attempt.args.dataset, run.algorithm


def trial_of(run: ImportedRun) -> Hashable:
    return method_of(run), repr(data_of(run)), run.attempt.args.trial_seed


def draw_of(run: ImportedRun) -> Hashable:
    return trial_of(run), run.attempt.args.hparams_seed


def data_of(run: ImportedRun) -> dict[str, Any]:
    return run.attempt.args.model_dump(include=set(DATA_ARGUMENTS)) | {"environments": run.attempt.environments}


def unusual_arguments(run: ImportedRun, names: Iterable[str]) -> dict[str, Any]:
    values = {name: getattr(run.attempt.args, name) for name in names}
    return {name: value for name, value in values.items() if value != Arguments.model_fields[name].default}


def _same(one: Any, other: Any) -> bool:
    """0 is 0.0, and NaN is NaN."""
    return one == other or repr(one) == repr(other)


def _command(run: ImportedRun) -> Hashable:
    """One start of SWAD's script trains for every test environment."""
    return draw_of(run), None if run.attempt.is_of_swad_fork else run.attempt.args.test_envs


def _fork_arguments(run: ImportedRun) -> dict[str, Any]:
    arguments = run.attempt.other_arguments.items()
    return {name: value for name, value in arguments if value is not None and not BOOKKEEPING.fullmatch(name)}


def _edited_defaults(runs: Sequence[ImportedRun]) -> set[str]:
    """Draw 0 has the defaults, so a hyperparameter that differs there was changed in the code or a config file."""
    defaults = [run.attempt.training_hparams for run in runs if run.attempt.args.hparams_seed == 0]
    names = varying(defaults) - {name for run in runs for name in _usual_hparams(run) | _forced(run)}

    def is_never_drawn(name: str) -> bool:
        return {repr(run.attempt.hparams.get(name)) for run in runs} == {repr(each.get(name)) for each in defaults}

    return set(filter(is_never_drawn, names))


def _unusual_training(run: ImportedRun) -> Setup:
    hparams, usual = run.attempt.hparams, _usual_hparams(run)
    found = unusual_arguments(run, ["checkpoint_freq"] + ["steps"] * (run.attempt.args.steps != STEPS))
    found |= {name: hparams[name] for name, value in usual.items() if hparams.get(name, value) != value}
    return found | {name: value for name, value in _forced(run).items() if name not in usual}


def _usual_hparams(run: ImportedRun) -> dict[str, Any]:
    return USUAL_HPARAMS | ({} if run.attempt.args.dataset.endswith("MNIST") else USUAL_ON_LARGE_IMAGES)


def _forced(run: ImportedRun) -> dict[str, Any]:
    given = run.attempt.args.hparams
    with suppress(ValueError, TypeError):
        return dict(json.loads(given) if isinstance(given, str) else given or {})
    return {}


def planned_runs(runs: Sequence[ImportedRun]) -> list[PlannedRun]:
    """One for each, in order. Runs on other splits, or of two sweeps of one algorithm, get separate columns."""
    variants = _differences(runs, lambda run: run.attempt.args.dataset, data_of)
    drawn = _differences(runs, method_of, lambda run: run.attempt.hparams)
    pairs = list(zip(runs, setups_of(runs), strict=True))
    apart = {method: _telling_apart(same) for method, same in grouped(pairs, lambda pair: method_of(pair[0])).items()}
    planned = []
    for (run, setup), variant, hparams in zip(pairs, variants, drawn, strict=True):
        args = run.attempt.args
        planned.append(
            PlannedRun(
                key=run.key,
                seed=args.trial_seed,
                searching=False,
                dataset=args.dataset,
                algorithm=titled(run.algorithm, _texts(setup, apart[method_of(run)])),
                variant=variant,
                setting={DRAW: str(args.hparams_seed)} | hparams,
                held_out=" + ".join(run.test_envs),
                left_out=run.test_envs if len(run.test_envs) > 1 else [],
            )
        )
    return planned


def departures(runs: Sequence[ImportedRun]) -> list[str]:
    found = []
    if (trials := len({run.attempt.args.trial_seed for run in runs})) != TRIALS:
        found.append(f"trials={trials} (not {TRIALS})")
    draws = [len({run.attempt.args.hparams_seed for run in same}) for same in grouped(runs, method_of).values()]
    if set(draws) != {DRAWS}:
        found.append(f"draws={value_range(draws)} (not {DRAWS})")
    affected: dict[str, list[ImportedRun]] = defaultdict(list)
    for run, setup in zip(runs, setups_of(runs), strict=True):
        unusual = unusual_arguments(run, DATA_ARGUMENTS) | setup
        if run.is_finished and (steps := trained_steps(run.attempt)) != STEPS:
            unusual["steps"] = steps
        for name, value in unusual.items():
            affected[f"{name}={_text(value)}"].append(run)
    for text, some in affected.items():
        algorithms = listed(dict.fromkeys(run.attempt.args.algorithm for run in some), " and ")
        found.append(text if len(some) == len(runs) else f"{text} in {len(some)} of the runs, of {algorithms}")
    return found


def _telling_apart(pairs: Sequence[SetUpRun]) -> set[str]:
    """The names that divide one method into rows. The others are a search by hand, among which each trial selects."""

    def varying_within(group_of: Callable[[ImportedRun], Hashable]) -> set[str]:
        groups = grouped(pairs, lambda pair: group_of(pair[0])).values()
        return {name for same in groups for name in varying(setup for _, setup in same)}

    anywhere = varying_within(method_of)
    return anywhere if varying_within(draw_of) else anywhere - varying_within(trial_of)


def _differences(
    runs: Sequence[ImportedRun],
    group_of: Callable[[ImportedRun], Hashable],
    values_of: Callable[[ImportedRun], dict[str, Any]],
) -> list[dict[str, str]]:
    """For each run, those of its values that are not the same throughout its group."""
    names = {group: varying(map(values_of, members)) for group, members in grouped(runs, group_of).items()}
    return [_texts(values_of(run), names[group_of(run)]) for run in runs]


def _texts(values: dict[str, Any], names: set[str]) -> dict[str, str]:
    return {name: _text(value) for name, value in values.items() if name in names}


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
