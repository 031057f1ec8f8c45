"""Run settings that say where and how a run trains. They change no number beyond rounding, and stay out of its key."""

from typing import Literal

from pydantic import Field, field_validator

from ...datasets.core.options import Options
from ...trainables.settings import Settings
from ...trainables.store.records import KeepWeights


class Resources(Options):
    cpu: float = Field(1, ge=0.01, le=4096)
    """Cores for one run."""
    gpu: float = Field(1, ge=0)
    """A run's share of one GPU. Where there is none, runs use the CPU."""

    @field_validator("cpu")
    @classmethod
    def _whole_above_one(cls, cpu: float) -> float:
        if cpu > 1 and not cpu.is_integer():
            raise ValueError("more than one CPU must be a whole number")
        return cpu

    @field_validator("gpu")
    @classmethod
    def _one_card(cls, gpu: float) -> float:
        if gpu > 1 or 0 < gpu < 0.01:
            raise ValueError("a run takes 0 GPUs, or a share of one from 0.01 to 1")
        return gpu


class Placement(Options):
    resources: Resources = Resources(cpu=1, gpu=1)
    """What each run reserves."""
    checkpoint_seconds: float = Field(60, ge=0)
    """Seconds between checkpoints, and so the most that a kill can lose."""
    stall_seconds: float = Field(300, gt=0)
    """A run fails once no step or batch has ended for this long, and for 20 times its own longest wait."""
    keep_state: bool | Literal["auto"] = "auto"
    """Keep the optimizer's state of a finished run, so that more `max_steps` continues it. `auto`: if there is room."""
    keep_weights: KeepWeights = "all"
    """Whose weights stay: those of `all` runs, of the runs that are `selected` for the table, or `none`."""
    stack_size: int = Field(1, ge=1, le=128)
    """The most runs of a small model that train as one stack, which is faster but rounds in its own way."""
    resident_data: bool | Literal["auto"] = "auto"
    """On a GPU, keep the data in its memory. `auto` keeps what fits in a quarter of the run's share."""
    cuda_graphs: bool | Literal["auto"] = "auto"
    """On a GPU, replay each step as a CUDA graph. `auto`: for a built-in model that is small, or in mixed precision."""
    compile: bool | Literal["auto"] = "auto"
    """On a GPU, compile the network's body. `auto`: for a built-in model that trains long enough to repay it."""


RUN_KEYS = ("model", "train_envs", "valid_envs", "test_envs", *Settings.model_fields, *Placement.model_fields)
"""Every run setting that a block may hold."""
NAME_OR_BLOCK = ("model", "lr_schedule", "average", "adapt")
"""The run settings for which `NAME` stands for `{use: NAME}`."""
