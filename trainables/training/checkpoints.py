"""A run's state as a file, and back: its `checkpoint.pt`, or a state that other runs start from.

The file holds only tensors and plain values, so loading it runs no code. Its field names are part of the results
format. Random streams are not in it, because each is derived from the seed and the step.
"""

import io
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import torch

from ..store.files import is_whole_archive
from ..store.records import HistoryPoint, Reused
from .optimizers import load_moments
from .state import AverageState, BestSoFar, Curves, RuleState, RunState, Snapshot, WeightMean, copy_weights


class DamagedCheckpoint(Exception):
    """It is cut short, corrupted, or another run's."""


def save(state: RunState, key: str, seconds: float, file: IO[bytes]) -> None:
    """`seconds` is the time that the run has taken so far, over all attempts."""
    trainer = state.trainer
    torch.save(
        {
            "key": key,
            "seconds": seconds,
            "step": trainer.step,
            "weights": copy_weights(trainer.network),
            "modules": trainer.modules.state_dict(),
            "module_modes": [module.training for module in trainer.modules.modules()],
            "optimizer": trainer.optimizer.state_dict(),
            "algorithm_state": trainer.algorithm_state,
            "penalty_weight": trainer.penalty_weight,
            "history": [point.to_json() for point in state.curves.points],
            "losses": state.curves.losses,
            "milestones": [_encode_milestone(name, snapshot) for name, snapshot in state.rule.milestones.items()],
            "best": _encode_best(state.rule.best),
            "average": _encode_average(state.average),
            "reused": state.reused and state.reused.to_json(),
            "options": state.options,
            "trained_with": state.trained_with,
        },
        file,
    )


def restore(state: RunState, key: str, path: str, device: torch.device) -> float:
    """Load a checkpoint into `state`, and return its `seconds`. DamagedCheckpoint leaves `state` unchanged."""
    saved, trainer = _load(path, key, device), state.trainer
    trainer.network.load_state_dict(saved["weights"])
    trainer.modules.load_state_dict(saved.get("modules", {}))
    for module, training in zip(trainer.modules.modules(), saved.get("module_modes", [True]), strict=True):
        module.training = training
    load_moments(trainer.optimizer, saved["optimizer"])
    trainer.step = saved["step"]
    trainer.algorithm_state = saved["algorithm_state"]
    trainer.latest_weight = saved["penalty_weight"]
    state.curves = Curves([HistoryPoint.model_validate(point) for point in saved["history"]], saved["losses"])
    milestones = {milestone["name"]: _decode_milestone(milestone) for milestone in saved["milestones"]}
    state.rule = RuleState(milestones, _decode_best(saved["best"]))
    state.average = _decode_average(saved["average"]) if "average" in saved else AverageState()
    state.reused = Reused.model_validate(saved["reused"]) if saved.get("reused") else None
    state.options, state.trained_with = saved.get("options"), saved.get("trained_with")
    return saved["seconds"]


def options_in(key: str, path: str) -> dict[str, Any] | None:
    """`RunState.options`, if the file has them."""
    return _mapped(path, key).get("options")


def _load(path: str, key: str, device: torch.device) -> dict[str, Any]:
    saved = _mapped(path, key)
    milestones = saved.pop("milestones")
    return _copied_to(device, saved) | {"milestones": milestones}


def _mapped(path: str, key: str) -> dict[str, Any]:
    try:
        # torch.load does not check the archive's checksums.
        if is_whole_archive(Path(path)):
            # Mapped, so that the milestones' logits take no memory, here or on the device.
            saved: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
            if saved["key"] == key:
                return saved
    except Exception as error:
        raise DamagedCheckpoint from error
    raise DamagedCheckpoint


def _copied_to(device: torch.device, saved: dict[str, Any]) -> dict[str, Any]:
    """With every tensor on the device, however deep it lies in an algorithm's state."""
    torch.save(saved, buffer := io.BytesIO())
    buffer.seek(0)
    return torch.load(buffer, map_location=device, weights_only=True)


def _encode_milestone(name: str, snapshot: Snapshot) -> dict[str, Any]:
    return {
        "name": name,
        "step": snapshot.step,
        "penalty_weight": snapshot.penalty_weight,
        "scores": snapshot.scores,
        # torch's safe loader refuses NumPy arrays.
        "predictions": {path: torch.from_numpy(array) for path, array in snapshot.predictions.items()},
    }


def _decode_milestone(saved: dict[str, Any]) -> Snapshot:
    predictions = {path: tensor.numpy() for path, tensor in saved["predictions"].items()}
    return Snapshot(saved["step"], saved["penalty_weight"], saved["scores"], predictions)


def _encode_average(average: AverageState) -> dict[str, Any]:
    # Not `dataclasses.asdict`, which would copy every tensor on the device.
    segments = [vars(segment) for segment in average.segments]
    return vars(average) | {"mean": average.mean and vars(average.mean), "segments": segments}


def _decode_average(saved: dict[str, Any]) -> AverageState:
    segments = [WeightMean(**segment) for segment in saved["segments"]]
    mean = WeightMean(**saved["mean"]) if saved["mean"] else None
    return replace(AverageState(**saved), mean=mean, segments=segments)


def _encode_best(best: BestSoFar | None) -> dict[str, Any]:
    if best is None:
        return {}
    return {"step": best.step, "penalty_weight": best.penalty_weight, "loss": best.value, "weights": best.weights}


def _decode_best(saved: dict[str, Any]) -> BestSoFar | None:
    return BestSoFar(saved["step"], saved["penalty_weight"], saved["loss"], saved["weights"]) if saved else None
