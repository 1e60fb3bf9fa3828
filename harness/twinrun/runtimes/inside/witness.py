"""Records which patched files are used and which changed functions are entered.

It is an arm's `sitecustomize`, so it runs in each of the server's processes. Both arms get it.
"""

from __future__ import annotations

import ast
import builtins
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Union

HERE = Path(__file__).parent
JOB = json.loads((HERE.parent / "job.json").read_text())
HOOK = "_twinrun_entered"
# Any other decorator may compile the function, or read its bytecode.
PLAIN_DECORATORS = {
    *("abstractmethod", "cache", "cached_property", "classmethod", "contextmanager", "inference_mode"),
    *("lru_cache", "no_grad", "override", "property", "setter", "staticmethod"),
}
# These run while a model is built and loaded, before anything is traced or captured.
LOAD_TIME = re.compile(
    r"__(post_)?init__|from_config|get_quant_method|create_weights|.*(load|weight_loader).*"
)

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
reported: set[str] = set()


def report(**event: Any) -> None:
    line = json.dumps(event) + "\n"
    if line not in reported:
        reported.add(line)
        file = os.open(HERE.parent / "events.jsonl", os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, line.encode())
        finally:
            os.close(file)


def entered(path: str, name: str) -> None:
    # Tracing takes the first branch as a constant, so a compiled graph holds nothing of ours.
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    if hasattr(compiler, "is_compiling") and compiler.is_compiling():  # type: ignore[union-attr]
        return
    if path + name not in reported:
        reported.add(path + name)
        report(entered=path, name=name)


def functions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, Function]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from functions(child, prefix)


def is_safe_to_watch(function: Function) -> bool:
    decorators = [ast.unparse(node).partition("(")[0].rpartition(".")[2] for node in function.decorator_list]
    return PLAIN_DECORATORS.issuperset(decorators) and bool(
        JOB["eager"] or LOAD_TIME.fullmatch(function.name)
    )


def watch(path: str, name: str, function: Function) -> None:
    place = int(ast.get_docstring(function) is not None)
    call = ast.parse(f"{HOOK}({path!r}, {name!r})").body[0]
    for node in ast.walk(call):
        ast.copy_location(node, function.body[0])
    function.body.insert(place, call)


def instrument(path: str, tree: ast.Module) -> None:
    """Where a method cannot be watched its class's constructor is: without an instance it cannot run."""
    found = list(functions(tree))
    safe = {name for name, _ in found} - {name for name, node in found if not is_safe_to_watch(node)}
    methods = {name for name, node in found if [arg.arg for arg in node.args.args[:1]] == ["self"]}
    watched = {}
    for name in JOB["watch"][path]:
        constructor = f"{name.rpartition('.')[0]}.__init__"
        if name in safe:
            watched[name] = name
        elif name in methods and constructor in safe:
            watched[name] = constructor
    for name, node in found:
        if name in watched.values():
            watch(path, name, node)
    report(watching=path, through=watched)


class Loader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        path = MODULES[fullname]
        source = self.get_data(self.path)
        report(used=path, sha256=hashlib.sha256(source).hexdigest())
        tree = ast.parse(source, self.path)
        # Numba compiles bytecode, and can be applied to a function long after its definition.
        if not re.search(rb"(import|from) numba", source):
            instrument(path, tree)
        return compile(tree, self.path, "exec", dont_inherit=True)


class Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in MODULES:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not Finder)
        spec = next(filter(None, others), None)
        if spec and spec.origin and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = Loader(name, spec.origin)
        return spec


def notice_opening(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(args[0], int):
        opened = os.path.normpath(os.fsdecode(args[0]))
        for path in DATA_FILES:
            if opened.endswith(f"/{path}"):
                report(used=path)


def run_the_images_own() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [p for p in sys.path if Path(p) != HERE])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


MODULES = {
    path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path
    for path in JOB["watch"]
    if path.endswith(".py")
}
DATA_FILES = [path for path in JOB["watch"] if not path.endswith(".py")]

setattr(builtins, HOOK, entered)
sys.meta_path.insert(0, Finder)
if DATA_FILES:
    sys.addaudithook(notice_opening)
run_the_images_own()
