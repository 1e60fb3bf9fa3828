"""A file before and after a patch, and which of its code differs."""

import ast
import copy
import difflib
import functools
import hashlib
import importlib.util
import itertools
import symtable
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

_BLOCKS, _CLAUSES = ("body", "orelse", "finalbody"), ("handlers", "cases")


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
    lines: Mapping[str, list[int]] = field(default_factory=dict)
    """For each of those functions, the lines of the patched file at which a stretch of changes begins."""
    only_imports_more: bool = False
    """Whether all that differs outside the functions is that names are imported which only new code uses."""

    @property
    def beyond_functions(self) -> bool:
        return self.module_level and not self.only_imports_more


@functools.lru_cache(maxsize=256)
def changed_code(change: FileChange) -> ChangedCode:
    """Comments, docstrings and layout are not code."""
    if change.after is None or not change.path.endswith(".py"):
        return ChangedCode([], module_level=True)
    try:
        old, new = _Outline(change.before or b""), _Outline(change.after)
        found = {name: _changed(old.functions.get(name, []), own) for name, own in new.functions.items()}
        lines = {name: begin for name, each in found.items() if (begin := sorted(set(each)))}
        more = _only_imports_more(old, new)
    except (SyntaxError, ValueError, RecursionError):
        return ChangedCode([], module_level=True)
    gone = any(len(own) > len(new.functions.get(name, [])) for name, own in old.functions.items())
    return ChangedCode(list(lines), old.rest != new.rest or gone, lines, more and not gone)


def _only_imports_more(old: "_Outline", new: "_Outline") -> bool:
    """A name that was in use changes old code, and one that nothing uses is there for its side effects."""
    kept = [each for each in new.imports if each in old.imports]
    if old.without_imports != new.without_imports or kept != old.imports:
        return False
    added = [each for each in new.imports if each not in kept and each.origin != "__future__"]
    # `import a.b` leaves `a` the package that it was.
    bound = [each for each in added if not any(each.binds_as(other) for other in old.imports)]
    taken = old.globals() if bound else set()
    return all(each.name in new.names for each in added) and not any(each.name in taken for each in bound)


def _changed(old: Sequence[ast.stmt], new: Sequence[ast.stmt]) -> Iterator[int]:
    """Statements that were only removed are stood for by the one that follows them, or else the last."""
    matcher = difflib.SequenceMatcher(None, list(map(_head, old)), list(map(_head, new)), autojunk=False)
    for operation, old_start, old_end, start, end in matcher.get_opcodes():
        if operation == "delete" and new:
            yield new[min(start, len(new) - 1)].lineno
        for at, statement in enumerate(new[start:end]):
            # A statement with blocks may leave the function, and so ends a stretch.
            if operation != "equal" and (at == 0 or _blocks(new[start + at - 1])):
                yield statement.lineno
            was = old[old_start + at] if old_start + at < old_end else None
            former = _blocks(was) if was and type(was) is type(statement) else []
            for before, after in itertools.zip_longest(former, _blocks(statement), fillvalue=()):
                yield from [statement.lineno] if before and not after else _changed(before, after)


def _blocks(statement: ast.stmt) -> list[Sequence[ast.stmt]]:
    own = [getattr(statement, name) for name in _BLOCKS if hasattr(statement, name)]
    return own + [clause.body for name in _CLAUSES for clause in getattr(statement, name, [])]


def _head(node: ast.AST) -> str:
    """A statement without its blocks."""
    bare = copy.copy(node)
    vars(bare).update({name: [] for name in _BLOCKS if hasattr(node, name)})
    vars(bare).update({name: list(map(_head, vars(node)[name])) for name in _CLAUSES if hasattr(node, name)})
    return ast.dump(bare)


@dataclass(frozen=True)
class _Import:
    origin: str
    """What follows `from`, if anything does."""
    target: str
    alias: str | None

    @property
    def name(self) -> str:
        return self.alias or self.target.partition(".")[0]

    def binds_as(self, other: "_Import") -> bool:
        return self.name == other.name and not (self.origin or self.alias or other.origin or other.alias)


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[_Import]:
    origin = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else ""
    return (_Import(origin, alias.name, alias.asname) for alias in node.names)


def _globals(scope: symtable.SymbolTable) -> set[str]:
    own = {
        each.get_name() for each in scope.get_symbols() if each.is_global() or scope.get_type() == "module"
    }
    return own.union(*map(_globals, scope.get_children()))


class _Outline(ast.NodeTransformer):
    """A module, split into its outermost functions and the rest."""

    def __init__(self, source: bytes) -> None:
        # A name may be defined twice, as a property and its setter are.
        self.functions: defaultdict[str, list[ast.stmt]] = defaultdict(list)
        self._classes: list[str] = []
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        self._source = source
        self.names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        tree = self.visit(_WithoutDocstrings().visit(tree))
        self.rest = ast.dump(tree)
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        self.imports = [each for node in imports for each in _imports(node)]
        self.without_imports = [ast.dump(node) for node in tree.body if node not in imports]

    def globals(self) -> set[str]:
        """The names that it binds or looks up in the module, builtins among them."""
        with warnings.catch_warnings(action="ignore"):
            return _globals(symtable.symtable(importlib.util.decode_source(self._source), "", "exec"))

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self._classes.append(node.name)
        self.generic_visit(node)
        self._classes.pop()
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.functions[".".join([*self._classes, node.name])].append(node)

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> None:
        self.visit_FunctionDef(node)


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str) else node
