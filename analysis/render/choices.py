"""A table's account of what chose each step, setting and temperature, and which data those choices read."""

from collections import defaultdict

from ...trainables.metrics import parse_metric
from ...trainables.metrics.calibrators import TEMPERATURE
from ...trainables.metrics.temperature import BOUNDS
from ...trainables.store.records import StoredSpec
from ..summary.columns import Column, soup_of, step_metrics_in, titled, without_added, without_soups
from ..summary.runs import step_metric
from ..summary.summarize import Summary
from .phrases import for_each_column, listed, short_names, value_range

DATA_READ = {
    "ood_test": "which reads the test environment (an oracle rule)",
    "ood_valid": "which reads only the validation environments",
    "id_valid": "which reads only validation data of the training environments",
    "id_train": "which reads only training data",
}
MAX_STEPS_LISTED = 5


def step_sentences(summary: Summary) -> list[str]:
    columns = without_added(summary.columns)
    return [*step_rules(summary), *_steps(without_soups(columns)), *_penalty_weights(columns)]


def step_rules(summary: Summary, brief: bool = False) -> list[str]:
    """`brief` leaves out intervals and thresholds where they differ, so that rules of one kind share a sentence."""
    columns, at = without_soups(without_added(summary.columns)), summary.view.at
    specs = [(column, column.spec) for column in columns if column.spec]
    brief = brief and len({step_rule(spec, at) for _, spec in specs}) > 1
    by_rule: dict[str, list[Column]] = defaultdict(list)
    for column, spec in specs:
        by_rule[step_rule(spec, at, brief)].append(column)
    sentences = []
    for rule, members in by_rule.items():
        datasets = list(dict.fromkeys(column.data.dataset for column in members))
        others = [column for other, rest in by_rule.items() if other != rule for column in rest]
        # A dataset's name stands for its columns only if they all have this rule.
        is_mixed = any(column.data.dataset in datasets for column in others)
        has_one_dataset = all(column.data == members[0].data for column, _ in specs)
        titles = [column.title if brief and has_one_dataset else column.name for column in members]
        names = listed(titles if is_mixed else datasets)
        sentences.append(f"{names if others or len(datasets) == 1 else 'All'} runs {rule}.")
    return sentences


def step_rule(spec: StoredSpec, at: str | None, brief: bool = False) -> str:
    if spec.uses_swad:
        return "end when SWAD's window closes, or else at their last step"
    if not (metric := step_metric(spec, at)):
        return "are scored at their last step, which no data chose"
    if brief:
        rule = f"the first check past a threshold on {metric}" if spec.stop else f"their best check by {metric}"
    elif stop := spec.stop:
        side = "below" if stop.above is None else "above"
        rule = f"the first check (every {stop.every} steps) with {metric} {side} {at or stop.threshold}"
    else:
        rule = f"their best check (every {spec.eval_every} steps) by {metric}"
    if (average := spec.average) and not brief:
        rule += f" among those after step {average.start_step}"
    return f"are scored at {rule}, {DATA_READ[parse_metric(metric).split]}"


def _steps(columns: list[Column]) -> list[str]:
    texts = []
    for column in columns:
        if steps := [run.step for run in column.usable if run.step is not None]:
            one_by_one = len(set(steps)) > 1 and len(steps) <= MAX_STEPS_LISTED
            texts.append((column, ", ".join(map(str, steps)) if one_by_one else value_range(steps)))
    if len({text for _, text in texts}) == 1 and len(texts) == sum(bool(column.usable) for column in columns):
        return [f"Stop steps: {texts[0][1]}."]
    return for_each_column("Stop steps", texts)


def _penalty_weights(columns: list[Column]) -> list[str]:
    lead = "Penalty weight in force at that step"
    texts = [
        (column, " or ".join(f"{weight:.10g}" for weight in sorted(weights)))
        for column in columns
        if (weights := {run.penalty_weight for run in column.usable if run.penalty_weight is not None})
    ]
    by_title = {column.title: text for column, text in texts}
    # Datasets need no mention if each method has the same weight on all of them.
    if texts and all(by_title[column.title] == text for column, text in texts):
        return [f"{lead}: {listed((f'{text} for {title}' for title, text in by_title.items()), '; ')}."]
    return for_each_column(lead, texts)


def setting_rules(summary: Summary) -> list[str]:
    columns, sentences = without_added(summary.columns), []
    selections = [column.selection for column in columns if column.selection]
    for metric, scope in by_metric([(column, column.selection.metric) for column in columns if column.selection]):
        own = [selection for selection in selections if selection.metric == metric]
        read = DATA_READ[split := parse_metric(metric).split]
        if split != "ood_test" and any(selection.saw_test for selection in own):
            read = "taken at steps chosen by a rule that reads the test environment, so this is an oracle choice too"
        provisionally = " provisionally" * any(selection.provisional for selection in own)
        sentences.append(f"Settings{scope} were chosen{provisionally} by the mean over seeds of {metric}, {read}.")
    if any(selection.counted_seeds for selection in selections):
        sentences.append("Before that, settings were ranked by how many of their seeds ended as planned.")
    if search := summary.launch.search:
        sentences += [
            f"Settings{scope} were found by {search.trials} trials each on {metric}, "
            f"{DATA_READ[parse_metric(metric).split]}, and then trained on fresh seeds."
            for metric, scope in by_metric([(each, each.select or search.metric) for each in columns if each.searched])
        ]
    return sentences


def by_metric(chosen: list[tuple[Column, str]]) -> list[tuple[str, str]]:
    """Each metric that chose settings, with the words for its columns if there are several."""
    metrics, every = dict.fromkeys(metric for _, metric in chosen), [column for column, _ in chosen]
    return [
        (metric, f" of {short_names([each for each, its in chosen if its == metric], every)}" * (len(metrics) > 1))
        for metric in metrics
    ]


def chosen_settings(summary: Summary) -> list[str]:
    columns = without_added(summary.columns)
    selected = [
        f"{_with_setting(column)} of {selection.among}" + (", provisionally" if selection.provisional else "")
        for column in columns
        if (selection := column.selection)
    ]
    winners = [_with_setting(column) for column in columns if column.searched]
    by_lead = {"Chosen settings": selected, "The searches' winners": winners}
    return [f"{lead}: {listed(texts, '; ')}." for lead, texts in by_lead.items() if texts]


def _with_setting(column: Column) -> str:
    return f"{column.data_title} {titled(column.algorithm, column.setting)}"


def optimism_sentences(summary: Summary) -> list[str]:
    id_valid, ood_valid = (
        [cell.column for cell in summary.cells if cell.row.split == split] for split in ("id_valid", "ood_valid")
    )
    sentences = []
    if any(column.spec and column.spec.uses_swad for column in id_valid):
        sentences.append("ID-Valid is optimistic where it chose SWAD's window, a step, a setting or a temperature.")
    elif any(column.calibrator == TEMPERATURE or chose_on("id_valid", column, summary) for column in id_valid):
        sentences.append("ID-Valid is optimistic where it chose a step, a setting or a temperature.")
    if any(chose_on("ood_valid", column, summary) for column in ood_valid):
        sentences.append("OOD-Valid is optimistic where it chose a step or a setting.")
    return sentences


def chose_on(split: str, column: Column, summary: Summary) -> bool:
    names = [column.spec and step_metric(column.spec, summary.view.at), column.selection and column.selection.metric]
    if soup := soup_of(column):
        names += [soup.metric, *step_metrics_in(column, summary.all_settings)]
    # A search's winner trains on fresh seeds, but those draw other examples only for a split held out at random.
    is_fixed = split == "ood_valid" or any(split in run.official_splits for run in column.runs)
    if column.searched and summary.launch.search and is_fixed:
        names.append(column.select or summary.launch.search.metric)
    return any(name.startswith(f"{split}/") for name in names if name)


def temperature_sentences(summary: Summary) -> list[str]:
    texts, at_bound = [], False
    for column in summary.columns:
        if column.is_scaled_copy and (fitted := list(filter(None, map(summary.scorer.temperature, column.usable)))):
            texts.append((column, value_range([round(temperature, 2) for temperature in fitted])))
            at_bound |= any(temperature in BOUNDS for temperature in fitted)
    sentences = for_each_column("Temperature, fitted on id_valid alone", texts)
    if at_bound:
        sentences.append(
            f"A temperature reached its bound ({BOUNDS[0]:g} or {BOUNDS[1]:g}): id_valid has no errors, "
            "or its logits carry no signal, so that fit means little."
        )
    return sentences
