"""The parts of docs/reference that come from the code. `<!-- reference NAME ARGUMENTS -->` calls the function NAME."""

import argparse
import inspect
import re
import textwrap
from typing import Literal, get_args, get_origin

import yaml
from pydantic_core import to_jsonable_python

from shiftsweep import analysis, sweeps, trainables
from shiftsweep.datasets.base import Dataset
from shiftsweep.datasets.catalogue import DATASETS
from shiftsweep.datasets.core.options import Component, Options
from shiftsweep.datasets.own import DividedData
from shiftsweep.sweeps.cli.commands import _parser
from shiftsweep.sweeps.config.header import Header
from shiftsweep.sweeps.config.placement import Placement
from shiftsweep.sweeps.config.schema import HELP
from shiftsweep.trainables.adaptation import ADAPTERS, Adapter
from shiftsweep.trainables.algorithms import ALGORITHMS, Penalized
from shiftsweep.trainables.models import MODELS
from shiftsweep.trainables.settings import Settings

OPTION_HEADINGS = ["Key", "Default", "Meaning"]


def grid(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |" for line in lines)


def typed(value):
    """As a sweep file would have it."""
    text = yaml.safe_dump([to_jsonable_python(value)], default_flow_style=True, width=10**6, sort_keys=False)
    return re.sub(r"(?:\.0)?e-0?", "e-", text.strip()[1:-1]) if "e-" in text else text.strip()[1:-1]


def sentence(text):
    return " ".join((text or "").split())


def parts_of(annotation):
    yield annotation
    for inner in get_args(annotation):
        yield from parts_of(inner)


def option_rows(kind, prefix=""):
    for name, field in kind.model_fields.items():
        parts = list(parts_of(field.annotation))
        blocks = [part for part in parts if inspect.isclass(part) and issubclass(part, Options)]
        blocks = [block for block in blocks if not issubclass(block, Component)]
        values = [value for part in parts if get_origin(part) is Literal for value in get_args(part)]
        meaning = sentence(field.description)
        if any(f"`{value}`" not in meaning for value in values):
            *others, last = (f"`{value}`" for value in dict.fromkeys(values))
            meaning += f" It may be {', '.join(others)}{' or ' * bool(others)}{last}."
        is_plain = field.default not in (None, (), [], "") and not isinstance(field.default, Options)
        default = "Required" if field.is_required() and name != "name" else ""
        yield [
            f"`{prefix}{name}`",
            f"`{typed(field.default)}`" if is_plain and not field.is_required() else default,
            meaning,
        ]
        for block in blocks:
            yield from option_rows(block, f"{prefix}{name}.{'NAME.' * (name == 'metrics')}")


def top_level():
    blocks = [
        [f"`{name}`", "Required" * (name != "defaults"), HELP[name]] for name in ("datasets", "algorithms", "defaults")
    ]
    return grid(OPTION_HEADINGS, [*blocks, *option_rows(Header)])


def settings():
    named = [
        [f"`{name}`", "`mlp`" * (name == "model"), HELP[name]]
        for name in ("model", "train_envs", "valid_envs", "test_envs")
    ]
    return grid(OPTION_HEADINGS, [*named, *option_rows(Settings)])


def placement():
    return grid(OPTION_HEADINGS, list(option_rows(Placement)))


def options_by_class(kinds):
    """An option that several classes have in the same form stands once."""
    users = {}
    for name, kind in kinds.items():
        for row in option_rows(kind):
            users.setdefault(tuple(row), []).append(name)
    rows = [
        [key, "All" if len(names) == len(kinds) else ", ".join(names), default, meaning]
        for (key, default, meaning), names in users.items()
    ]
    return grid(["Key", "Of", *OPTION_HEADINGS[1:]], rows)


def summary(kind):
    return sentence(inspect.getdoc(kind).split("\n\n")[0])


def models():
    networks = grid(["`use`", "Network"], [[f"`{name}`", summary(kind)] for name, kind in MODELS.items()])
    return f"{networks}\n\n{options_by_class(MODELS)}"


def adapters():
    assert all(issubclass(kind, Adapter) for kind in ADAPTERS.values())
    return options_by_class(ADAPTERS)


def file_formats():
    return options_by_class({name: kind for name, kind in DATASETS.items() if issubclass(kind, DividedData)})


def named_datasets():
    kinds: dict[str, type[Dataset]] = {
        name: kind for name, kind in DATASETS.items() if not issubclass(kind, DividedData)
    }
    rows = [
        [
            f"`{name}`",
            summary(kind),
            ", ".join(f"`{each}`" for each in found) if len(found := kind().environments()) < 9 else "See below",
            ", ".join(f"`{key}: {typed(value)}`" for key, value in kind.defaults.items()),
        ]
        for name, kind in kinds.items()
    ]
    return f"{grid(['Name', 'Data', 'Environments', 'Its defaults'], rows)}\n\n{options_by_class(kinds)}"


def penalty_options():
    return grid(OPTION_HEADINGS, list(option_rows(Penalized)))


def algorithm(name):
    kind = ALGORITHMS[name]
    shared = list(option_rows(Penalized)) if issubclass(kind, Penalized) else []
    spaces = {f"`{option}`": f"`{typed(space)}`" for option, space in kind.search_space.items()}
    rows = [[*row, spaces.get(row[0], "")] for row in option_rows(kind) if row not in shared or row[0] in spaces]
    tables = [grid([*OPTION_HEADINGS, "Search space"], rows)] * bool(rows)
    return "\n\n".join(tables + ["It has all [the options of a penalty](#options-of-a-penalty)."] * bool(shared))


def subcommands(parser, name="shiftsweep"):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._choices_actions:
                inner, full_name = action.choices[choice.dest], f"{name} {choice.dest}"
                yield from list(subcommands(inner, full_name)) or [(full_name, choice.help, inner)]


def commands():
    sections, table_rows = [], []
    for name, purpose, parser in subcommands(_parser()):
        rows = []
        for action in parser._actions:
            if action.dest != "help" and action.help != argparse.SUPPRESS:
                value = action.metavar or (
                    ",".join(action.choices).join("{}") if action.choices else action.dest.upper()
                )
                words = [", ".join(action.option_strings), value * (action.nargs != 0)]
                rows.append([f"`{' '.join(filter(None, words))}`", (action.help or "") % vars(action)])
        text = f"{purpose[0].upper()}{purpose[1:]}."
        if name == "shiftsweep table":
            table_rows = rows
        elif name == "shiftsweep report":
            rows = [row for row in rows if row not in table_rows]
            text += " It takes the options of `table` that choose what is shown, and these:"
        sections += [f"## {name}", text, *[grid(["Argument", "Meaning"], rows)] * bool(rows)]
    return "\n\n".join(sections)


def python():
    sections = []
    for package in (sweeps, analysis, trainables):
        for name in package.__all__:
            function = getattr(package, name)
            bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
            purpose, _, rest = inspect.getdoc(function).partition("\n\n")
            call = textwrap.fill(f"{name}{inspect.Signature(bare)}", 116, subsequent_indent="    ")
            sections += [f"## {package.__name__.removeprefix('shiftsweep.')}.{name}", sentence(purpose)]
            sections.append(f"```text\n{call}\n\n{rest}\n```")
    return "\n\n".join(sections)
