"""The folder that carries a job to the agent inside an arm, and the agent's replies."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinrun.errors import BadInput, NodeFault, NodeUnfit
from twinrun.runtimes.base import Build, Event, Files, Launch

FOLDER = "twinrun-job"
AGENT = "agent.py"
EVENTS = "events.jsonl"
SITE = "site"
LAYER = "layer.tar"

_INSIDE = Path(__file__).parent / "inside"
_CHANNELS = "channels.py"
_SHARED = ("checkpoints/folders.py", "checkpoints/hub.py", "errors.py", "files/text.py")
# With vLLM's own limit, they would end a start after ten minutes or less, whatever twinrun allows.
_OMNI_START_LIMITS = ("--init-timeout", "--stage-init-timeout")
# A node that cannot reach the hub is no worse for it, and another may hold the checkpoint.
_ERRORS = {"BadInput": BadInput, "NodeUnfit": NodeUnfit, "Unreachable": NodeUnfit}

Job = dict[str, bytes]


def survey(paths: Sequence[str], distributions: Sequence[str]) -> Job:
    return _job(do="survey", paths=list(paths), distributions=list(distributions))


def rewrite(files: Files) -> Job:
    return _job(do="rewrite", files=encoded(files))


def encoded(files: Files) -> dict[str, str | None]:
    return {path: None if data is None else base64.b64encode(data).decode() for path, data in files.items()}


def start(launch: Launch, checkpoint: str, host: str, port: int) -> Job:
    args = ["serve", checkpoint, *launch.args, "--host", host, "--port", str(port)]
    defaults = {}
    if launch.start_timeout:
        seconds = str(math.ceil(launch.start_timeout))
        defaults["VLLM_ENGINE_READY_TIMEOUT_S"] = seconds
        flags = {word.partition("=")[0].replace("_", "-") for word in launch.args}
        if "--omni" in flags:
            args += [word for flag in _OMNI_START_LIMITS if flag not in flags for word in (flag, seconds)]
    probing = launch.probe is not None
    inside = sorted({Path(path).parts[0].removesuffix(".py") for path in launch.inside})
    return {
        **_job(
            do="launch", args=args, defaults=defaults, probe=probing, watch=dict(launch.watch), inside=inside
        ),
        **{f"{SITE}/{path}": code for path, code in launch.inside.items()},
        f"{SITE}/twinrun_arm.py": (_INSIDE / "arm.py").read_bytes(),
        f"{SITE}/sitecustomize.py": (_INSIDE / "witness.py").read_bytes(),
        _CHANNELS: (_INSIDE / _CHANNELS).read_bytes(),
        "probe.py": launch.probe or b"",
    }


def relay_command(port: int) -> list[str]:
    """For a container that `start` began. The flags keep the arm's own packages and hooks out of it."""
    return ["python3", "-I", "-S", f"/{FOLDER}/{_CHANNELS}", str(port)]


def query(do: str, given: Mapping[str, object]) -> Job:
    shared = {f"twinrun/{name}": (_INSIDE.parents[1] / name).read_bytes() for name in _SHARED}
    # Empty, since the real ones import what a node lacks.
    packages = {str(Path(name).with_name("__init__.py")): b"" for name in shared}
    return {**_job(do=do, **given), **shared, **packages, AGENT: (_INSIDE / "queries.py").read_bytes()}


def write(job: Job, folder: Path) -> None:
    for name, data in job.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def answer(events: Sequence[Event]) -> Any:
    """To a `query`."""
    (event,) = events
    if "error" in event:
        raise _ERRORS.get(event["error"], NodeFault)(event["message"])
    return event["answer"]


def read_events(data: bytes) -> list[Event]:
    """A last line without its end is still being written."""
    return [json.loads(line) for line in data.split(b"\n")[:-1]]


def surveyed(build: Build, events: Sequence[Event]) -> Build:
    (found,) = events
    if "vllm" not in found["folders"]:
        raise BadInput(f"The Python of {build.name} has no vLLM. Check the image's name.")
    files = {path: None if data is None else base64.b64decode(data) for path, data in found["files"].items()}
    facts = {
        name: found[name] for name in ("versions", "surroundings", "processor", "installed", "variables")
    }
    return replace(build, files=files, packages=found["folders"], **facts)


def _job(**fields: object) -> Job:
    return {AGENT: (_INSIDE / AGENT).read_bytes(), EVENTS: b"", "job.json": json.dumps(fields).encode()}
