"""A sweep file as a checked tree, with `--set` applied."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

from ...datasets.core.errors import InputError
from ...datasets.core.options import Paths
from ...datasets.loading.samplers import SamplerName
from ...trainables.code_tracking.own_metrics import OwnMetric
from ...trainables.migration import default_precision, source_as_stored
from ...trainables.settings import MetricContext
from ...trainables.store.results import Results
from .header import BLOCKS, Header, check_name
from .overrides import apply_override, changes_the_table
from .own_metrics import read_own_metrics
from .placement import RUN_KEYS
from .validation import mapping, require_known, unknown, validate
from .yaml_input import LocatedStr, config_error, key_of, parse, read_file

PRESETS = Path(__file__).parents[1]


@dataclass(frozen=True)
class SweepFile:
    path: Path
    content: bytes
    paths: Paths
    header: Header
    tree: dict[str, Any]
    forced: dict[str, Any]
    """Run settings from `--set`, which override every block."""
    overrides: list[str]
    """Each `--set` that can change a table, as typed."""
    own_metrics: tuple[OwnMetric, ...] = ()
    default_precision: str = "auto"

    def where(self, name: str) -> str | None:
        """The location of a top-level key, for `config_error`."""
        return key_of(self.tree, name)


def find(name: str | Path) -> Path:
    """A file, or else the preset of that name."""
    path, presets = (
        Path(name).expanduser(),
        {preset.stem: preset for preset in sorted(PRESETS.glob("*.yaml"))},
    )
    if not path.is_file() and str(name) in presets:
        return presets[str(name)]
    if not path.exists():
        raise InputError(f"there is no file {name}, and it is an {unknown('preset', path.stem, presets)}")
    return path.absolute()


def read_sweep(
    path: Path,
    overrides: list[str],
    known_paths: dict[str, Path] | None = None,
    text: str | None = None,
    results: Results | None = None,
) -> SweepFile:
    """With `text`, the file is not read. `known_paths` says where paths lead, in place of the file's folder."""
    content = read_file(path, text)
    top = LocatedStr.at("", path.name)
    tree = mapping(parse(content, path.name), top, "datasets: {RotatedDigits: {}}")
    forced: dict[str, Any] = {}
    removed = [apply_override(override, tree, forced) for override in overrides]
    require_known(tree, [*Header.model_fields, *BLOCKS])
    fields = {"name": path.stem} | {key: value for key, value in tree.items() if key not in BLOCKS}
    as_stored = partial(source_as_stored, results, fields["name"]) if results else None
    paths = Paths(path.parent, known_paths or {}, as_stored=as_stored)
    context = MetricContext(own_metrics=read_own_metrics(tree, paths))
    header = validate(Header, {key_of(tree, key) or key: value for key, value in fields.items()}, top, context)
    tree["defaults"] = mapping(tree.get("defaults"), key_of(tree, "defaults"), "lr: 1e-3")
    require_known(tree["defaults"], RUN_KEYS)
    for name, example in [("datasets", "RotatedDigits: {}"), ("algorithms", "ERM: {}")]:
        tree[name] = _blocks(tree, name, example, top)
    shown = [" ".join(override.split()) for override in overrides if changes_the_table(override)]
    precision = default_precision(results, header.name, path) if results else "auto"
    sweep = SweepFile(path, content, paths, header, tree, forced, shown, context.own_metrics, precision)
    _check_labels(sweep, [label for label in removed if label])
    return sweep


def _blocks(tree: dict[str, Any], name: str, example: str, top: LocatedStr) -> dict[str, dict[str, Any]]:
    blocks = mapping(tree.get(name), key_of(tree, name), example)
    if not blocks:
        raise config_error(key_of(tree, name) or top, f"`{name}` needs at least one entry, such as `{example}`")
    for label in blocks:
        try:
            check_name(label)
        except ValueError as error:
            raise config_error(label, str(error)) from None
    return {label: mapping(block, label, "lr: 1e-3") for label, block in blocks.items()}


def _check_labels(sweep: SweepFile, removed: list[str]) -> None:
    """Whatever names a dataset or an algorithm must name one of this file's."""

    def require(labels: Any, blocks: str) -> None:
        for label in labels:
            if label not in sweep.tree[blocks] and label not in removed:
                raise config_error(label, unknown(blocks[:-1], label, sweep.tree[blocks]))

    with_samplers = {f"{label} ({name})" for label in sweep.tree["algorithms"] for name in get_args(SamplerName)}
    if sweep.header.baseline not in (None, *with_samplers):
        require([sweep.tree["baseline"]], "algorithms")
    if isinstance(sweep.header.soups, dict):
        require(sweep.tree["soups"], "algorithms")
    if sweep.header.published:
        require(sweep.tree["published"]["values"], "datasets")
        for by_algorithm in sweep.tree["published"]["values"].values():
            require(by_algorithm, "algorithms")
    for block in sweep.tree["algorithms"].values():
        require(mapping(block.get("datasets"), key_of(block, "datasets"), "PACS: {lr: 1e-4}"), "datasets")
    if sweep.header.search and sweep.header.search.seed in sweep.header.seeds:
        raise config_error(
            sweep.where("search"), "the search's seed is one of `seeds`, but the winner needs fresh ones"
        )
