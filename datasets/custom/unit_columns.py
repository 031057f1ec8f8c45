"""Following a sheet's column `unit`, and refusing any other that looks like one."""

from collections.abc import Collection

import pyarrow as pa

from ..core.errors import InputError
from .columns import Annotations, require_clear, tidied, unit_names
from .features import is_added_on_saving
from .sheet import Coded, column_key, text_column
from .units import Known, can_be_units, find_among_groups, find_suspects, unit_refusal


def with_units(
    table: Annotations, not_units: Collection[str], declared: Collection[str], group: str | None
) -> Annotations:
    """`declared` are the columns that the sweep file lists as features."""
    sheet = table.sheet
    cleared = {sheet.names[sheet.position(name, "not_units")] for name in not_units}
    positions = {
        sheet.names[at]: at
        for at in table.other_columns
        if sheet.names[at] and pa.types.is_large_string(sheet.columns[at].type) and not is_added_on_saving(sheet, at)
    }
    columns = {name: sheet.columns[at] for name, at in positions.items()}
    groups, units = (Coded.of_texts(each) if each else None for each in (table.attributes, table.units))
    parts = table.parts * len(groups.values) + groups.codes if groups else table.parts
    known = Known(table.labels.codes, parts, units)
    suspects = find_suspects(columns, known, cleared)
    for name in [] if units else [name for name in positions if name not in cleared]:
        # A column `units` is more often a count, so its values must speak for it.
        is_usual = column_key(name) == "unit" or (column_key(name) == "units" and name in [s.name for s in suspects])
        if is_usual and column_key(name) not in map(column_key, declared):
            column = tidied(sheet.coded(positions[name]), "unit", as_written=False)
            if can_be_units(column, table.parts):
                require_clear(sheet, {"unit": column})
                others = [at for at in table.other_columns if at != positions[name]]
                table = table._replace(units=unit_names(column), other_columns=others)
                return with_units(table, not_units, declared, group)
    if group and table.attributes and (name := sheet.names[sheet.position(group, "columns.group")]) not in cleared:
        cells = text_column(pa.array(table.attributes))
        suspects += find_among_groups(name, cells, columns, known._replace(parts=table.parts))
    if suspects:
        raise InputError(f"{sheet.path}: {unit_refusal('column', suspects)}")
    return table
