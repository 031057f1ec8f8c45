"""`export_model`: what an exported folder holds, and how it is written."""

import importlib.util
import json
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ....datasets.core.errors import InputError
from ...store.files import Json
from ..model import TrainedModel
from .calibration import described_calibrator
from .graph import write_graph
from .preprocessing import TOKENIZER, describe, write_tokenizer
from .readme import readme

GRAPH, DESCRIPTION, SCRIPT, README = "model.onnx", "model.json", "predict.py", "README.md"
FILES = (GRAPH, f"{GRAPH}.data", DESCRIPTION, SCRIPT, README, TOKENIZER)
"""Weights of over 2 GB do not fit into the graph's own file."""
FORMAT = "shiftsweep export 1"


def require_onnx() -> None:
    if lacking := [name for name in ("onnx", "onnxscript", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise InputError(
            f"exporting needs {lacking[0]}. In shiftsweep's folder, install it with: pip install -e '.[onnx]'"
        )


def export_model(model: TrainedModel, out: str | Path) -> Path:
    """Write what `load_model` returned, with its calibrator, as a folder that needs no shiftsweep. Returns the folder.

    It replaces an earlier export there, and no other file.
    """
    require_onnx()
    _require_own_files(out := Path(out).expanduser())
    if model.adaptation:
        raise InputError(
            f"run {model.key} adapts to its inputs, so it has no fixed network. Export the run of the plain row, or "
            "use `shiftsweep predict`"
        )
    if model.network.reads_batch or model.network.context_size:
        raise InputError(
            f"run {model.key} predicts from an example and from others of its environment, so no fixed graph gives "
            "its predictions. Use `shiftsweep predict`"
        )
    if model.device.type != "cpu" or model.training:
        raise InputError("a model is exported as `load_model` returns it, so first call `model.cpu().eval()`")
    preprocessing = describe(model.reader)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if model.reader.form.text:
            write_tokenizer(model.reader, folder)
        ends = write_graph(model, folder / GRAPH)
        described = {"format": FORMAT, **_about(model), **ends, "preprocessing": preprocessing}
        (folder / DESCRIPTION).write_text(json.dumps(described, indent=1) + "\n", "utf-8")
        (folder / README).write_text(readme(described), "utf-8")
        shutil.copyfile(Path(__file__).with_name(SCRIPT), folder / SCRIPT)
        out.mkdir(parents=True, exist_ok=True)
        # All go first, so that a failure leaves no graph beside another model's description.
        for name in FILES:
            (out / name).unlink(missing_ok=True)
        for file in sorted(folder.iterdir(), key=lambda file: file.name != DESCRIPTION):
            shutil.move(file, out / file.name)
    return out


def _require_own_files(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and an export is a folder")
    with suppress(OSError, ValueError, TypeError, KeyError):
        if json.loads((out / DESCRIPTION).read_bytes())["format"] == FORMAT:
            return
    if taken := [name for name in FILES if (out / name).exists()]:
        raise InputError(f"{out} already has a {taken[0]}, which would be replaced. Name another folder")


def _about(model: TrainedModel) -> Json:
    spec = model.record.spec
    return {
        "key": model.key,
        "trained": {
            "algorithm": spec.algorithm.class_name,
            "model": spec.model.class_name,
            "environments": spec.train_envs,
            "seed": spec.seed,
            "step": model.record.step,
        },
        "classes": model.classes,
        "calibrator": described_calibrator(model.calibrator) if model.calibrator else None,
    }
