"""A run's trajectory: names for its state after each step, which leave out whatever has not acted by then.

Runs that have one name at a step have the same state there, curves included, so only one of them need train that far.
"""

from dataclasses import dataclass
from typing import Any

from ..algorithms import Algorithm
from ..algorithms.traits import traits_of
from ..code_tracking.edited_code import PACKAGE
from ..code_tracking.user_code import PREFIX
from ..settings import ActsOn
from ..spec import NOTHING, Spec
from ..store.records import CodeDigests


@dataclass(frozen=True)
class Trajectory:
    last_steps: dict[str, int]
    """Each name, in the order of training, with the last step for which it holds."""
    any_length: bool
    """No step depends on `max_steps`, so a longer run can continue this one."""

    def name_at(self, step: int) -> str:
        return next(name for name, last in self.last_steps.items() if step <= last)

    def passes(self, name: str, step: int) -> bool:
        """Whether the run comes to the state of that name and step."""
        return step <= self.last_steps.get(name, 0)


def trajectory_of(spec: Spec, code: CodeDigests, conditions: Any = None) -> Trajectory:
    """`conditions` is anything else, as JSON, in which two runs must agree."""
    max_steps = spec.settings.max_steps
    traits = traits_of(spec.algorithm, max_steps)
    spans_the_run = spec.settings.lr_schedule.use not in ("constant", "step")
    any_length = traits.any_length and not (spans_the_run or _is_installed(spec.algorithm, code))
    late = traits.late_options
    on_curves = [(own.name, own.definition.key) for own in spec.settings.own_metrics]

    def name_at(step: int) -> str:
        unused = [option for option, steps in late.items() if step <= steps]
        besides = [spec.unseen_envs, on_curves, code, conditions]
        return spec.identity(ActsOn.LENGTH if any_length else NOTHING, unused, besides=besides)

    ends = sorted({max_steps, *(steps for steps in late.values() if 0 < steps < max_steps)})
    return Trajectory({name_at(step): step for step in ends}, any_length)


def _is_installed(algorithm: Algorithm, code: CodeDigests) -> bool:
    """Its package may have been upgraded since the shorter run, which neither the key nor `code` would show."""
    modules = {kind.__module__ for kind in type(algorithm).__mro__ if kind not in Algorithm.__mro__}
    return any(not (name.startswith((f"{PACKAGE}.", PREFIX)) or name in code) for name in modules)
