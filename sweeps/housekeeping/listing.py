"""`shiftsweep list`: the sweeps and launches of a results folder, with their disk use."""

import json
import time
from collections import Counter
from typing import Any

from ...analysis.render.formats import aligned
from ...analysis.summary.launches import SHORT_ID, choose_launch, overrides_of
from ...datasets.storage.folders import in_units
from ...trainables.store.layout import RunFile
from ...trainables.store.results import Results
from .inventory import Inventory, Role, files_beneath, used_bytes


def show_list(results: Results, sweep_name: str | None, as_json: bool) -> None:
    # It also refuses a folder with no launch, which is most often a mistyped --results.
    name = choose_launch(results, sweep_name, quiet=True).name
    inventory = Inventory(results)
    sweeps = [each for each in _sweeps(inventory) if sweep_name is None or each["name"] == name]
    folder = _folder(inventory)
    if as_json:
        print(json.dumps({"sweeps": sweeps, "bytes": folder}, indent=1))
        return
    lines = aligned(_rows(sweeps), left=(0, 1, 2, 6))
    kinds = [[f"  {kind}", in_units(size)] for kind, size in folder.items() if size]
    print("\n".join([*lines, "", f"{results.root}: {in_units(sum(folder.values()))}", *aligned(kinds)]))


def _sweeps(inventory: Inventory) -> list[dict[str, Any]]:
    """The last launched first, and so are each one's launches."""
    sizes = {key: used_bytes(files) for key, files in inventory.runs.items()}
    finished = {key for key in sizes if inventory.results.has(key, RunFile.RECORD)}

    def described(keys: set[str], holders: Counter[str]) -> dict[str, int]:
        return {
            "runs": len(keys),
            "finished": len(keys & finished),
            "bytes": sum(sizes.get(key, 0) for key in keys),
            "own_bytes": sum(sizes.get(key, 0) for key in keys if holders[key] == 1),
        }

    by_sweep: dict[str, list[str]] = {}
    for launch_id, launch in sorted(inventory.launches.items(), key=lambda item: -item[1].launched):
        by_sweep.setdefault(launch.name, []).append(launch_id)
    in_launches = Counter(key for keys in inventory.keys.values() for key in keys)
    in_sweeps = Counter(key for launch_ids in by_sweep.values() for key in inventory.listed_by(launch_ids))
    return [
        {
            "name": name,
            **described(inventory.listed_by(launch_ids), in_sweeps),
            "launches": [
                {
                    "id": each,
                    "launched": inventory.launches[each].launched,
                    "overrides": overrides_of(inventory.launches[each]),
                    **described(inventory.keys[each], in_launches),
                }
                for each in launch_ids
            ],
        }
        for name, launch_ids in by_sweep.items()
    ]


def _folder(inventory: Inventory) -> dict[str, int]:
    """The bytes of each kind of file."""
    results = inventory.results
    kinds = {role.value: inventory.files(inventory.runs, role) for role in Role}
    kinds["set aside"] = list(files_beneath(results.set_aside_folder))
    kinds["MLflow"] = [results.mlflow_store, *files_beneath(results.mlflow_artifacts)]
    counted = {path for paths in kinds.values() for path in paths}
    kinds["other"] = [path for path in files_beneath(results.root) if path not in counted]
    return {kind: used_bytes(paths) for kind, paths in kinds.items()}


def _rows(sweeps: list[dict[str, Any]]) -> list[list[str]]:
    def numbers(of: dict[str, Any]) -> list[str]:
        return [f"{of['finished']:,}/{of['runs']:,}", in_units(of["bytes"]), in_units(of["own_bytes"])]

    rows = [["Sweep", "Launch", "Launched", "Finished", "Size", "Unshared", ""]]
    for sweep in sweeps:
        for position, launch in enumerate(sweep["launches"]):
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(launch["launched"]))
            overrides = " ".join(f"--set {text}" for text in launch["overrides"])
            rows.append(["" if position else sweep["name"], launch["id"][:SHORT_ID], when, *numbers(launch), overrides])
        if len(sweep["launches"]) > 1:
            rows.append(["", "all", "", *numbers(sweep), ""])
    return rows
