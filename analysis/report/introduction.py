"""What a stranger needs before the table: what the experiment was, and what its words mean."""

from collections.abc import Iterator, Sequence

from ...trainables.metrics import SPLITS, Metric
from ...trainables.metrics.definitions import Parts
from ..render.entries import number
from ..render.phrases import and_list, counted, value_range
from ..summary.cells import Cell
from ..summary.columns import Column, grouped, unique, without_added
from ..summary.rows import SPLIT_TITLES, Row, environments_of
from ..summary.summarize import Summary

MAX_NAMED, MAX_DATASETS = 6, 4
MIN_GAP = 5
"""In points of accuracy. Where all methods are about as poor, none is singled out."""
SPLIT_MEANINGS = {
    "ood_test": "Out of distribution: the test environments, which no model trained on.",
    "ood_valid": "Further unseen environments, for choosing settings.",
    "id_valid": "In distribution: unseen examples of the training environments.",
    "id_train": "In distribution: the training examples.",
}
OFFICIAL_TEST = "The dataset's test examples. OOD stands for out of distribution."
MEANINGS = {
    "ece": "Expected calibration error: the gap between a model's confidence and its accuracy",
    "coverage": "How often a set of predicted classes holds the true one",
    "set_size": "The number of classes in such a set",
    "aurc": "The error rate when a model may abstain, averaged over how often it does",
}


def experiment(summary: Summary) -> list[str]:
    """In a few sentences."""
    columns = without_added(summary.columns)
    methods, by_dataset = unique(each.algorithm for each in columns), grouped((each.dataset, each) for each in columns)
    seeds, models = {len(column.runs) for column in columns}, unique(filter(None, map(_model, columns)))
    lead = f"This compares {_named(methods, 'methods')}" if len(methods) > 1 else f"This tests {methods[0]}"
    if swept := unique(name for each in columns if each.title != each.method for name in each.setting):
        lead += f" at several values of {and_list(swept)}"
    lead += f" on {_named(list(by_dataset), 'datasets')}, with {value_range(seeds)} seed{'s' * (max(seeds) > 1)}."
    described = [(name, text) for name, members in by_dataset.items() if (text := _protocol(members))]
    sentences = [lead]
    if len(described) <= MAX_DATASETS:
        sentences += [
            text if len(by_dataset) == 1 else f"On {name}, {text[0].lower()}{text[1:]}" for name, text in described
        ]
    if models:
        sentences.append(f"Model{'s' * (len(models) > 1)}: {_named(models, 'networks')}.")
    return sentences


def _named(names: Sequence[str], plural: str) -> str:
    is_readable = len(names) == 1 or (len(names) <= MAX_NAMED and not any("," in name for name in names))
    return and_list(names) if is_readable else f"{len(names):,} {plural}"


def _environments(names: Sequence[str]) -> str:
    if len(names) > MAX_NAMED:
        return counted(len(names), "environment")
    return f"the environment{'s' * (len(names) > 1)} {and_list(names)}"


def _protocol(columns: list[Column]) -> str:
    """Of one dataset."""
    if all(column.held_out for column in columns):
        held_out = unique(str(column.held_out) for column in columns)
        if len(held_out) > 1:
            return f"Models are tested on each of {_environments(held_out)} in turn, after training on the others."
    specs = [column.spec for column in columns if column.spec]
    roles = unique((tuple(spec.train_envs), tuple(spec.test_envs)) for spec in specs)
    if len(roles) != 1:
        names = environments_of(columns, "ood_test")
        return f"The tests are on {_environments(names)}." if names else ""
    [(trained, tested)] = roles
    if set(trained) & set(tested):
        return "Models are trained and tested on its official splits."
    return f"Models are trained on {_environments(trained)}" + (
        f", and tested on {_environments(tested)}." if tested else "."
    )


def _model(column: Column) -> str | None:
    if not column.spec or column.spec.model.version == "imported":
        return None
    model = column.spec.model
    name = str(model.options.get("name") or model.class_name)
    return f"a head on frozen {name}" if model.options.get("frozen") else name


def terms(summary: Summary) -> dict[str, str]:
    """Those that the table uses, each with its meaning."""
    rows, found = unique(cell.row for cell in summary.cells), {}
    for split in reversed(SPLITS):
        if any(row.split == split for row in rows):
            found[SPLIT_TITLES[split]] = SPLIT_MEANINGS[split]
    if any(set(each.spec.train_envs) & set(each.spec.test_envs) for each in summary.columns if each.spec):
        found[SPLIT_TITLES["ood_test"]] = OFFICIAL_TEST
    for row in rows:
        metric = row.definition
        meaning = MEANINGS.get(row.metric, metric.words)
        parts = [f"{meaning[:1].upper()}{meaning[1:]}{', in percent' * metric.percent}."] * bool(meaning)
        found[metric.title] = " ".join([*parts, f"{direction(metric).capitalize()}."])
    if any(row.parts == Parts.GROUPS for row in rows):
        attributes = unique(name for column in summary.columns for run in column.runs for name in run.attributes)
        found["Group"] = (
            f"The examples of one class with one attribute. The attributes are {_named(attributes, 'values')}."
        )
    return found


def direction(metric: Metric) -> str:
    return f"{metric.better} is better"


def hollow_calibration(summary: Summary) -> Iterator[str]:
    """A model that knows that it is guessing has a low ECE, and can so seem the best."""
    by_key, found = {cell.key: cell for cell in summary.cells}, []
    errors = [cell for cell in summary.cells if cell.row.metric == "ece"]
    for cells in grouped(((cell.column.data, cell.row), cell) for cell in errors if cell.values).values():
        row = Row(cells[0].row.split, "acc", cells[0].row.scope, cells[0].row.environments)
        accuracies = {cell.key: own for cell in cells if (own := by_key.get((cell.column.key, row))) and own.values}
        lowest = min(cells, key=_mean)
        classes = max((len(run.classes) for run in lowest.column.runs), default=0)
        if classes and (own := accuracies.get(lowest.key)):
            best, chance = max(map(_mean, accuracies.values())), 100 / classes
            # It is nearer to chance than to the best.
            if best - _mean(own) > max(_mean(own) - chance, MIN_GAP):
                found.append(((own.column.title, own.column.data.dataset), number(_mean(own), 1)))
    for (title, dataset), scores in grouped(found).items():
        accuracy = " to ".join(unique([min(scores, key=float), max(scores, key=float)]))
        found_at = f"{title} has the lowest ECE on {dataset} where its accuracy is only {accuracy}%."
        yield f"{found_at} A model that guesses can be well calibrated."


def _mean(cell: Cell) -> float:
    assert cell.mean is not None
    return cell.mean
