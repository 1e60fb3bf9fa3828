"""The Python names of a release as lines of text, and which of them today's code has lost.

`python -m tests.formats.names REVISION` adds a release's names to the list.
"""

import ast
import importlib
import inspect
import re
import sys
from inspect import Parameter
from pathlib import Path
from types import FunctionType, MethodType

import griffe

FILE = Path(__file__).parent / "names.txt"
PACKAGES = {"twinrun": "harness", "twinrun_service": "service"}
_KINDS = {
    griffe.ParameterKind.positional_only: Parameter.POSITIONAL_ONLY,
    griffe.ParameterKind.positional_or_keyword: Parameter.POSITIONAL_OR_KEYWORD,
    griffe.ParameterKind.var_positional: Parameter.VAR_POSITIONAL,
    griffe.ParameterKind.keyword_only: Parameter.KEYWORD_ONLY,
    griffe.ParameterKind.var_keyword: Parameter.VAR_KEYWORD,
}
_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_NO_DEFAULT = re.compile(r"|Field\((?!.*default)\w+=.*")
# What an instance has and its class does not.
_ON_INSTANCES = object()


def of(module):
    """`module`, `module:name` or `module:Class.member`, with the parameters of what can be called."""
    # These are run as scripts under the Python of an arm.
    if module.name == "inside":
        return
    yield module.path
    for name, member in module.members.items():
        if member.is_alias and name not in (module.exports or ()):
            continue
        if member.is_module:
            yield from of(member)
        elif not name.startswith("_"):
            yield from _of_a_name(f"{module.path}:{name}", member)


def _of_a_name(path, member, bound=False):
    if member.is_alias and not bound:
        yield path
    elif member.is_function:
        yield path if _is_a_command(member) else path + _signature(member, bound)
    elif member.is_class:
        members = member.all_members
        yield path + _constructor(members)
        for name, inner in members.items():
            if not name.startswith("_") or (inner.is_function and name.endswith("__") and "init" not in name):
                yield from _of_a_name(f"{path}.{name}", inner, bound=True)
    else:
        yield path


def _constructor(members):
    if "model_config" not in members:
        return _signature(members["__init__"], True) if "__init__" in members else ""
    fields = [
        name if _NO_DEFAULT.fullmatch(str(field.value or "")) else f"{name}=..."
        for name, field in members.items()
        if field.is_attribute and field.annotation and "property" not in field.labels and name[0] != "_"
        if "instance-attribute" in field.labels
    ]
    return f"(*, {', '.join(fields)})" if fields else "()"


def _is_a_command(function):
    """A command is held by its options, in `interface.txt`."""
    return ".cli." in function.path and "typer." in function.source.partition(") -> ")[0]


def _signature(function, bound):
    parameters = list(function.parameters)[bound and "staticmethod" not in function.labels :]
    shown = [
        Parameter(p.name, _KINDS[p.kind], default=Parameter.empty if _has_no_default(p) else ...)
        for p in parameters
    ]
    return str(inspect.Signature(shown)).replace("=Ellipsis", "=...")


def _has_no_default(parameter):
    return parameter.default is None or _KINDS[parameter.kind] in _STARRED


def fault(line):
    """Why a program that relies on this line would fail today, if it would."""
    path, bracket, parameters = line.partition("(")
    module, _, names = path.partition(":")
    try:
        holder, found = None, importlib.import_module(module)
        for name in filter(None, names.split(".")):
            holder, found = found, _member(found, name)
    except (ImportError, AttributeError) as error:
        return str(error)
    if not bracket or found is _ON_INSTANCES:
        return None
    if not callable(found):
        return "it cannot be called"
    # A class that chooses a subclass takes whatever that one takes.
    chooses = isinstance(found, type) and isinstance(vars(found).get("__new__"), staticmethod)
    today = list(
        inspect.signature(MethodType(found.__new__, found) if chooses else found).parameters.values()
    )
    if isinstance(holder, type) and isinstance(inspect.getattr_static(holder, name, None), FunctionType):
        today = today[1:]
    return _refused_call(ast.parse(f"def f({parameters}: ...").body[0].args, inspect.Signature(today))


def _member(holder, name):
    if isinstance(holder, type) and not hasattr(holder, name) and any(_sets(c, name) for c in holder.__mro__):
        return _ON_INSTANCES
    return getattr(holder, name)


def _sets(kind, name):
    constructor = vars(kind).get("__init__")
    assigned = constructor.__code__.co_names if isinstance(constructor, FunctionType) else ()
    if "__getattr__" in vars(kind) and hasattr(kind, "model_construct") and kind.model_fields:
        return hasattr(kind.model_construct(), name) or name in kind.model_fields
    return name in inspect.get_annotations(kind) or name in assigned


def _refused_call(released, today):
    """Tries the fullest call by position, the fullest by name, and the shortest."""
    only, either, named = (
        [each.arg for each in group] for group in (released.posonlyargs, released.args, released.kwonlyargs)
    )
    ordered = only + either
    needed = ordered[: len(ordered) - len(released.defaults)]
    needed_by_name = [name for name, default in zip(named, released.kw_defaults, strict=True) if not default]
    more, other = ["*"] * bool(released.vararg), ["any_other"] * bool(released.kwarg)
    for positions, keywords in [
        (ordered + more, named + other),
        (only, either + named),
        (needed, needed_by_name),
    ]:
        try:
            call = today.bind(*positions, **dict.fromkeys(keywords))
        except TypeError as error:
            return str(error)
        for name, given in call.arguments.items():
            if given in either and given != name:
                return f"the place of {given!r} is taken by {name!r}"
    return None


if __name__ == "__main__":
    lines = set(FILE.read_text().splitlines()) if FILE.exists() else set()
    for package, folder in PACKAGES.items():
        lines.update(of(griffe.load_git(package, ref=sys.argv[1], search_paths=[folder])))
    FILE.write_text("".join(f"{line}\n" for line in sorted(lines)))
