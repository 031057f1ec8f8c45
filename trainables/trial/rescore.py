"""Score a finished run's weights on other test environments, without training again."""

from dataclasses import replace

from ..metrics import Scores
from ..metrics.definitions import Parts
from ..store.files import json_bytes, parse_json
from ..store.layout import RunFile
from ..store.records import History
from .derivation import Derivation
from .outputs import RunOutputs


def rescore(run: Derivation) -> RunOutputs:
    [source], setup = run.parents, run.setup
    run.network.load_state_dict(run.weights())

    # If the data's identity differs, a test environment may hold other examples under the same name.
    same_data = source.spec.data_identity == setup.spec.data_identity
    same_data &= not (source.spec.settings.get("unlabelled_fraction") or setup.spec.settings.unlabelled_fraction)
    reusable = {split: set(envs) for split, envs in setup.splits.items() if same_data or split != "ood_test"}
    outputs = run.score(run.saved_logits(reusable))

    history = parse_json(run.read(source.key, RunFile.HISTORY), History, f"the history of run {source.key}")
    points = []
    for point in history.points:
        shown = outputs.scores if point.step == source.step else _complete_splits(point.scores, reusable)
        points.append(point.model_copy(update={"scores": shown}))
    files = outputs.files | {RunFile.HISTORY: json_bytes(History(points=points))}
    return replace(outputs, files=files, seconds=source.seconds, trained_as=source.key)


def _complete_splits(scores: Scores, environments: dict[str, set[str]]) -> Scores:
    """The scores of these environments. A split that lacks one is left out, since its mean would be of the rest."""
    kept: Scores = {}
    for split, names in environments.items():
        # Only the test environments can differ. The curves of the other splits may hold a sample of theirs.
        if names and (split != "ood_test" or names == scores.get(split, {}).keys()):
            # Groups are pooled, so they hold only for the very same environments.
            kept |= {entry: scores[entry] for parts in Parts if (entry := parts.entry(split)) in scores}
        elif names and names.issubset(scores.get(split, {})):
            kept[split] = {name: values for name, values in scores[split].items() if name in names}
    return kept
