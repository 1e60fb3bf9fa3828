"""A file before and after a patch, and which of its code differs."""

import ast
import hashlib
import warnings
from collections import defaultdict
from dataclasses import dataclass


@dataclass(frozen=True)
class FileChange:
    path: str
    before: bytes | None
    after: bytes | None
    """None for a file that is absent."""

    @property
    def sha256_before(self) -> str | None:
        return None if self.before is None else hashlib.sha256(self.before).hexdigest()

    @property
    def sha256_after(self) -> str | None:
        return None if self.after is None else hashlib.sha256(self.after).hexdigest()


@dataclass(frozen=True)
class ChangedCode:
    functions: list[str]
    """The outermost functions of the patched file that are new or differ, such as `Class.method`."""
    module_level: bool
    """Whether anything else differs. It does when a function is gone, or the file is not Python."""


def changed_code(change: FileChange) -> ChangedCode:
    """Comments, docstrings and layout are not code."""
    if change.after is None or not change.path.endswith(".py"):
        return ChangedCode([], module_level=True)
    try:
        old, new = _Outline(change.before or b""), _Outline(change.after)
    except (SyntaxError, ValueError, RecursionError):
        return ChangedCode([], module_level=True)
    return ChangedCode(
        [name for name, forms in new.functions.items() if forms != old.functions.get(name)],
        module_level=old.rest != new.rest or bool(old.functions.keys() - new.functions.keys()),
    )


class _Outline(ast.NodeTransformer):
    """A module, split into its outermost functions and the rest."""

    def __init__(self, source: bytes) -> None:
        # A name may be defined twice, as a property and its setter are.
        self.functions: defaultdict[str, list[str]] = defaultdict(list)
        self._classes: list[str] = []
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        self.rest = ast.dump(self.visit(_WithoutDocstrings().visit(tree)))

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self._classes.append(node.name)
        self.generic_visit(node)
        self._classes.pop()
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.functions[".".join([*self._classes, node.name])].append(ast.dump(node))

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> None:
        self.visit_FunctionDef(node)


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str) else node
