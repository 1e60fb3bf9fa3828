"""Does the job in `job.json` under an arm's own Python, with the standard library alone."""

from __future__ import annotations

import base64
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import site
import sys
import sysconfig
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

HERE = Path(__file__).parent
# The variables that can reach a model's arithmetic. An arm is given its GPUs anew at each start.
NUMERIC = re.compile(
    r"(?!.*_VISIBLE_DEVICES$)"
    r"(VLLM|CUDA|CUBLAS|CUDNN|CUTE|NV|NCCL|TORCH|PYTORCH|TRITON|FLASH|DG_"
    r"|OMP_|KMP_|MKL|DNNL|ONEDNN|ATEN|LD_|PYTHON)"
)


def package_folder(name: str) -> Path | None:
    """Where this Python would import the package from, found without importing it."""
    spec = importlib.util.find_spec(name)
    folders = list(spec.submodule_search_locations or []) if spec else []
    return Path(folders[0]) if folders else None


def locate(path: str) -> Path | None:
    package, _, rest = path.partition("/")
    folder = package_folder(package)
    return folder / rest if folder else None


def is_outside(path: str) -> bool:
    return path.startswith(("/", "./"))


def content(path: str) -> bytes | None:
    if is_outside(path):
        return b"" if os.path.exists(path) else None  # noqa: PTH110
    file = locate(path)
    return file.read_bytes() if file and file.is_file() else None


def version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def report(event: dict[str, Any]) -> None:
    with (HERE / "events.jsonl").open("a") as file:
        file.write(json.dumps(event) + "\n")


def loose_sources(distributions: list[Path]) -> Iterator[tuple[str, int, int]]:
    """The Python files that can change while no version does."""
    folders = list(filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep)))
    for record in filter(Path.is_file, (each / "direct_url.json" for each in distributions)):
        origin = json.loads(record.read_bytes())
        if origin.get("dir_info", {}).get("editable"):
            folders.append(unquote(urlsplit(origin["url"]).path))
    for parent, children, names in (level for folder in folders for level in os.walk(folder)):
        children[:] = [] if "pyvenv.cfg" in names else [name for name in children if name.isidentifier()]
        for file in filter(Path.is_file, (Path(parent, name) for name in names if name.endswith(".py"))):
            yield str(file), file.stat().st_size, file.stat().st_mtime_ns


def surroundings() -> str:
    distributions = [path for folder in sys.path for path in Path(folder).glob("*.dist-info")]
    installed = sorted(path.name for path in distributions), sorted(loose_sources(distributions))
    variables = sorted(pair for pair in os.environ.items() if NUMERIC.match(pair[0]))
    return hashlib.sha256(json.dumps([sys.version, installed, variables]).encode()).hexdigest()


def installed() -> dict[str, str]:
    """Of two copies, the one that is earlier on the path counts."""
    folders = [path for folder in reversed(sys.path) for path in Path(folder).glob("*.dist-info")]
    named = (path.stem.partition("-") for path in folders)
    return {re.sub(r"[_.]+", "-", name).lower(): version for name, _, version in named}


def processor() -> str:
    about = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    facts = set(re.findall(r"^(?:model|flags|Features|CPU part)\b.*", about, re.MULTILINE))
    return hashlib.sha256(json.dumps([sorted(facts), os.cpu_count()]).encode()).hexdigest()


def imports() -> list[str]:
    """The user's own site is on the path only once it exists."""
    folders = [*sys.path, *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    return [str(Path(folder).absolute()) for folder in folders if Path(folder).resolve() != HERE.resolve()]


def survey(job: dict[str, Any]) -> None:
    packages = {"vllm", *(path.partition("/")[0] for path in job["paths"] if not is_outside(path))}
    folders = {name: package_folder(name) for name in packages}
    files = {path: content(path) for path in job["paths"]}
    report(
        {
            "folders": {name: str(folder) for name, folder in folders.items() if folder},
            "files": {
                p: None if data is None else base64.b64encode(data).decode() for p, data in files.items()
            },
            "versions": {name: version(name) for name in job["distributions"]},
            "surroundings": surroundings(),
            "processor": processor(),
            "installed": installed(),
            # Each container has a name of its own.
            "variables": {name: value for name, value in os.environ.items() if name != "HOSTNAME"},
            "imports": imports(),
            "launchers": [*filter(os.path.isabs, vllm_command()), str(Path(sys.prefix, "pyvenv.cfg"))],
        }
    )


def rewrite(job: dict[str, Any]) -> None:
    touched = []
    for path, data in job["files"].items():
        file = locate(path)
        if file is None:
            sys.exit(f"There is no package to hold {path}")
        # Bytecode that is not checked against its source would hide the patch.
        for stale in file.parent.glob(f"__pycache__/{file.stem}.*.pyc"):
            stale.unlink()
            touched.append(stale)
        touched.append(file)
        mode = file.stat().st_mode if file.exists() else 0o644
        # Never written in place: it may be read-only, or a link to another file.
        file.unlink(missing_ok=True)
        if data is not None:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(base64.b64decode(data))
            file.chmod(mode)
    write_layer({file.parent.resolve() / file.name for file in touched})


def write_layer(files: set[Path]) -> None:
    """An image's layer gives each folder its owner and mode anew, and marks a file that has gone."""
    folders = {folder for file in files for folder in file.parents if folder.name}
    with tarfile.open(HERE / "layer.tar", "w") as layer:
        for path in sorted(files | folders):
            if path.exists():
                layer.add(path, recursive=False)
            elif path.parent.exists():
                layer.addfile(tarfile.TarInfo(str(path.with_name(f".wh.{path.name}")).lstrip("/")))


def vllm_command() -> list[str]:
    """The `vllm` script, which vllm-omni may replace, under this Python whichever its first line names."""
    folders = [str(Path(sys.executable).parent), sysconfig.get_path("scripts"), os.getenv("PATH", "")]
    script = shutil.which("vllm", path=os.pathsep.join(folders))
    if script and b"import " in Path(script).read_bytes():
        return [sys.executable, script]
    return [sys.executable, "-m", "vllm.entrypoints.cli.main"]


def launch(job: dict[str, Any]) -> None:
    files = {path: content(path) for path in job["watch"]}
    report({"read_back": {p: None if d is None else hashlib.sha256(d).hexdigest() for p, d in files.items()}})
    if job["watch"] or job["inside"]:
        os.environ["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(HERE / "site"), os.getenv("PYTHONPATH")])
        )
    for name, value in job["defaults"].items():
        os.environ.setdefault(name, value)
    # vLLM starts helpers with `python -m`, which would prefer a source checkout in the working folder.
    os.environ["PYTHONSAFEPATH"] = "1"
    os.environ["PYTHONUNBUFFERED"] = "1"
    command = [sys.executable, str(HERE / "probe.py")] if job["probe"] else [*vllm_command(), *job["args"]]
    os.execv(command[0], command)


if __name__ == "__main__":
    given = json.loads((HERE / "job.json").read_text())
    {"survey": survey, "rewrite": rewrite, "launch": launch}[given["do"]](given)
