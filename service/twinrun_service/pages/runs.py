"""The list of runs, and one run: its verdict, and the evidence for it."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from twinrun.records.results import RunResult, TargetResult
from twinrun.records.verdicts import Verdict
from twinrun.reports import phrases
from twinrun_service.answers import comment, has_answers
from twinrun_service.api.runs import list_runs
from twinrun_service.api.shapes import Service
from twinrun_service.pages.audio import audio_in
from twinrun_service.pages.charts import Interval
from twinrun_service.pages.depths import depth_charts
from twinrun_service.pages.positions import suite_chart
from twinrun_service.pages.rendering import page
from twinrun_service.store import Store
from twinrun_service.store.claims import OPEN
from twinrun_service.store.digests import Digests

router = APIRouter()

_PATCH_LINES = 2000
_HUNK_LINES = {"+": "added", "-": "removed", " ": "", "\\": "", "": ""}
# Their words can be told apart. An arm that never served has not said which vLLM or kernel it has.
_LISTS, _SAID_BY_THE_SERVER = ("Arguments", "Environment"), ("vLLM", "NVFP4 kernel")


@dataclass(frozen=True)
class Fact:
    name: str
    differs: bool
    arms: list[list[tuple[str, bool]]]
    """Each arm's words, and whether another arm lacks them."""


@router.get("/runs")
def runs_page(
    request: Request,
    service: Service,
    verdict: Verdict | Literal[""] = "",
    fix: str = "",
    target: str = "",
    cursor: str | None = None,
    search: str = "",
) -> Response:
    given = {"verdict": verdict, "fix": fix, "target": target, "search": search}
    chosen: dict[str, Any] = {name: value or None for name, value in given.items()}
    found = list_runs(service, **chosen, cursor=cursor)
    gists = Digests(service.engine).gists(found.runs)
    return page(request, "runs.html", found=found, gists=gists, chosen=chosen, verdicts=list(Verdict))


@router.get("/runs/{id}")
def run_page(request: Request, service: Service, id: str) -> Response:
    store = Store(service.engine)
    run = store.run(id)
    folder, is_open = service.settings.artifacts_of(run.id), run.status in OPEN
    return page(
        request,
        "run.html",
        **evidence(run),
        progress=store.progress(run.id) if is_open else None,
        logs=sorted(str(log.relative_to(folder)) for log in folder.glob("*/*.log")),
        comment=comment(store, run, service.settings.public_url) if run.verdict else None,
        repeatable=Digests(service.engine).is_repeatable(run.id),
        nonce=secrets.token_hex(8),
    )


def evidence(run: RunResult) -> dict[str, Any]:
    """What `partials/evidence.html` needs, on a page and in the one-file report."""
    lines = run.patch.text.removesuffix("\n").split("\n") if run.patch else []
    return {
        "run": run,
        "targets": sorted(run.targets, key=lambda target: list(Verdict).index(target.verdict)),
        "facts": {target.name: list(_facts(target)) for target in run.targets},
        "patch_lines": list(_classified(lines[:_PATCH_LINES])),
        "patch_rest": len(lines[_PATCH_LINES:]),
        "interval_of": Interval.of,
        "chart_of": suite_chart,
        "charted_of": lambda target: list(filter(suite_chart, target.suites)),
        "depth_charts": depth_charts,
        "audio_in": audio_in,
        "answered_of": lambda target: list(filter(has_answers, target.suites)),
    }


def _facts(target: TargetResult) -> Iterator[Fact]:
    arms = [phrases.arm_facts(arm) for _, arm in target.arms.by_role()]
    for name in arms[0]:
        values = [arm[name] for arm in arms]
        if any(values):
            known = [value for value in values if value or name not in _SAID_BY_THE_SERVER]
            differs = len(set(known)) > 1
            words = [value.split() if name in _LISTS else [value] for value in values]
            shared = set.intersection(*map(set, words))
            marked = [[(word, differs and word not in shared) for word in own if word] for own in words]
            yield Fact(name, differs, marked)


def _classified(lines: list[str]) -> Iterator[tuple[str, str]]:
    """Outside a diff's hunk, a leading dash is YAML's."""
    in_hunk = False
    for line in lines:
        heading = line.startswith(("@@", "diff ", "--- a/", "+++ b/", "--- /dev", "+++ /dev"))
        in_hunk = line.startswith("@@") or (in_hunk and not heading and line[:1] in _HUNK_LINES)
        yield "heading" if heading else _HUNK_LINES[line[:1]] if in_hunk else "", line.removesuffix("\r")
