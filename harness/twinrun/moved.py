"""Where the modules and names of earlier releases are now, and the import hook that leads there."""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# A package takes its modules along. `module:name` is for a name that left its module, or was renamed.
MOVED = {
    "twinrun.artifacts": "twinrun.files.artifacts",
    "twinrun.audio_client": "twinrun.suites.audio.audio_client",
    "twinrun.bisection": "twinrun.runs.bisection",
    "twinrun.bisection:Candidate": "twinrun.records.bisections:Candidate",
    "twinrun.checkpoints": "twinrun.checkpoints.folders",
    "twinrun.checkpoints:fetch_checkpoint": "twinrun.checkpoints.fetching:fetch_checkpoint",
    "twinrun.client": "twinrun.suites.client",
    "twinrun.collapse": "twinrun.suites.collapse",
    "twinrun.commits": "twinrun.github.commits",
    "twinrun.deltas": "twinrun.records.deltas",
    "twinrun.documents": "twinrun.records.documents",
    "twinrun.drafts": "twinrun.fixes.drafts",
    "twinrun.failures": "twinrun.records.failures",
    "twinrun.fixes": "twinrun.fixes.folders",
    "twinrun.github": "twinrun.github.api",
    "twinrun.gpus": "twinrun.runtimes.gpus",
    "twinrun.hub": "twinrun.checkpoints.hub",
    "twinrun.importing": "twinrun.fixes.importing",
    "twinrun.inspection": "twinrun.checkpoints.inspection",
    "twinrun.listening": "twinrun.suites.audio.listening",
    "twinrun.local.checkpoints": "twinrun.checkpoints.local",
    "twinrun.local.problems": "twinrun.suites.problems",
    "twinrun.local.recordings": "twinrun.suites.audio.synthetic",
    "twinrun.nodes": "twinrun.runtimes.docker.nodes",
    "twinrun.proof": "twinrun.runtimes.proof",
    "twinrun.pull_requests": "twinrun.github.pull_requests",
    "twinrun.releases": "twinrun.fixes.releases",
    "twinrun.results": "twinrun.records.results",
    "twinrun.runs.inquiries": "twinrun.runs.questioning",
    "twinrun.runs.inquiries:Inquiry": "twinrun.runs.questioning:Questioning",
    "twinrun.runs.runner:open_runtime": "twinrun.runs.opening:open_runtime",
    "twinrun.runtimes.containers": "twinrun.runtimes.docker.containers",
    "twinrun.runtimes.containers:Listed": "twinrun.runtimes.provider:Started",
    "twinrun.runtimes.docker": "twinrun.runtimes.docker.runtime",
    "twinrun.runtimes.endpoint": "twinrun.runtimes.endpoint.runtime",
    "twinrun.runtimes.engines": "twinrun.runtimes.docker.engines",
    "twinrun.runtimes.errands": "twinrun.runtimes.docker.queries",
    "twinrun.runtimes.errands:Errands": "twinrun.runtimes.docker.queries:Queries",
    "twinrun.runtimes.images": "twinrun.runtimes.docker.images",
    "twinrun.runtimes.inside.errands": "twinrun.runtimes.inside.queries",
    "twinrun.runtimes.jobs:errand": "twinrun.runtimes.jobs:query",
    "twinrun.runtimes.layers": "twinrun.runtimes.docker.layers",
    "twinrun.runtimes.mounts": "twinrun.runtimes.docker.mounts",
    "twinrun.runtimes.networks": "twinrun.runtimes.docker.networks",
    "twinrun.runtimes.node_disk": "twinrun.runtimes.docker.node_disk",
    "twinrun.runtimes.process": "twinrun.runtimes.process.runtime",
    "twinrun.runtimes.relay": "twinrun.runtimes.docker.relay",
    "twinrun.runtimes.running": "twinrun.runtimes.docker.running",
    "twinrun.runtimes.ssh": "twinrun.runtimes.docker.ssh",
    "twinrun.samples": "twinrun.records.samples",
    "twinrun.spool": "twinrun.files.spool",
    "twinrun.suites.catalog": "twinrun.suites.tasks.catalog",
    "twinrun.suites.clips": "twinrun.suites.audio.clips",
    "twinrun.suites.damage": "twinrun.suites.audio.damage",
    "twinrun.suites.gaps": "twinrun.suites.logprobs.gaps",
    "twinrun.suites.instances": "twinrun.suites.tasks.instances",
    "twinrun.suites.loads": "twinrun.suites.loads.suite",
    "twinrun.suites.logprobs": "twinrun.suites.logprobs.suite",
    "twinrun.suites.probe": "twinrun.suites.probe.suite",
    "twinrun.suites.recordings": "twinrun.suites.audio.recordings",
    "twinrun.suites.scorer": "twinrun.suites.audio.scorer",
    "twinrun.suites.scripts": "twinrun.suites.audio.scripts",
    "twinrun.suites.speech": "twinrun.suites.audio.speech",
    "twinrun.suites.tasks": "twinrun.suites.tasks.suite",
    "twinrun.suites.texts": "twinrun.suites.logprobs.texts",
    "twinrun.suites.transcription": "twinrun.suites.audio.transcription",
    "twinrun.targets": "twinrun.records.targets",
    "twinrun.targets:AUDIO_SUITES": "twinrun.suites.audio.plugin:AUDIO_SUITES",
    "twinrun.targets:DEFAULT_SUITES": "twinrun.records.specs:DEFAULT_SUITES",
    "twinrun.targets:Language": "twinrun.suites.audio.options:Language",
    "twinrun.targets:Limit": "twinrun.suites.probe.suite:Limit",
    "twinrun.targets:suite_keys": "twinrun.records.specs:suite_keys",
    "twinrun.text": "twinrun.files.text",
    "twinrun.values": "twinrun.records.values",
    "twinrun.verdicts": "twinrun.records.verdicts",
    "twinrun_service.execution.presence": "twinrun_service.execution.heartbeat",
    "twinrun_service.execution.presence:Presence": "twinrun_service.execution.heartbeat:Heartbeat",
    "twinrun_service.execution.sweeping": "twinrun.runtimes.sweeping",
    "twinrun_service.execution.sweeping:sweep": "twinrun.runs.nodes:sweep",
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def _is_gone(old: str) -> bool:
    """A module that became a package is still there."""
    return old in MOVED and not MOVED[old].startswith(f"{old}.")


def _module_now(old: str) -> str:
    parent, _, child = old.rpartition(".")
    return MOVED[old] if _is_gone(old) else f"{_module_now(parent)}.{child}" if parent else old


def _names_that_left(module: str) -> dict[str, str]:
    names = ((*old.split(":"), new) for old, new in MOVED.items() if ":" in old)
    return {name: new for holder, name, new in names if _module_now(holder) == module}


def _look_elsewhere(module: str, name: str) -> Any:
    if new := _names_that_left(module).get(name):
        holder, _, name = new.partition(":")
        return getattr(importlib.import_module(holder), name)
    # `from package import child` asks for the attribute before it imports the child.
    if module in MOVED and not name.startswith("_") and not _is_child(module, name):
        return getattr(importlib.import_module(MOVED[module]), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _is_child(package: str, name: str) -> bool:
    return PathFinder.find_spec(f"{package}.{name}", sys.modules[package].__path__) is not None


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        if not name.startswith(("twinrun.", "twinrun_service.")):
            return None
        if (now := _module_now(name)) != name:
            return ModuleSpec(name, self, loader_state=now)  # type: ignore[arg-type]
        if not (name in MOVED or _names_that_left(name)) or not (spec := PathFinder.find_spec(name, path)):
            return None
        spec.loader.create_module = _with_fallback  # type: ignore[union-attr, method-assign]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        """The old path gives the very same module, so that classes and state are not doubled."""
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


def _with_fallback(spec: ModuleSpec) -> ModuleType:
    module = ModuleType(spec.name)
    vars(module)["__getattr__"] = partial(_look_elsewhere, spec.name)
    return module
