"""DomainBed's datasets, and the accuracies that it published for them (Gulrajani and Lopez-Paz 2021)."""

import json
from collections.abc import Iterator, Sequence
from importlib import resources

from ...trainables.store.launches import StoredProtocol, StoredPublished
from ...trainables.store.records import StoredSpec
from .columns import Column, soup_of, unique
from .notes import DETAIL, KEY, METHOD, WARNING, Note, note

SOURCE = "DomainBed's results at its commit 7df6f06"
VALUES_FILE = "domainbed.json"
"""Dataset, rule, algorithm, then [mean, spread] in percent for each environment, and last for their average."""

ENVIRONMENTS = {
    "ColoredMNIST": ["+90%", "+80%", "-90%"],
    "RotatedMNIST": ["0", "15", "30", "45", "60", "75"],
    "VLCS": ["C", "L", "S", "V"],
    "PACS": ["A", "C", "P", "S"],
    "OfficeHome": ["A", "C", "P", "R"],
    "TerraIncognita": ["L100", "L38", "L43", "L46"],
    "DomainNet": ["clip", "info", "paint", "quick", "real", "sketch"],
    "SVIRO": ["aclass", "escape", "hilux", "i3", "lexus", "tesla", "tiguan", "tucson", "x5", "zoe"],
    "WILDSCamelyon": [f"hospital_{number}" for number in range(5)],
    "WILDSFMoW": [f"region_{number}" for number in range(6)],
}
"""In the order of DomainBed's numbers for them, and under the headings of its tables."""

TRIALS, DRAWS, STEPS, HELD_OUT_FRACTION = 3, 20, 5001, 0.2


def published_under(rule: str, protocol: StoredProtocol) -> StoredPublished:
    """The values for this rule, under the sweep's own labels."""
    stored = json.loads(resources.files(__package__).joinpath(VALUES_FILE).read_bytes())
    values: dict[str, dict[str, dict[str, list[float]]]] = {}
    for label, benchmark in protocol.benchmarks.items():
        by_algorithm = stored.get(benchmark.name, {}).get(rule, {})
        for algorithm, name in protocol.algorithms.items():
            if name in by_algorithm:
                *cells, average = by_algorithm[name]
                by_env = dict(zip(benchmark.environments, cells, strict=True))
                found = {f"ood_test/{env}/acc": by_env[env] for env in benchmark.held_out}
                # The whole split is the one environment that is tested, or else the average over all of them.
                if len(benchmark.held_out) in (1, len(cells)):
                    found["ood_test/acc"] = average if len(benchmark.held_out) > 1 else by_env[benchmark.held_out[0]]
                values.setdefault(label, {})[algorithm] = found
    return StoredPublished(source=SOURCE, values=values)


def protocol_notes(
    protocol: StoredProtocol, columns: Sequence[Column], beside_published: Sequence[Column]
) -> Iterator[Note]:
    """Where a sweep under the protocol differs from DomainBed's own."""
    imported = bool(protocol.imported)
    # Beside the published values, a reader would take the sweep for a repetition of that one.
    level = KEY if beside_published and protocol.departures else METHOD
    yield note("protocol", level, imported=imported, departs=bool(protocol.departures))
    yield note("imported_protocol", DETAIL) if imported else note("trials", DETAIL)
    if protocol.departures:
        yield note("departures", DETAIL, departures=protocol.departures)
    for text in protocol.notes:
        yield note("import_gap", WARNING, text=text)
    if cropping := [column for column in columns if column.spec and _crops_resized_files(column.spec)]:
        yield note("crops", DETAIL, cropping, datasets=unique(column.dataset for column in cropping))
    if soups := list(filter(soup_of, columns)):
        yield note("soup_ranges", DETAIL, soups)
    if beside_published and not imported:
        names = {protocol.benchmarks[column.dataset].name for column in beside_published}
        names |= {protocol.algorithms[column.algorithm] for column in beside_published}
        yield note("published_runs_differ", DETAIL, beside_published, names=sorted(names))


def _crops_resized_files(spec: StoredSpec) -> bool:
    augment = spec.settings.get("augment")
    crops = augment["crop"] < 1 if isinstance(augment, dict) else bool(augment)
    return crops and "image_size" in spec.dataset.options
