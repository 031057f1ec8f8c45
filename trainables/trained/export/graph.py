"""A trained model as an ONNX graph, which is then tried in onnxruntime against the network itself."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ....datasets.core.errors import InputError
from ...models import Network
from ...models.partial import PartlyTrained, as_plain_layers
from ..model import TrainedModel
from .calibration import as_module
from .preprocessing import token_inputs

OPSET = 18
TOLERANCE = 1e-3
"""Of a logit, as a share of the largest. Runtimes round differently, by about a hundredth of this."""
TRIED_SIZES = (1, 5)
Batch = dict[str, Tensor]


class _Graph(nn.Module):
    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.network = _with_lora_merged(model.network)
        self.calibrate = as_module(model.calibrator) if model.calibrator else None
        self.outputs = ["logits", "probabilities", *["uncalibrated_logits"] * bool(model.calibrator)]

    def forward(self, batch: Batch) -> tuple[Tensor, ...]:
        logits = self.network(_joined(batch))[0].float()
        if self.calibrate is None:
            return logits, logits.softmax(dim=1)
        calibrated = self.calibrate(logits.double())
        return calibrated.float(), calibrated.softmax(dim=1).float(), logits


def _with_lora_merged(network: Network) -> Network:
    if any(isinstance(part, PartlyTrained) for part in network.modules()):
        as_plain_layers(network := deepcopy(network))
    return network


def _joined(batch: Batch) -> Tensor:
    """What the network takes."""
    if "inputs" in batch:
        return batch["inputs"]
    segments = batch["attention_mask"] * (batch.get("token_type_ids", 0) + 1)
    return torch.stack([batch["input_ids"], segments], dim=1)


def _example(model: TrainedModel, count: int) -> Batch:
    if not (text := model.reader.form.text):
        return {"inputs": model.reader.form.kind.example(count)}
    # Their lengths differ, so that there is padding. The fifth is as long as most networks allow.
    tokens = model.preprocess([["a good one " * 4**row] * len(text.columns) for row in range(count)])
    ids, segments = tokens[:, :, tokens[:, 1].any(dim=0)].unbind(dim=1)
    parts = {"input_ids": ids, "attention_mask": segments.sign(), "token_type_ids": (segments - 1).clamp(min=0)}
    return {name: parts[name].contiguous() for name in token_inputs(model.reader)}


def write_graph(model: TrainedModel, path: Path) -> dict[str, dict[str, dict[str, object]]]:
    """Returns the type and the shape of each of its `inputs` and `outputs`."""
    # onnxruntime would otherwise report its use to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    graph, example = _Graph(model).eval(), _example(model, 3)
    free_axes = {0: "batch", 1: "tokens"} if model.reader.form.text else {0: "batch"}
    try:
        with _quiet():
            program = torch.onnx.export(
                graph,
                kwargs={"batch": example},
                input_names=list(example),
                output_names=graph.outputs,
                dynamic_shapes={"batch": dict.fromkeys(example, free_axes)},
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"torch cannot trace this network for a batch of any size: {_first_cause(error)}") from None
    assert program
    _remove_traces(program.model)
    program.save(path)
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        batches = [_example(model, size) for size in TRIED_SIZES]
        outputs = [session.run(None, {name: each.numpy() for name, each in batch.items()}) for batch in batches]
    except Exception as error:
        raise InputError(f"onnxruntime cannot run this network on a batch of any size: {error}") from None
    for batch, found in zip(batches, outputs, strict=True):
        _require_same(model, batch, dict(zip(graph.outputs, found, strict=True)))
    return {
        side: {each.name: {"type": each.type, "shape": each.shape} for each in ends}
        for side, ends in {"inputs": session.get_inputs(), "outputs": session.get_outputs()}.items()
    }


def _require_same(model: TrainedModel, batch: Batch, outputs: dict[str, np.ndarray]) -> None:
    with torch.no_grad():
        expected = model.network(_joined(batch))[0].numpy()
    found = outputs.get("uncalibrated_logits", outputs["logits"])
    gap = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
    if not gap <= TOLERANCE * max(1, np.abs(expected).max()):
        raise InputError(
            f"in ONNX this network gives other logits, by up to {gap:.2g}. It may draw random numbers as it predicts, "
            "or decide something in Python, which a graph cannot hold"
        )


def _remove_traces(model: Any) -> None:
    """The exporter notes where each operation was called, with the paths of the user's files."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    ClearMetadataAndDocStringPass()(model)


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).strip().splitlines()[:2])[:400]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's warnings are about its own workings."""
    silenced = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(silenced)
