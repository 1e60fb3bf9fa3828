"""The source of a published release, from the configured package index."""

import re
import subprocess
import sys
from pathlib import Path

import uv
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from twinrun.errors import BadInput, Unreachable
from twinrun.local.cache import Say, built

# What vLLM's images run, so that the same wheel is chosen on any machine.
_IMAGE_PLATFORM = ("--python-version", "3.12", "--python-platform", "x86_64-manylinux_2_39")
_HEAD_BYTES = 4096


def release_source(package: str, version: str, cache: Path, say: Say) -> Path:
    """A folder like site-packages, with the release's text files and none of its compiled ones."""
    name, number = release_name(package, version)
    folder = cache / "releases" / f"{name}-{number}"
    return built(folder, lambda partial: _download(name, number, partial, say), say)


def release_name(package: str, version: str) -> tuple[str, str]:
    """Both as the index spells them."""
    try:
        return canonicalize_name(package, validate=True), str(Version(version))
    except InvalidName as error:
        raise BadInput(f"{package!r} is not the name of a package.") from error
    except InvalidVersion as error:
        raise BadInput(f"{version!r} is not a version. Give one such as 0.29.0.") from error


def _download(name: str, version: str, folder: Path, say: Say) -> None:
    say(f"Downloading {name} {version} (once)")
    # A source distribution would run its own build code here.
    command = [
        uv.find_uv_bin(),
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-cache",
        "--only-binary=:all:",
    ]
    command += ["--color=never", "--python", sys.executable, *_IMAGE_PLATFORM]
    install = subprocess.run(
        [*command, "--target", folder, f"{name}=={version}"], capture_output=True, text=True, errors="replace"
    )
    if install.returncode:
        reason = " ".join(re.sub(r"[^\x20-\x7e]", " ", install.stderr).split())
        if "No space left" in reason:
            raise OSError(reason)
        if "No solution found" in reason and not re.search(r"\b40[13]\b", reason):
            raise BadInput(f"The package index has no Linux wheel of {name} {version}. Check the version.")
        raise Unreachable(
            f"Cannot download {name} {version}: {reason} "
            "Check the network, or name a mirror in UV_DEFAULT_INDEX."
        )
    for path in [path for path in folder.rglob("*") if path.is_file() and _is_binary(path)]:
        path.unlink()


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\0" in file.read(_HEAD_BYTES)
