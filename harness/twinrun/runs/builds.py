"""The images of a pull request that no patch can carry: build them, and check that they are its commits."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from twinrun import redaction
from twinrun.errors import BadInput, Inconclusive, ProofFailed
from twinrun.github.pull_requests import PullRequest
from twinrun.records.results import Role
from twinrun.records.targets import is_endpoint
from twinrun.runs.workplace import Workplace
from twinrun.runtimes.base import Build

UNSEEN = "The pull request was tested as an image, so twinrun cannot tell whether its changed code ran."

_UNBUILT = "the build of "
# vLLM takes hours to compile without a cache.
_LONGEST_BUILD_S = 12 * 3600
_POLL_S = 0.1
_TAIL_BYTES = 4096
# Whatever the command does with them, these cannot be read as shell.
_PLAIN = re.compile(r"\w[\w./-]*", re.ASCII)
_HASH = re.compile(r"[0-9a-f]{7,40}")
_IN_A_VERSION = re.compile(r"\+g([0-9a-f]{7,40})\b")


@dataclass(frozen=True)
class Ends:
    pull: PullRequest
    base: str
    head: str
    """Each is an image, or stands for one that is still to be built."""

    @classmethod
    def of(cls, pull: PullRequest, base: str | None, head: str | None) -> Self:
        return cls(pull, base or _UNBUILT + pull.merge_base, head or _UNBUILT + pull.head)

    def image(self, name: str, workplace: Workplace, say: Callable[[str], None]) -> str:
        """Builds it, if `name` stands for that."""
        if name not in (self.base, self.head) or not name.startswith(_UNBUILT):
            return name
        commit, (repository, _, number) = name.removeprefix(_UNBUILT), self.pull.reference.partition("#")
        say(f"Building {repository} at {commit[:12]}")
        return _built({"commit": commit, "repository": repository, "number": number}, workplace)

    def check(self, builds: Mapping[Role, Build]) -> Iterator[str]:
        """Raises unless the images are of its commits. It yields notes."""
        pull, before, after = self.pull, builds["before"], builds["after"]
        if (found := _commit_of(after)) is None:
            raise ProofFailed(
                f"{after.name} does not say its commit, so it may not hold {pull.reference}. "
                f"Build it with the label ai.vllm.build.commit={pull.head}."
            )
        if not pull.head.startswith(found):
            raise ProofFailed(f"{after.name} is built from {found}, but {pull.reference} is at {pull.head}.")
        if "precompiled" in (after.versions.get("vllm") or ""):
            raise ProofFailed(
                f"{after.name} has the kernels of another commit. Build it without VLLM_USE_PRECOMPILED."
            )
        if (found := _commit_of(before)) is None:
            yield f"{before.name} does not say its commit, so other commits may share in the verdict."
        elif not any(commit.startswith(found) for commit in (pull.merge_base, pull.built_base or "")):
            raise ProofFailed(
                f"{before.name} is built from {found}, but {pull.reference} starts from {pull.merge_base}, "
                "so other commits would get its verdict. Give that commit's image, or compare two images."
            )


def _commit_of(build: Build) -> str | None:
    """vLLM's Dockerfile labels an image `unknown` unless it is told the commit."""
    if _HASH.fullmatch(label := (build.commit or "").lower()):
        return label
    found = _IN_A_VERSION.search(build.versions.get("vllm") or "")
    return found[1] if found else None


def _built(facts: Mapping[str, str], workplace: Workplace) -> str:
    if odd := [value for value in facts.values() if not _PLAIN.fullmatch(value)]:
        raise BadInput(f"{odd[0]!r} cannot be given to `build_command`.")
    words = [
        re.sub(r"\{(\w+)\}", lambda name: facts.get(name[1], name[0]), word)
        for word in workplace.build_command
    ]
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        code = _run(words, out.fileno(), err.fileno(), workplace.heed)
        printed, said = _last_line(out.fileno()), _last_line(err.fileno())
    if code:
        raise Inconclusive(f"`build_command` ended with {code}: {redaction.hidden(said or printed)}")
    if len(printed.split()) != 1 or is_endpoint(printed):
        raise Inconclusive(
            f"`build_command` must print an image last, and printed {redaction.hidden(printed)!r}."
        )
    return printed


def _run(words: list[str], out: int, err: int, heed: Callable[[], None]) -> int:
    # It builds a stranger's code, which has no use for twinrun's tokens.
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith("TWINRUN_")}
    try:
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env, start_new_session=True
        )
    except OSError as error:
        raise BadInput(f"`build_command` cannot start {words[0]}: {error.strerror}.") from error
    deadline = time.monotonic() + _LONGEST_BUILD_S
    try:
        while process.poll() is None:
            heed()
            if time.monotonic() > deadline:
                raise Inconclusive(f"`build_command` took over {_LONGEST_BUILD_S // 3600} hours.")
            time.sleep(_POLL_S)
    except BaseException:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        raise
    return process.returncode


def _last_line(file: int) -> str:
    tail = os.pread(file, _TAIL_BYTES, max(0, os.fstat(file).st_size - _TAIL_BYTES))
    return tail.decode(errors="replace").strip().rpartition("\n")[2].strip()
