"""A root file system for an image, taken from this machine so that it needs no registry and no root."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

from twinrun.errors import NodeFault
from twinrun.local.archives import Files, Link, tree

VENV = "/opt/venv"
SITE_PACKAGES = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"

# What vLLM's CPU build and its wheels expect of a system, and the Debian package that has each.
_VLLM_LIBRARIES = {
    "libdl.so.2": "libc6",
    "libgcc_s.so.1": "libgcc-s1",
    "libmvec.so.1": "libc6",
    "libnuma.so.1": "libnuma1",
    "libpthread.so.0": "libc6",
    "librt.so.1": "libc6",
    "libstdc++.so.6": "libstdc++6",
    "libutil.so.1": "libc6",
    "libz.so.1": "zlib1g",
}
_VLLM_PROGRAMS = {"lscpu": "util-linux", "uname": "coreutils"}
_UNUSED_STDLIB = (
    "site-packages",
    "dist-packages",
    "sitecustomize.py",
    "test",
    "idlelib",
    "tkinter",
    "turtledemo",
    "ensurepip",
    "lib2to3",
    "config-3*",
    "_tkinter*",
    "*.opt-[12].pyc",
)


def interpreter() -> Path:
    """The running Python's own program, outside any virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def venv_files() -> Files:
    """An empty virtual environment, which works wherever it is put."""
    return {
        "pyvenv.cfg": f"home = {interpreter().parent}\ninclude-system-site-packages = false\n".encode(),
        "bin/python": Link(str(interpreter())),
        "bin/python3": Link("python"),
        SITE_PACKAGES: None,
    }


def python_root() -> Files:
    """Python, its standard library and a shell. They keep their paths, which programs have compiled in."""
    if sys.platform != "linux":
        raise NodeFault("A local image is made from this machine's own files, which takes Linux.")
    stdlib = Path(sysconfig.get_path("stdlib")).resolve()
    files = tree(stdlib, str(stdlib), _UNUSED_STDLIB)
    basics = {
        str(interpreter()): interpreter(),
        "/bin/sh": _program("sh", "dash"),
        "/usr/bin/env": _program("env", "coreutils"),
    }
    extensions = [Path(name) for name in files if name.endswith(".so")]
    loader_cache = Path("/etc/ld.so.cache")
    return {
        **files,
        **basics,
        **linked([*basics.values(), *extensions]),
        **({str(loader_cache): loader_cache} if loader_cache.exists() else {}),
        **{f"{VENV}/{name}": content for name, content in venv_files().items()},
        "/etc/passwd": b"root:x:0:0:root:/root:/bin/sh\n",
        "/etc/group": b"root:x:0:\n",
        "/etc/nsswitch.conf": b"hosts: files dns\n",
        "/root": None,
        "/tmp": None,
    }


def python_env() -> dict[str, str]:
    # Some Python builds find their own library only through this variable.
    inherited = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    return {"PATH": f"{VENV}/bin:/usr/local/bin:/usr/bin:/bin", "PYTHONUTF8": "1", **inherited}


def vllm_root() -> Files:
    """What vLLM needs beyond `python_root`. Raises if this machine lacks any of it."""
    return libraries() | programs(_VLLM_PROGRAMS)


def libraries() -> Files:
    """Those that compiled wheels expect of a system."""
    listing = _output(_program("ldconfig", "libc-bin"), "-p")
    # The loader takes the first entry of a name.
    known = dict(reversed(re.findall(r"(\S+) \(libc6,x86-64.*\) => (.+)", listing)))
    if missing := {name: package for name, package in _VLLM_LIBRARIES.items() if name not in known}:
        raise _lacking(missing)
    files = {known[name]: Path(known[name]) for name in _VLLM_LIBRARIES}
    return {**files, **linked(files.values())}


def programs(packages: Mapping[str, str], folder: str = "/usr/bin") -> Files:
    """These programs and their libraries. Each is given with the Debian package that has it."""
    files = {f"{folder}/{name}": _program(name, package) for name, package in packages.items()}
    return {**files, **linked(files.values())}


def installed(requirements: Iterable[str]) -> Files:
    """These distributions and all that they need, as installed here, placed in an image's `VENV`."""
    files: Files = {}
    pending, seen = [Requirement(text) for text in requirements], set()
    while pending:
        wanted = pending.pop()
        found, extras = distribution(wanted.name), frozenset({"", *wanted.extras})
        if (found.name, extras) in seen:
            continue
        seen.add((found.name, extras))
        for needed in map(Requirement, found.requires or []):
            if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras):
                pending.append(needed)
        # What lies outside site-packages is scripts, which name this machine's Python.
        for file in found.files or []:
            if file.parts[0] != ".." and (path := Path(file.locate())).is_file():
                files[f"{VENV}/{SITE_PACKAGES}/{file}"] = path
    return files


def linked(binaries: Iterable[Path]) -> Files:
    listing = _output(_program("ldd", "libc-bin"), *binaries)
    paths = re.findall(r"^\t(?:\S+ => )?(/.+) \(0x", listing, re.MULTILINE)
    return {os.path.normpath(path): Path(path).resolve() for path in paths}


def _program(name: str, package: str) -> Path:
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    if not found:
        raise _lacking({name: package})
    return Path(found)


def _output(*command: Path | str) -> str:
    # ldd exits 1 when one of its files is static, and still lists the others.
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def _lacking(packages: dict[str, str]) -> NodeFault:
    return NodeFault(
        f"A local vLLM needs {', '.join(packages)}, which this machine lacks. "
        f"On Debian or Ubuntu: apt-get install {' '.join(sorted(set(packages.values())))}"
    )
