"""Which files of a repository can be patched in an installed package, and which cannot."""

import re
from pathlib import PurePosixPath

PACKAGES = ("vllm", "vllm_omni")

_ABOVE = re.compile(rf".*/(?=({'|'.join(PACKAGES)})/)")
_NOT_INSTALLED = {"benchmarks", "doc", "docs", "examples", "recipes", "scripts", "test", "tests", "tools"}
_PROSE = re.compile(r".*\.(md|rst)|(LICENSE|NOTICE|DCO|CODEOWNERS)[^/]*", re.IGNORECASE)
_DEVELOPMENT_REQUIREMENTS = re.compile(r"requirements[/-](.*[-_])?(tests?|docs|lint|dev)\b.*")
_BUILD = re.compile(
    r"(csrc|cmake|docker|requirements|rust|third_party)/.*"
    r"|setup\.(py|cfg)|pyproject\.toml|MANIFEST\.in|Makefile|\.gitmodules|(Dockerfile|requirements)[^/]*"
    r"|(tools/(.*/)?)?(build|install)[^/]*\.(sh|py)"
)
_COMPILED = re.compile(
    r".*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|hip|inl|rs|pyx|pyc|so|cubin|ptx|cmake)|(.*/)?(CMakeLists\.txt|Cargo\.\w+)"
)

COMPARE_IMAGES = (
    "Leaving it out would test the wrong thing. Build an image with the change, and compare two images: "
    "`twinrun run --before IMAGE --after IMAGE`. If it cannot affect the target, name it with --skip."
)


class Unpatchable(ValueError):
    """Only a build can make this change."""


class Homeless(ValueError):
    """The path starts with no package."""


def from_the_package(path: str) -> str:
    """Without whatever stands above the last folder that is named like one of vLLM's packages."""
    above = _ABOVE.match(path)
    return path[above.end() :] if above else path


def reason_to_skip(path: str) -> str | None:
    """None for a file to patch. Raises ValueError for one that may be neither patched nor left out."""
    parts = path.split("/")
    if {"", ".", ".."} & set(parts) or re.search(r"[\\\x00-\x1f\x7f]|^[A-Za-z]:|^~", path):
        raise ValueError(f"the path {path!r} leaves the package. Give paths such as vllm/config/model.py.")
    if _PROSE.fullmatch(path):
        return "it is documentation"
    if _DEVELOPMENT_REQUIREMENTS.fullmatch(path):
        return "it serves development only"
    outside = parts[0] in _NOT_INSTALLED or parts[0].startswith(".")
    if _BUILD.fullmatch(path) or (_COMPILED.fullmatch(path) and not outside):
        raise Unpatchable(f"{path} is compiled code or part of the build. {COMPARE_IMAGES}")
    if outside or (len(parts) == 1 and PurePosixPath(path).suffix in (".yaml", ".yml", ".toml", ".ini")):
        return "it is not part of the installed package"
    if len(parts) == 1 or not parts[0].isidentifier():
        raise Homeless(
            f"{path} is not inside a package. Start with the package's name, as in vllm/config/model.py."
        )
    return None
