"""The error for a name that the results do not have."""

from ...datasets.core.errors import nearest
from ...trainables.store.files import ResultsError


def not_found(what: str, name: str, names: list[str]) -> ResultsError:
    meant = nearest(name, names, abbreviated=True)
    hint = f"; did you mean {meant!r}?" if meant else "."
    return ResultsError(f"there is no {what} {name!r}{hint} There are: {', '.join(names) or 'none'}")
