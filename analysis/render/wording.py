"""The words for every note: one template for each code, in the order in which a table prints them.

A template is a string for `str.format` or a function, and gets the note's values. It decides nothing but the wording.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...trainables.metrics import parse_metric
from ...trainables.metrics.calibrators import FOLDS
from ...trainables.metrics.names import IMPORTANCE_WEIGHTED, reads_only_test_inputs, reads_test_labels
from ...trainables.metrics.temperature import BOUNDS
from ..stats.bootstrap import BINNED_ESTIMATORS, DRAWS, MIN_UNITS
from ..stats.ensembles import MIN_JACKKNIFE
from ..summary.cells import Lost
from ..summary.columns import grouped
from ..summary.notes import DETAIL, KEY, METHOD, RESULT, SETTING, WARNING, Level, Note
from ..summary.rows import SPLIT_TITLES
from ..summary.runs import RunState, SeenInputs
from ..summary.selection import LEAVE_ONE_OUT, ORACLE, TRAINING_DOMAIN
from ..summary.settings import Range
from ..summary.splits import Guess, Where
from ..summary.steps import StepRule
from ..summary.summarize import Summary
from .entries import CHANGED_CODE_MARK, TEST_INPUTS_MARK, VERDICT_MARKS, WARMUP_MARK, Grid
from .layouts import grids
from .phrases import counted, listed, value_range
from .verdicts import verdict

Templates = dict[str, str | Callable[..., str]]
Names = Sequence[str]
Span = Sequence[float]
Each = Iterable[tuple[str, Any]]
"""A column's name, with what was found of it."""

DATA_READ = {
    "ood_test": "which reads the test environment (an oracle rule)",
    "ood_valid": "which reads only the validation environments",
    "id_valid": "which reads only validation data of the training environments",
    "id_train": "which reads only training data",
}
SAMPLERS = {
    "per_environment": "equally from each training environment",
    "pooled": "from all training examples alike",
    "class_balanced": "equally from each class within each training environment",
    "group_balanced": "equally from each group",
}
FROZEN = {
    "head": "Only a head trains, on a frozen backbone's features",
    "random": "One backbone with random weights serves all seeds",
    "views": "Augmentation draws from {views} of each image",
    "mixup": "Features are blended in place of pixels",
}
TRIAL_RULES = {
    TRAINING_DOMAIN: "training-domain validation: the draw and step with the best mean accuracy on the training "
    "environments' validation parts",
    LEAVE_ONE_OUT: "leave-one-domain-out: the draw and step with the best mean accuracy on the training environments, "
    "each scored in a further run that holds it out too",
    ORACLE: "the oracle: the draw whose last step is most accurate on the rest of the test environment. "
    "This reads the test environment",
}
DISTRIBUTIONS = {
    "uniform": "uniform",
    "loguniform": "log-uniform",
    "quniform": "uniform",
    "randint": "a uniform integer",
    "lograndint": "a log-uniform integer",
}
SEEN_INPUTS = {
    SeenInputs.SCORED: "uses the scored test inputs, without their labels",
    SeenInputs.SET_ASIDE: "uses unlabelled target inputs that are not scored",
    SeenInputs.OTHER_ENVIRONMENTS: "adapts to the unlabelled inputs of {environments}, and not to the test inputs",
}
CALIBRATORS = {
    "vector": "'vector' is a scale and a bias for each class",
    "isotonic": "'isotonic' is a rising curve for each class, best for the mean environment",
    "robust-isotonic": "'robust-isotonic' is a rising curve for each class, best for the worst environment",
}
UNDEFINED = {
    "no_groups": "it is weighted by groups, which this data lacks",
    "lacks_a_group": "it is weighted by a training group that {split} lacks",
    "one_class": "{split} {part} has only one class",
    "no_value": "its function gave no value for {split} {part}",
}
PUBLISHED_RUNS_DIFFER = {
    "RotatedMNIST": "its digits were rotated bicubically, and ours bilinearly",
    "TerraIncognita": "its TerraIncognita had 24,788 images, and today's download has 24,330",
    "MTL": "its MTL read noise in place of the mean features",
    "ARM": "its ARM never trained the context network",
    "Mixup": "its Mixup drew every alpha as 0.1",
    "DANN": "its DANN had a fault in the gradient penalty, and drew the two learning rates apart",
    "CDANN": "its CDANN had a fault in the gradient penalty, and drew the two learning rates apart",
}
"""By DomainBed's name for a dataset or an algorithm."""


def _clauses(texts: Iterable[str]) -> str:
    return listed(texts, "; ")


def _for(names: Names, word: str = "for") -> str:
    return f" {word} {listed(names)}" if names else ""


def _data_read(metric: str) -> str:
    if reads_only_test_inputs(metric):
        return "which reads the test inputs but not their labels"
    return DATA_READ[parse_metric(metric).split]


def _reads(metric: str) -> str:
    return f"{metric}{' validation accuracy' * (metric == IMPORTANCE_WEIGHTED)}, {_data_read(metric)}"


def _seeds(seeds: Sequence[int]) -> str:
    return f"seed{'s' * (len(seeds) > 1)} {listed(map(str, seeds))}"


def _name_then(text: Callable[[Any], str], each: Each) -> str:
    """Such as `PACS ERM, seed 1; PACS CORAL, seed 2`."""
    return _clauses(f"{name}, {text(found)}" for name, found in each)


def _by_column(lead: str, text: Callable[[Any], str]) -> Callable[[Each], str]:
    """The template `LEAD: TEXT (COLUMN); ...`."""
    return lambda each: f"{lead}: {_clauses(f'{text(found)} ({name})' for name, found in each)}."


def _heading(sweeps: list[tuple[str, Names, Names]], spread: str, seeds: Span, not_in_percent: Names) -> str:
    names = []
    for name, algorithms, overrides in sweeps:
        launched = ["launched with" + "".join(f" --set {each}" for each in overrides)] * bool(overrides)
        among_several = f"{name} ({'; '.join([listed(algorithms) or 'no further runs', *launched])})"
        names.append(among_several if len(sweeps) > 1 else ", ".join([name, *launched]))
    return f"{' and '.join(names)}: {over_seeds(spread, seeds, not_in_percent)}."


def over_seeds(spread: str, seeds: Span, not_in_percent: Names) -> str:
    over = f"mean ± {spread} of {value_range(seeds)} seeds" if max(seeds) > 1 else "one seed"
    return f"{over}, in percent" + f" except for {' and '.join(not_in_percent)}" * bool(not_in_percent)


def _models(models: list[tuple[str, bool, Names]]) -> str:
    clauses = (name + ", pretrained" * pretrained + _for(names) for name, pretrained, names in models)
    return f"The model is {'; '.join(clauses)}."


def _samplers(samplers: list[tuple[str, int | None, Names]]) -> str:
    clauses = (
        SAMPLERS[name] + f" of a step, which has {drawn} at random" * bool(drawn) + f" ({name}){_for(names)}"
        for name, drawn, names in samplers
    )
    return f"Batches are drawn {'; '.join(clauses)}."


def _trial_rule(rule: str, names: Names, draws: Span) -> str:
    among = f", among {value_range(draws)} draw{'s' * (max(draws) > 1)}," if draws else ""
    by = TRIAL_RULES.get(rule) or f"{_reads(rule)}: the best draw and step"
    return f"Each trial{_for(names, 'of')} selects{among} by {by}."


def _scored_at(rule: StepRule) -> str:
    if rule.kind == "swad":
        return "end when SWAD's window closes, or else at their last step"
    if not rule.metric:
        return "are scored at their last step"
    every = " (every step)" if rule.every == 1 else f" (every {rule.every} steps)"
    if rule.kind == "best":
        check = f"their best evaluation{every} by {rule.metric}"
    else:
        check = f"the first evaluation{every} with {rule.metric} {' '.join(map(str, rule.threshold or ()))}"
    after = "" if rule.after is None else f" among those after step {rule.after}"
    return f"are scored at {check}{after}, {_data_read(rule.metric)}"


def _step_rule(rule: StepRule, names: Names) -> str:
    return f"{f'Runs of {listed(names)}' if names else 'All runs'} {_scored_at(rule)}."


def _weights(weights: Iterable[float]) -> str:
    return " or ".join(f"{weight:.10g}" for weight in weights)


def _setting_rule(metric: str, names: Names, oracle_steps: bool, provisional: bool) -> str:
    read = _reads(metric)
    if oracle_steps and not reads_test_labels(metric):
        read = f"{metric}, taken at steps chosen by a rule that reads the test environment"
        read += ", so this is an oracle choice too"
    return f"Settings{_for(names, 'of')} were chosen{' provisionally' * provisional} by the mean over seeds of {read}."


def _chosen_on(steps: Names, settings: Names, some_unknown: bool) -> str:
    def on(data: Names) -> str:
        return f"chosen on {' or '.join(filter(None, data))} data"

    clauses = [f"settings were {on(settings)}"] * bool(settings)
    if steps and steps == settings:
        clauses = [f"settings and steps were {on(steps)}"]
    elif any(steps):
        clauses.append(f"steps were {'fixed or ' * ('' in steps)}{on(steps)}")
    elif steps:
        clauses.append("runs are scored at their last step")
    clauses += ["model selection is unknown for imported predictions"] * some_unknown
    return "; ".join(clauses).capitalize() + "."


def _test(paired: bool, unpaired: Names, pooled: bool, families: Span, only_averages: bool) -> str:
    test = "a t-test paired over seeds" if paired else "Welch's t-test, since the seeds are not paired"
    if paired and unpaired:
        test += f" (Welch's for {listed(unpaired)}, with other seeds)"
    text = f"Each method is compared with the baseline by {test}, two-sided at the 5% level."
    if pooled:
        text += " With three seeds, it is combined with a test that pools the methods' variances."
    if max(families) > 1:
        text += f" Holm's method corrects for the {value_range(families)} comparisons of each dataset and measure."
    return text + " Averages are tested, and single environments are descriptive." * only_averages


def _lost(lost: Iterable[Lost]) -> str:
    def how(each: Lost) -> str:
        if each.state == RunState.OK:
            return "without saved logits, so left out of what needs them"
        return f"{each.state} at step {value_range(each.steps)}" if each.steps else each.state

    return "; ".join(f"{_seeds(each.seeds)} {how(each)}" for each in lost)


def _other_examples(pairs: list[tuple[str, str, list[tuple[str, bool]]]]) -> str:
    clauses = (
        f"{name} and {base} in "
        + ", ".join("the groups of " * groups + SPLIT_TITLES[split] for split, groups in splits)
        for name, base, splits in pairs
    )
    return f"Scored on different examples or classes, so not comparable: {_clauses(clauses)}."


def _undefined(data: str, metric: str, reasons: list[tuple[str, str, str]]) -> str:
    where = _clauses(UNDEFINED[why].format(split=SPLIT_TITLES.get(split), part=part) for why, split, part in reasons)
    return f"{data}: {metric} is undefined, and so is any mean or worst over it, where {where}."


def _some_of(counts: tuple[int, int]) -> str:
    return f"{counts[0]} of the {counts[1]} test environments"


def _guess(guess: Guess, titles: Names) -> str:
    place = " ".join([SPLIT_TITLES[guess.split], *([] if guess.environment is None else [guess.environment])])
    text = f"always answering {guess.answer!r} scores {guess.percent:.1f}% on {place}, no less than {listed(titles)}"
    return f"{text} (likewise in {_some_of(guess.one_of)})" if guess.one_of else text


def _untrained(percent: float, where: Where, classes: Names) -> str:
    place = where if isinstance(where, str) else f"{_some_of(where)}, on average,"
    names = listed(map(repr, classes))
    return f"{percent:.1f}% of the test examples in {place} have a class that was never trained ({names})"


def _copies(data: str, tested: Span, repeated: Span, units: Span, separated: bool, validates: bool) -> str:
    def clause(counts: Span, one: str, several: str, fate: str) -> list[str]:
        return [f"1 {one} was {fate}" if set(counts) == {1} else f"{value_range(counts)} {several} were {fate}"] * any(
            counts
        )

    held_out = "validation or test" if validates else "test"
    fates = f"left out of {'the earlier split' if validates else 'training'}", "kept in the split of the original"
    if not separated:
        fates = "trained on (find_copies: false)", "split freely (find_copies: false)"
    clauses = [
        *clause(tested, f"duplicate of a {held_out} example", f"duplicates of {held_out} examples", fates[0]),
        *clause(repeated, "duplicate of a training example", "duplicates of training examples", fates[1]),
        *clause(units, "example", "examples", f"left out for sharing a unit with {held_out} examples"),
    ]
    return f"{data}: {', and '.join(clauses)}."


def _range(each: Range) -> str:
    values = each.values
    if each.distribution in DISTRIBUTIONS:
        low, high, *step = values
        high = str(int(float(high)) - 1) if each.distribution.endswith("int") else high
        return f"{each.setting} {DISTRIBUTIONS[each.distribution]} from {low} to {high}" + "".join(
            f" in steps of {size}" for size in step
        )
    return f"{each.setting} {'drawn from' if each.distribution else 'in'} {{{', '.join(values)}}}"


def _methods(data: str | None, method: str | None) -> str:
    return f"{method or 'All methods'}{f' on {data}' * bool(data)}"


def _values(values: Iterable[tuple[str, Any]]) -> str:
    def text(value: Any) -> str:
        return f"{value:.10g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)

    return ", ".join(f"{name}={text(value)}" for name, value in values)


def _chosen(name: str, setting: Mapping[str, str], among: int, steps: Sequence[int]) -> str:
    clauses = [_values(setting.items()) + (f" (best of {among})" if among else " (by search)")] * bool(setting)
    if steps:
        clauses.append(f"steps {', '.join(map(str, steps))}" if len(set(steps)) > 1 else f"step {steps[0]}")
    return f"{name}: {'; '.join(clauses)}."


def _chosen_by_trial(name: str, trials: list[tuple[int, Mapping[str, str], int]]) -> str:
    clauses = (f"seed {seed}: {_values(setting.items())}, step {step}" for seed, setting, step in trials)
    return f"{name}: {'; '.join(clauses)}."


def _averaged(names: Names, swad_every: int | None, decay: float | None, start: int) -> str:
    kind = f"an exponential moving average (decay {decay})" if decay else "the plain mean (SMA)"
    method = f"{kind} from step {start} to the scored step"
    if swad_every:
        method = f"SWAD, over a window chosen by id_valid/nll (every {swad_every} steps), {DATA_READ['id_valid']}"
    return f"Weights are averaged for {listed(names)}: {method}."


CAPTION: Templates = {
    "verdict": verdict,
    "one_seed": "With one seed, differences cannot be tested.",
    "heading": _heading,
    "chosen_on": _chosen_on,
    "estimates": "An estimate's absolute error is in brackets, as a mean over runs and test environments.",
    "rules": "In brackets: the difference from the oracle, which chooses by the test labels and profits from chance.",
    "models": _models,
    "zero_shot": lambda names: f"Nothing is trained on the training environments for {listed(names)}.",
    "present_classes": lambda names: (
        f"Held-out environments are predicted only among the classes that they have{_for(names)}."
    ),
    "frozen": lambda fact, views, names: f"{FROZEN[fact].format(views=counted(views, 'cached view'))}{_for(names)}.",
    "samplers": _samplers,
    "protocol": lambda imported, departs: (
        ("Imported from DomainBed" if imported else "DomainBed's protocol") + f"{', with some departures' * departs}."
    ),
    "every_draw": "Each draw is shown at its best step by id_valid/acc. Past draw 0, its values differ between trials.",
    "trial_rule": _trial_rule,
    "own_step": lambda names, rule: f"Only the draw is selected for {listed(names)}, whose runs {_scored_at(rule)}.",
    "step_rule": _step_rule,
    "setting_rule": _setting_rule,
    "ranked_by_seeds": "Before that, settings were ranked by how many of their seeds ended as planned.",
    "search_rule": lambda metric, names, trials: (
        f"Settings{_for(names, 'of')} were found by {trials} trials each on {_reads(metric)}, and then trained on "
        "fresh seeds."
    ),
    "derived": lambda names: f"The weights of {listed(names)} are derived from those of that step, and scored afresh.",
    "adapted": lambda names, method, batch_size, reset: (
        f"Runs of {listed(names)} adapt the weights of that step by {method}, in batches of {batch_size}, "
        + ("starting afresh for each environment." if reset else "from one environment on to the next.")
    ),
    "soup": lambda protocol: (
        "A soup is one network, the mean of the weights of one seed's "
        + ("draws, each at its training-domain step." if protocol else "settings, each at its reported step.")
    ),
    "soup_steps": lambda metrics, protocol: (
        f"Those steps were chosen by {' or '.join(sorted(metric or 'no data' for metric in metrics))}, since the "
        f"{'draws' if protocol else 'settings'} differ in that."
    ),
    "greedy_soup": lambda metric: f"A greedy soup chooses among them by {_reads(metric)}.",
    "oracle_soup": "The test environment chose some of those steps, so the soups are oracle results too.",
    "all_averaged": "The weights are a mean over steps.",
    "runs_differ": lambda settings: f"Settings that differ between methods: {listed(settings, most=4)}.",
    "imported_predictions": lambda sweep, file: (
        f"The predictions{f' of {sweep}' * bool(sweep)} were imported from {file}, which does not say how they were "
        "made or what data chose them."
    ),
    "ece_estimator": "ECE: {estimator}.",
    "calibrated": "Calibrators are fitted on ID-Valid alone.",
    "ensemble": lambda sizes, jackknife: (
        f"An ensemble is one model, the mean of {value_range(sizes)} seeds' probabilities"
        + ("; its ± is the jackknife's standard error over those members." if jackknife else ".")
    ),
    "conformal": lambda level, roughly: (
        f"Conformal sets promise {100 * level:.10g}% coverage only on data like ID-Valid's"
        f"{', and only roughly if that also chose the step or the setting' * roughly}."
    ),
    "weighted_conformal": lambda level: (
        f"Conformal sets weight ID-Valid by its likeness to the scored inputs. They promise {100 * level:.10g}% "
        "coverage only as far as those weights explain the shift."
    ),
    "interval": lambda with_units: (
        "(LOW to HIGH): the 95% interval over examples"
        + f", or whole units in {listed(with_units)}," * bool(with_units)
        + " for these very runs. It decides no mark."
    ),
    "floor_mark": (
        "In brackets: the ECE's floor under perfect calibration, and whether the model is over- or underconfident."
    ),
    "published": lambda source: f"Published values: {source.removesuffix('.')}.",
    "published_spread": "Their ± is the population SD of 3 trials over √3; times 2.12, it is a sample SD.",
    "inferred_estimator": "Their ECE estimator is our inference.",
}
"""The few lines without which a table would mislead."""

WARNINGS: Templates = {
    "oracle": lambda chosen, names: (
        f"Oracle selection: test data chose the {' and '.join(chosen)}{_for(names, 'of')}, "
        "which biases the test scores."
    ),
    "test_inputs": lambda names, seen, environments: (
        f"{TEST_INPUTS_MARK} {listed(names)}: {_inputs_used(seen, environments)}."
    ),
    "hardly_adapted": lambda names, share: (
        f"{listed(names)} hardly adapted: some runs learned from under {share:.0%} of a test environment's inputs."
    ),
    "provisional_settings": "Provisional: some runs are unfinished, so other settings may yet be chosen.",
    "changed_files": lambda files, sweep: (
        f"The code in {listed(files)} has changed since {sweep} was launched, and these results are those of the "
        "earlier code."
    ),
    "changed_code": lambda each, modules: (
        f"{CHANGED_CODE_MARK} Not known to be this launch's code: these runs record another version of "
        f"{listed(modules)}, or none: {_name_then(_seeds, each)}."
    ),
    "mixed_origins": lambda names, mixed: (
        f"The seeds of {_clauses(names)} differ in "
        + ", ".join(f"{what} ({' and '.join(values)})" for what, values in mixed)
        + "."
    ),
    "other_network": lambda model, argument, names: (
        f"Not the pretrained network: {model} was built without the `{argument}` that its weights were trained with, "
        f"for {listed(names)}."
    ),
    "separated": (
        "{dataset} differs between the sweeps in {what}. Each version is named for its sweep, and none is compared "
        "with another."
    ),
    "no_shared_dataset": lambda sweep, datasets: (
        f"No other sweep has a dataset of {sweep} ({listed(datasets)}), so none is compared with it."
    ),
    "other_sources": lambda sweeps: (
        f"A table has one source of published values, so those of {listed(sweeps)} are left out."
    ),
    "identical_seeds": lambda names: (
        "All seeds have identical predictions, so they are one fixed model, and its ± of 0 says nothing of other "
        f"training data or test examples: {listed(names)}."
    ),
    "repeated_seeds": lambda names: (
        f"Some seeds have identical predictions, and count once in a test: {listed(names)}."
    ),
    "tests_by_seed": lambda names: (
        "The test examples differ between the seeds, and a comparison takes the seeds whose examples both sides have: "
        f"{listed(names)}."
    ),
    "unknown_examples": lambda pairs, splits: (
        f"Not compared in {listed(SPLIT_TITLES[split] for split in splits)}, since without ids nothing shows that the "
        f"examples are the same ones: {_clauses(map(' and '.join, pairs))}."
    ),
    "infinite_nll": lambda names: (
        "The NLL is infinite, and is not tested, where some seed gives a true class the probability zero: "
        f"{_clauses(names)}."
    ),
    "unbounded_spread": lambda names: (
        f"An NLL has no ± and no test where it is infinite without one of the members: {_clauses(names)}."
    ),
    "scaled_zeros": lambda names: (
        "Scaling leaves a probability of zero as it is. Where that makes ID-Valid's NLL infinite, it minimises the "
        f"Brier score instead: {listed(names)}."
    ),
    "import_gap": "{text}",
    "short_draws": lambda count: (
        f"Left out of the selection for missing their threshold or SWAD's window: {counted(count, 'run')}."
    ),
    "unfinished_draws": lambda counts, imported: (
        "Provisional: unfinished runs are left out of the selection "
        f"({', '.join(f'{count:,} {state}' for state, count in counts)})."
        + " DomainBed's own script would count the steps that they logged."
        * imported
    ),
    "diverged_draws": lambda count, imported: (
        f"Runs that diverged: {count:,}. "
        + (
            "Every step that they logged counts, as in DomainBed."
            if imported
            else "They have no last step for the oracle; for the other rules, their earlier steps count."
        )
    ),
    "fewer_draws": _by_column("These trials chose among fewer draws than they have", _seeds),
    "chose_diverged": _by_column("These trials chose a run that diverged, at a step that it had scored", _seeds),
    "step_without_logits": _by_column(
        "A run keeps its logits, and scores all of ID-Train, only at its training-domain step and its last. "
        "These trials chose another step, so they are left out of what needs either",
        _seeds,
    ),
    "lost_seeds": lambda names, lost: f"{_clauses(names)}: {_lost(lost)}.",
    "lost_before_selection": lambda each: f"Among the settings not selected: {_name_then(_lost, each)}.",
    "warmup": lambda names: f"{WARMUP_MARK} Some runs of {listed(names)} are scored before their warm-up ends.",
    "swad_unopened": lambda names, count, runs: (
        f"SWAD's window never opened in {count} of {runs} runs ({listed(names)}), which count with their last weights."
    ),
    "slow_average": "{name}: the weights of step {start} still make up {share:.0%} of the average at step {step}.",
    "search_open": "{name}: its search has no winner yet.",
    "search_trials_failed": lambda name, failed: (
        f"{name}: {counted(failed, 'trial')} of its search failed, and the best of the rest won."
    ),
    "other_examples": _other_examples,
    "left_out": lambda names, obstacle: f"A column is left out where {obstacle}: {_clauses(names)}.",
    "no_scaled_baseline": lambda algorithm, datasets, obstacle: (
        f"{algorithm} + temperature is left out for {listed(datasets)}, where {obstacle}."
    ),
    "unvalidated_classes": lambda data, classes: (
        f"{data}: some run's ID-Valid has no {listed(map(repr, classes))}, so its calibrator is unreliable there."
    ),
    "untested_ensembles": lambda each: (
        f"Not tested, since an ensemble needs {MIN_JACKKNIFE} members, and the other column each of their seeds: "
        f"{_clauses(map(' against '.join, each))}."
    ),
    "no_sets_without_validation": lambda names: f"No conformal sets, for lack of ID-Valid: {listed(names)}.",
    "no_sets_without_logits": lambda names: f"No conformal sets, for lack of saved logits: {listed(names)}.",
    "no_estimate": lambda what, cause, names: f"No {what} for {listed(names)}, since {cause}.",
    "too_few_for_sets": lambda names, needed: (
        f"This level needs more than {needed:,} examples in ID-Valid, so sets may hold every class: {listed(names)}."
    ),
    "own_metric_unstored": lambda metrics: (
        f"{listed(metrics)}: an own metric is stored only for single runs, plain or with a temperature."
    ),
    "own_metric_uncomputed": lambda metric, runs: f"{metric} has not been computed for {counted(runs, 'run')}.",
    "undefined": _undefined,
    "absent_groups": lambda data, groups: (
        f"{data}: a split's worst group is of those that it has, and there is no "
        f"{listed((f'{name} in {SPLIT_TITLES[split]}' for name, split in groups), '; no ')}."
    ),
    "small_groups": lambda data, groups: (
        f"{data}: the worst group is small, so its value is noisy and probably too poor: "
        f"{_clauses(f'{name} in {SPLIT_TITLES[split]} (n={value_range(sizes)})' for name, split, sizes in groups)}."
    ),
    "constant_guess": lambda data, guesses: f"{data}: {_clauses(_guess(*each) for each in guesses)}.",
    "untrained_classes": lambda data, shares: f"{data}: {_clauses(_untrained(*each) for each in shares)}.",
    "copies": _copies,
}
"""The runs that the cells lack, and other reasons to doubt them. JSON has these as `warnings`."""

ADVICE = {
    "changed_files": "Launch the sweep again.",
    "changed_code": "Launch with --changed-code retrain, or keep if no number would differ.",
    "other_network": "Launch the sweep again, with no null for it, to train them anew.",
    "unknown_examples": "A file of predictions gives them in a column id.",
    "infinite_nll": "The Brier score is always finite, as is the NLL under --calibrate isotonic.",
    "unfinished_draws": "`shiftsweep status` lists them.",
    "warmup": "Lower warmup_steps, or train for longer.",
    "slow_average": "Lower its decay, or train for longer.",
    "own_metric_uncomputed": "`shiftsweep run` computes it for each finished run that has its logits.",
}
"""What follows a warning, except in a paper."""
MAX_ALIKE = 3

DETAILS: Templates = {
    "mean_of_environments": "A split is the plain mean of its environments.",
    "dataset_average": (
        "The average gives each dataset equal weight. It is taken within each seed, only for a method and a seed that "
        "have every dataset. Its tests are corrected apart from theirs, and speak for these datasets alone."
    ),
    "floor": "A floor is what a perfectly calibrated model with these confidences would score on this many examples.",
    "augmented_scores": lambda names: f"ID splits are scored on augmented images for {listed(names)}.",
    "groups": (
        "A group is one class with one attribute, pooled over the split's environments. "
        "The worst is found within each seed."
    ),
    "attributes_for_groups": lambda metrics: (
        f"A group has only one class, so whole attributes stand in for groups in {listed(metrics)}."
    ),
    "weighted_groups": "'Weighted as in training' is the mean over groups, weighted by their sizes in ID-Train.",
    "mean_of_classes": lambda metrics, against_rest: (
        f"{listed(metrics)}: the mean over the classes that an environment has"
        f"{', each against the rest' * against_rest}."
    ),
    "own_metric": "{metric} is the sweep's own {use}, where {better} is better.",
    "shared_runs": lambda algorithms: (
        f"Runs that several sweeps have are shown once, under the one with the most: {listed(algorithms)}."
    ),
    "seed_counts": lambda counts: f"Seeds: {_clauses(f'{count}{_for(names)}' for count, names in counts)}.",
    "official_splits": lambda splits, data: (
        f"The dataset's official splits give {', '.join(SPLIT_TITLES[split] for split in splits)} for {listed(data)}."
    ),
    "valid_envs": lambda envs, data: f"OOD-Valid is {listed(envs)} for {listed(data)}.",
    "part_of_test": lambda share, official, data: (
        f"OOD-Test is {100 * share:.10g}% of {'the official test examples' if official else 'each test environment'} "
        f"for {listed(data)}."
    ),
    "imported_protocol": (
        "Imported from DomainBed, which records only accuracy: there are no logits, ECE or example counts. "
        "A seed is its trial_seed, which fixes the in/out split and not the initial weights. "
        "Steps count from 0. OOD-Test is the test environment's `in` part."
    ),
    "trials": "Under DomainBed's protocol, each seed is a trial with its own draws.",
    "departures": lambda departures: f"Departures from the protocol: {'; '.join(departures)}.",
    "crops": lambda datasets: (
        f"For {listed(datasets)}, augmentation crops from the resized square. DomainBed crops from the original image."
    ),
    "soup_ranges": (
        "A soup draws on this sweep's ranges. DiWA's authors narrow DomainBed's, to an lr of 1e-5, 3e-5 or 5e-5, "
        "and start their best soups from a linear probe."
    ),
    "same_step": "All runs are scored at step {step}.",
    "warmup_seeds": lambda each: f"Scored during warm-up: {_name_then(_seeds, each)}.",
    "same_penalty_weights": lambda each: (
        "Penalty weight in force at that step: "
        f"{_clauses(f'{_weights(weights)} for {title}' for title, weights in each)}."
    ),
    "penalty_weights": _by_column("Penalty weight in force at that step", _weights),
    "first_stage": lambda each: (
        "Steps include those of a first network, which is not scored: "
        f"{listed(f'{value_range(steps)} for {name}' for name, steps in each)}. "
        "Evaluations and averaging count from the start of the second."
    ),
    "refitted": lambda names: (
        f"The head is refitted on half of the validation data, and ID-Valid is the other half, for {listed(names)}."
    ),
    "averaged": _averaged,
    "swad_windows": _by_column(
        "SWAD's windows", lambda ends: "first step {}, last step {}".format(*map(value_range, ends))
    ),
    "soup_sizes": _by_column("Runs in each soup", lambda sizes: " of ".join(map(value_range, sizes))),
    "soup_batch_norm": "Batch norm's statistics were measured again for each soup, on training batches.",
    "other_test_envs": lambda tested: (
        f"The test environments differ: {_clauses(f'{listed(envs)} for {data}' for data, envs in tested)}."
    ),
    "other_settings": lambda differences: (
        "Columns also differ in their run settings: "
        + _clauses(f"{title} from {base} in {', '.join(names)} ({data})" for title, base, names, data in differences)
        + "."
    ),
    "optimistic_id_valid": lambda swad: (
        "ID-Valid is optimistic where it chose " + "SWAD's window, " * swad + "a step, a setting or a temperature."
    ),
    "optimistic_ood_valid": "OOD-Valid is optimistic where it chose a step or a setting.",
    "overlapping_digits": "The digits of background-images probably overlap MNIST's training digits.",
    "generated_shifts": "Shifts marked generated were made from MNIST by recipe; they are not the published sets.",
    "temperatures": _by_column("Temperature, fitted on id_valid alone", value_range),
    "temperature_at_bound": (
        f"A temperature reached its bound ({BOUNDS[0]:g} or {BOUNDS[1]:g}): id_valid has no errors, or its logits "
        "carry no signal, so that fit means little."
    ),
    "calibrators": lambda calibrators: (
        "Each run has its own calibrator, which may change the predicted class: "
        f"{'; '.join(CALIBRATORS[name] for name in calibrators)}. "
        f"ID-Valid is then scored by {FOLDS}-fold cross-validation."
    ),
    "adapted_id_train": "An adapted run has no ID-Train, since it never adapts to the training examples.",
    "ensemble_id_train": "An ensemble has no ID-Train, since it is never scored on what a member trained on.",
    "ensemble_gap": lambda split, obstacle, names: (
        f"An ensemble has no {SPLIT_TITLES[split]} where {obstacle}{f' ({listed(names)})' * bool(names)}."
    ),
    "calibrated_members": "An ensemble's members are calibrated before they are averaged.",
    "jackknife_test": (
        "A difference that involves an ensemble is tested by the jackknife, which leaves out one seed at a time."
    ),
    "conformal_sets": (
        "A conformal set holds each class whose probability reaches a threshold, and may be empty. Each model's "
        "threshold comes from its pooled ID-Valid. There an example, or a unit, is judged by the threshold of the "
        "others, so the pooled coverage is about the level by construction."
    ),
    "cross_conformal": (
        "Where an ensemble's members share no ID-Valid, its sets are cross-conformal: they take the mean of the "
        "members' p-values. Those are proved only to miss at most twice as often as was promised."
    ),
    "risk": "Risk is the error rate when only that share of each environment, the most confident, is answered.",
    "aurc": "AURC is the error rate among the most confident examples, averaged over all shares that are answered.",
    "estimators": (
        "Confidence is the mean top probability. DoC is the pooled ID-Valid accuracy, less the fall in that mean. ATC "
        "is the share of examples that reach the confidence at which that share in ID-Valid is its accuracy. IWV is "
        "ID-Valid's accuracy with each example weighted by how like the target's its predictions are. Agreement "
        "is how often another seed predicts the same class. The rank correlation is Spearman's with the true accuracy, "
        "among the uncalibrated runs on one environment, and then averaged."
    ),
    "no_ensemble_estimate": lambda names: f"An ensemble's accuracy is not estimated: {listed(names)}.",
    "test": _test,
    "no_spread": lambda names: (
        f"The scores of {listed(names)} do not vary over seeds, so a test rests on the other method's spread alone."
    ),
    "unshown": lambda names: f"Further methods were run, and are neither shown nor tested: {listed(names)}.",
    "own_baselines": (
        "Each method has its own baseline. That is the setting of {baseline} that agrees most with the method's own; "
        "the settings of {baseline} itself are compared with the first."
    ),
    "too_few_pairs": lambda names: f"Not tested, for lack of two paired seeds: {_clauses(names)}.",
    "bootstrap": (
        f"An interval over examples is from {DRAWS:,} draws of a Bayesian bootstrap. It leaves out the spread over "
        "seeds, and is not corrected for the number of rows."
    ),
    "ece_interval": "Noise raises a binned ECE, so its interval reaches further below the value than above.",
    "no_interval": lambda places: (
        f"There is no interval without logits, with fewer than {MIN_UNITS} examples or units in a part, where nothing "
        f"varies, or where seeds without ids have different examples: {_clauses(map(' in '.join, places))}."
    ),
    "rows_without_intervals": (
        "Intervals are given on held-out splits, for the built-in metrics of a run's record, and for the ECE over "
        f"{' or '.join(BINNED_ESTIMATORS)} bins."
    ),
    "published_runs_differ": lambda names: (
        "Besides any departures from the published sweep, a trial's runs share their initial weights and random "
        "streams, where each of DomainBed's has its own seed"
        + "".join(f"; {text}" for name, text in PUBLISHED_RUNS_DIFFER.items() if name in names)
        + "."
    ),
    "published_estimator": lambda name, estimator, inferred: (
        f"The published ECEs stand beside the rows marked '{name}' ({estimator}). That estimator "
        + ("is our inference, since the source states none" if inferred else "is the source's")
        + "; the other ECE rows are our own measure."
    ),
}
"""How the numbers were made, as far as the caption does not say."""

SETTINGS: Templates = {
    "fixed": lambda data, method, values: f"{_methods(data, method)}: {_values(values)}.",
    "ranges": lambda data, method, ranges: f"{_methods(data, method)}: {'; '.join(map(_range, ranges))}.",
    "chosen": _chosen,
    "chosen_by_trial": _chosen_by_trial,
}
"""These are never cut short."""
SETTING_TITLES = {
    "fixed": "Fixed settings",
    "ranges": "Search ranges",
    "chosen": "Chosen settings and steps",
    "chosen_by_trial": "Chosen settings and steps",
}

TEMPLATES = CAPTION | WARNINGS | DETAILS | SETTINGS
MARKS = {"[k/n]": "only k of n seeds count"}
WARNED_MARKS = {
    CHANGED_CODE_MARK: "trained with other code",
    WARMUP_MARK: "scored during warm-up",
}


def worded(note: Note) -> str:
    template = TEMPLATES[note.code]
    text = template.format(**note.values) if isinstance(template, str) else template(**note.values)
    return f"In {' and '.join(note.sweeps)}: {text}" if note.sweeps else text


def notes_at(summary: Summary, *levels: Level) -> list[Note]:
    order = {code: position for position, code in enumerate(TEMPLATES)}
    return sorted((note for note in summary.notes if note.level in levels), key=lambda note: order[note.code])


def verdicts(summary: Summary) -> list[str]:
    """What the tests found, in a few sentences for each dataset and measure."""
    return list(map(worded, notes_at(summary, RESULT)))


def legend(summary: Summary, shown: Sequence[Grid], bold: bool = True, warned: bool = False) -> list[str]:
    """What the marks in these grids mean. With `warned`, it leaves out those that a warning explains."""
    entries = [entry for grid in shown for _, row in grid.rows for entry in row]
    marks = {re.sub(r"^\[\d+/\d+]$", "[k/n]", mark) for entry in entries for mark in entry.marks}
    found = ["Bold: best mean."] * (bold and any(entry.bold for entry in entries))
    if kinds := [kind for kind, mark in VERDICT_MARKS.items() if mark in marks]:
        tested = [each for each in summary.comparisons if each.adjusted_p is not None]
        first, *others = {each.baseline.column.title for each in tested}
        test = "paired " * all(each.is_paired for each in tested) + "t-test"
        test += ", Holm-corrected" * any(each.family > 1 for each in tested)
        found.append(
            f"{'/'.join(VERDICT_MARKS[kind] for kind in kinds)}: significantly {'/'.join(kinds)} than "
            f"{f'the matching {summary.baseline}' if others else first} ({test}, p<0.05)."
        )
    meanings = MARKS if warned else MARKS | WARNED_MARKS | {TEST_INPUTS_MARK: _seen_inputs(summary)}
    return found + [f"{mark}: {meaning}." for mark, meaning in meanings.items() if mark in marks]


def _seen_inputs(summary: Summary) -> str:
    kinds = [note.values for note in summary.notes if note.code == "test_inputs"]
    return "; ".join(
        _inputs_used(each["seen"], each["environments"]) + f" ({listed(each['names'])})" * (len(kinds) > 1)
        for each in kinds
    )


def _inputs_used(seen: SeenInputs, environments: Sequence[str]) -> str:
    return SEEN_INPUTS[seen].format(environments=", ".join(environments))


def method_line(summary: Summary, shown: Sequence[Grid] | None = None, bold: bool = True) -> str:
    """What the numbers and their marks are, and which data chose them. It goes with `warnings`."""
    marks = legend(summary, grids(summary) if shown is None else shown, bold, warned=True)
    return " ".join([*map(worded, notes_at(summary, KEY)), *marks])


def method(summary: Summary) -> str:
    """The paragraph that says in full how the numbers were made."""
    return " ".join(map(worded, notes_at(summary, METHOD)))


def caption(summary: Summary) -> str:
    """All that is said of the method, for a reader who is given neither `method_line` nor `method`."""
    return " ".join([*map(worded, notes_at(summary, KEY, METHOD)), *legend(summary, grids(summary), bold=False)])


def warnings(summary: Summary, briefly: bool = False) -> list[str]:
    """Each with any advice. `briefly` gives only the first few of a kind."""
    texts = []
    for code, alike in grouped((note.code, note) for note in notes_at(summary, WARNING)).items():
        shown = alike[:MAX_ALIKE] if briefly and len(alike) > MAX_ALIKE + 1 else alike
        texts += [" ".join(filter(None, [worded(note), ADVICE.get(code)])) for note in shown]
        texts += [f"The notes have {len(alike) - len(shown)} more of this kind."] * (len(shown) < len(alike))
    return texts


def details(summary: Summary) -> list[str]:
    return list(map(worded, notes_at(summary, DETAIL)))


def settings(summary: Summary) -> dict[str, list[str]]:
    """Under each of SETTING_TITLES that has any, a line for each method or column."""
    return grouped((SETTING_TITLES[note.code], worded(note)) for note in notes_at(summary, SETTING))


def notes(summary: Summary) -> list[str]:
    """All that `caption` and `verdicts` leave out."""
    listed_settings = [f"{title}: {line}" for title, lines in settings(summary).items() for line in lines]
    return [*warnings(summary), *details(summary), *listed_settings]
