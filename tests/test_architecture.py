"""The rules of docs/architecture.md that a program can check."""

import ast
import importlib.util
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest
from support import REPOSITORY

# Each part may import only those before it in its own folder.
ORDER = {
    "datasets": "core inputs storage base loading split_names own tables text array_checks npz arrays images "
    "builtin catalogue at_hand input_format new_examples",
    "trainables": "metrics store models algorithms code_tracking migration settings spec backend training adaptation "
    "trial tune_trainable trained __init__",
    "analysis": "stats summary render report api __init__",
    "sweeps": "process config planning importing display housekeeping tracking execution cluster launch cli "
    "api __init__",
}
OTHER_FOLDERS = {
    "datasets": (),
    "trainables": ("datasets.",),
    "analysis": ("datasets.", "trainables.store.", "trainables.metrics"),
    "sweeps": ("datasets.", "trainables.", "analysis."),
}
SCRIPTS = {"sweeps.run", "sweeps.__main__", "analysis.make_table", "analysis.make_report"}
MODULES = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts): path
    for folder in ORDER
    for path in (REPOSITORY / folder).rglob("*.py")
}


def imports_of(module):
    """Absolute names, also of imports inside functions."""
    package = f"shiftsweep.{module.rpartition('.')[0]}"
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def own_module(name):
    """The module that an imported name is, or is in."""
    name = name.removeprefix("shiftsweep.")
    candidates = [each for prefix in (name, name.rpartition(".")[0]) for each in (prefix, f"{prefix}.__init__")]
    return next(each for each in candidates if each in MODULES)


IMPORTS = {module: set(imports_of(module)) for module in MODULES}
GRAPH = {
    module: {own_module(name) for name in names if name.startswith("shiftsweep.")} for module, names in IMPORTS.items()
}


def may_import(module, imported):
    (folder, part, *_), (its_folder, its_part, *_) = module.split("."), imported.split(".")
    if module in SCRIPTS:
        return imported == "sweeps.cli.__init__"
    if module == "trainables.trained.finding" and imported == "analysis.summary.best_run":
        return True
    if folder != its_folder:
        return imported.startswith(OTHER_FOLDERS[folder])
    return ORDER[folder].split().index(its_part) <= ORDER[folder].split().index(part)


def test_imports_go_one_way():
    assert [
        (module, each) for module, imported in GRAPH.items() for each in imported if not may_import(module, each)
    ] == []


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def users_of(library):
    return {module for module, names in IMPORTS.items() if any(name.partition(".")[0] == library for name in names)}


@pytest.mark.parametrize(
    ("library", "places"),
    [
        ("ray", ("sweeps.execution.tune.", "trainables.tune_trainable")),
        ("mlflow", ("sweeps.tracking.",)),
        ("optuna", ("sweeps.execution.search_queue",)),
        ("argparse", ("sweeps.cli.",)),
        ("unittest", ("sweeps.execution.tune.private_api",)),
    ],
)
def test_a_library_is_used_in_one_place(library, places):
    assert users_of(library)
    assert [module for module in users_of(library) if not module.startswith(places)] == []


def test_reading_results_needs_no_torch():
    light = ("analysis.", "trainables.store.", "trainables.metrics", "datasets.core.")
    reachable = {module for module in MODULES if module.startswith(light) and module not in SCRIPTS}
    while more := set().union(*map(GRAPH.get, reachable)) - reachable:
        reachable |= more
    # That one imports it only to make an example for a network.
    assert reachable & users_of("torch") == {"datasets.inputs"}
    script = "import sys, shiftsweep.datasets.inputs; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_only_the_layout_names_the_results_folder_s_files():
    def paths_in(module):
        """Text that follows a `/`, or looks like a file's name."""
        for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and isinstance(node.right, ast.Constant):
                yield node.right.value
            elif isinstance(node, ast.Constant) and str(node.value).endswith((".json", ".npz", ".pt")):
                yield node.value

    names = set(paths_in("trainables.store.layout")) - {".json"}
    assert names >= {"runs", "launches", "mlflow.db", "record.json"}
    assert [module for module in MODULES if names & set(paths_in(module))] == ["trainables.store.layout"]


def test_no_module_beside_a_script_shadows_an_importable_one():
    names = {path.stem for folder in ("sweeps", "analysis") for path in (REPOSITORY / folder).glob("[!_]*")}
    assert [name for name in names if name in sys.stdlib_module_names or importlib.util.find_spec(name)] == []
    assert not (REPOSITORY / "datasets" / "__init__.py").exists()
