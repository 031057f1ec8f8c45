"""Python code as plain values, which are the same whatever its comments and layout, and on each version of Python."""

import ast
from typing import Any


def plain_tree(node: Any, docstrings: bool = False) -> Any:
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.JoinedStr):
        # Only some versions put empty pieces into an f-string.
        node = ast.JoinedStr([part for part in node.values if not (isinstance(part, ast.Constant) and not part.value)])
    if isinstance(node, ast.AST):
        fields = {name: plain_tree(value, docstrings) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]
    if isinstance(node, list):
        return [plain_tree(child, docstrings) for child in node if docstrings or not _is_docstring(child)]
    return node


def syntax_of(text: str, docstrings: bool = False) -> Any:
    """Text that is no Python, or that nests too deeply, stands for itself."""
    try:
        return plain_tree(ast.parse(text), docstrings)
    except (SyntaxError, ValueError, RecursionError):
        return text


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
