"""Records which patched files are used and which changed functions and lines run.

It is an arm's `sitecustomize`, so it runs in each of the server's processes. Both arms get it.
It also imports the code that the suites bring.
"""

from __future__ import annotations

import ast
import builtins
import functools
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Union

import twinrun_arm

HERE = Path(__file__).parent
JOB = json.loads((HERE.parent / "job.json").read_text())
WATCHED = {path: set(marks) for path, marks in JOB["watch"].items()}
HOOK = "_twinrun_entered"
# vLLM tries these parts on made-up input while it starts, which tests nothing that a suite asks for.
# The model's own dummy run does count: that is where it is traced and captured.
REHEARSALS = {
    *("_dummy_pooler_run", "_dummy_sampler_run", "_get_mm_dummy_batch", "get_dummy_mm_inputs"),
    *("profile_encoder_cache", "warmup", "warmup_kernels"),
}
ENCODER_REHEARSAL = {"profile_run", "embed_multimodal"}
# Compilers that read a function's source and need never call it.
TRITON = re.compile(r"(triton|gluon)\.jit\b")
OTHER_COMPILER = re.compile(r"[\w.]*\b(jit|kernel|prim_func|script)\b")

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
Mark = tuple[str, str]
reported: set[str] = set()
counted: set[Mark] = set()
kernels: dict[tuple[str, str], tuple[str, int]] = {}
"""The watched Triton functions by module and name, each with its file and its first line."""


def report(**event: Any) -> None:
    if (line := json.dumps(event)) not in reported:
        reported.add(line)
        twinrun_arm.report(**event)


def callers() -> set[str]:
    return {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}


def entered(path: str, name: str, rehearsed: bool = False) -> None:
    """`name` is a function's, or that and a line."""
    # Only a Dynamo that ignored the mark below would trace this, and it could not trace the rest.
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    if hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling():  # type: ignore[union-attr]
        return
    if any(onlooker(path, name) for onlooker in twinrun_arm.onlookers) or (path, name) in counted:
        return
    stack = callers()
    if rehearsed or stack & REHEARSALS or stack >= ENCODER_REHEARSAL:
        report(rehearsed=path, name=name)
    else:
        counted.add((path, name))
        report(entered=path, name=name)


# What `torch.compiler.assume_constant_result` does. Dynamo then calls it as it traces, and adds no node.
entered._dynamo_marked_constant = True  # type: ignore[attr-defined]


def functions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, Function]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from functions(child, prefix)


def call(path: str, name: str, beside: ast.stmt) -> ast.stmt:
    statement = ast.parse(f"{HOOK}({path!r}, {name!r})").body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, beside)
    return statement


def watch(path: str, name: str, function: Function) -> None:
    """A call goes to the function's start, and before each statement that is asked for."""
    marks, first = WATCHED[path], function.body[0]
    for node in list(ast.walk(function)):
        for block in (part for _, part in ast.iter_fields(node) if isinstance(part, list)):
            for at, statement in reversed(list(enumerate(block))):
                if isinstance(statement, ast.stmt) and (mark := f"{name}:{statement.lineno}") in marks:
                    block.insert(at, call(path, mark, statement))
    start = [mark for mark in (name, f"{name}:{function.lineno}") if mark in marks]
    place = int(ast.get_docstring(function) is not None)
    function.body[place:place] = [call(path, mark, first) for mark in start]


def instrument(module: str, tree: ast.Module, with_numba: bool) -> None:
    path, blind = MODULES[module], []
    for name, function in functions(tree):
        if name not in WATCHED[path]:
            continue
        decorators = [ast.unparse(node) for node in function.decorator_list]
        # Numba compiles bytecode, and can be applied to a function long after its definition.
        for_numba = with_numba and "." not in name
        if any(map(TRITON.match, decorators)):
            kernels[module, name] = path, function.lineno
        elif for_numba or any(map(OTHER_COMPILER.match, decorators)):
            blind.append(name)
        if not for_numba:
            watch(path, name, function)
    report(watching=path, blind=blind)


@functools.cache
def watch_triton() -> None:
    """What Triton reads while it builds a kernel has run once that very kernel is launched.

    So a helper counts with the kernel that calls it, and a branch that constants rule out never does.
    """
    generator = importlib.import_module("triton.compiler.code_generator").CodeGenerator
    jit = importlib.import_module("triton.runtime.jit").JITFunction
    visit, run = generator.visit, jit.run
    read: set[Mark] = set()
    built: dict[object, set[Mark]] = {}

    def marks_of(function: Any, line: int) -> set[Mark]:
        name = function.fn.__qualname__
        path, first = kernels.get((function.fn.__module__, name), ("", 0))
        return {
            (path, mark) for mark in (name, f"{name}:{first + line - 1}") if mark in WATCHED.get(path, ())
        }

    def visiting(self: Any, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt) and (marks := marks_of(self.jit_fn, getattr(node, "lineno", 1))):
            # Inductor launches its own copy of a kernel that it has traced.
            if "generate_ttir" in callers():
                for mark in marks:
                    entered(*mark)
            else:
                read.update(marks)
        return visit(self, node)

    @functools.wraps(run)
    def running(self: Any, *args: Any, **options: Any) -> Any:
        read.clear()
        kernel = run(self, *args, **options)
        if kernel not in built:
            built[kernel] = read | marks_of(self, 1)
        for mark in built[kernel]:
            entered(*mark, rehearsed=bool(options.get("warmup")))
        return kernel

    generator.visit, jit.run = visiting, running


class Loader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        report(used=MODULES[fullname], sha256=hashlib.sha256(source).hexdigest())
        tree = ast.parse(source, self.path)
        instrument(fullname, tree, bool(re.search(rb"(import|from) numba", source)))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        # Without Triton, vLLM's own decorator of that name leaves the function as it is.
        if kernels and "triton.runtime.jit" in sys.modules:
            watch_triton()


class Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in MODULES:
            return None
        spec: importlib.machinery.ModuleSpec | None = twinrun_arm.found_behind(Finder, name, path, target)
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
    for path in WATCHED
    if path.endswith(".py")
}
DATA_FILES = [path for path in WATCHED if not path.endswith(".py")]

setattr(builtins, HOOK, entered)
sys.meta_path.insert(0, Finder)
if DATA_FILES:
    sys.addaudithook(notice_opening)
for brought in JOB["inside"]:
    importlib.import_module(brought)
run_the_images_own()
