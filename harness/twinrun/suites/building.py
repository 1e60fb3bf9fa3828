"""Have each plug-in make its suites, and hold what it made to the protocol."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from twinrun.errors import BadInput, TwinrunError
from twinrun.records.specs import SuiteSpec, installed, kind_of, listed_as
from twinrun.records.values import repeated
from twinrun.suites.asking import allow_open_files
from twinrun.suites.base import Script, Suite
from twinrun.suites.context import RunSettings, SuiteContext
from twinrun.suites.plugin import ScriptPlugin, SuitePlugin

_MEMBERS = [name for name in vars(Suite) if not name.startswith("_")]


def build_suites(
    specs: Sequence[SuiteSpec], workplace: RunSettings, say: Callable[[str], None], *, on_gpus: bool = False
) -> list[Suite]:
    return suites_of(specs, SuiteContext(workplace, say, on_gpus=on_gpus))


def suites_of(specs: Sequence[SuiteSpec], context: SuiteContext) -> list[Suite]:
    """In the order of their specs, with data and prompts ready. One spec may give several, or none."""
    allow_open_files()
    in_turn = sorted(range(len(specs)), key=lambda index: _plugin(specs[index]).builds_last)
    built = {index: _build(specs[index], context) for index in in_turn}
    suites = [suite for index in sorted(built) for suite in built[index]]
    if twice := repeated(suite.name for suite in suites):
        raise BadInput(f"Two suites are named {twice}. Give the task in the file another name.")
    return suites


def script_of(spec: SuiteSpec, context: SuiteContext) -> Script:
    plugin = kind_of(spec.name)
    if not isinstance(plugin, ScriptPlugin):
        raise BadInput(f"The suite {spec.name} runs no script.")
    with _blaming(spec):
        return plugin.build(spec, context)


def require_suite(spec: SuiteSpec) -> None:
    """Refuse a name that is no suite, without loading any data."""
    if isinstance(plugin := kind_of(spec.name), SuitePlugin):
        with _blaming(spec):
            plugin.check(spec)


def _plugin(spec: SuiteSpec) -> SuitePlugin:
    if not isinstance(plugin := kind_of(spec.name), SuitePlugin):
        raise BadInput(f"{spec.name} asks no server, so it cannot run among other suites.")
    return plugin


def _build(spec: SuiteSpec, context: SuiteContext) -> list[Suite]:
    plugin = _plugin(spec)
    with _blaming(spec):
        built = plugin.build(spec, context)
    suites = list(built) if isinstance(built, Sequence) else [built]
    if not (suites or context.by_default):
        raise BadInput(f"The suite {spec.name} has nothing to ask in this run. Leave it out.")
    for suite in suites:
        if flaw := _flaw(suite, None if plugin.takes_other_names else spec.name):
            raise BadInput(f"The suite {spec.name} of {installed(spec.name).entry.distribution} {flaw}.")
    return suites


def _flaw(suite: Suite, name: str | None) -> str | None:
    if absent := [member for member in _MEMBERS if not hasattr(suite, member)]:
        return f"has no `{absent[0]}`"
    if name and listed_as(suite.name) != name:
        return f"calls itself `{suite.name}`, and must be `{name}` or `{name}-PART`"
    if not suite.questions:
        return "has no questions"
    if twice := repeated([*suite.questions, *suite.spare_questions]):
        return f"has two questions named `{twice}`"
    if suite.metrics and not any(metric.primary for metric in suite.metrics):
        return "has no primary metric"
    return None


@contextmanager
def _blaming(spec: SuiteSpec) -> Iterator[None]:
    try:
        yield
    except TwinrunError:
        raise
    except Exception as error:
        if (entry := installed(spec.name).entry).built_in:
            raise
        raise BadInput(
            f"The suite {spec.name} of {entry.distribution} {entry.version} cannot be prepared: "
            f"{type(error).__name__}: {error}"
        ) from error
