"""A run's samples, changed answers, logs and artifacts."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse, StreamingResponse

from twinrun.files.text import MIB
from twinrun.records.results import Role
from twinrun.records.values import Value
from twinrun_service.answers import Answers, Change, answers, find_suite, questions
from twinrun_service.api.shapes import Limit, Offset, Service, not_json
from twinrun_service.errors import NotFound
from twinrun_service.store import Store, StoredSample

router = APIRouter(prefix="/runs/{id}", tags=["evidence"])

AUDIO_TYPES = {".wav": "audio/wav", ".flac": "audio/flac", ".ogg": "audio/ogg", ".mp3": "audio/mpeg"}
# A browser runs nothing in these. Any other file, such as HTML or SVG, is only offered as a download.
_SHOWN_TYPES = AUDIO_TYPES | {
    ".txt": "text/plain",
    ".json": "text/plain",
    ".png": "image/png",
    ".jpg": "image/jpeg",
}
_DOWNLOAD = "application/octet-stream"


class Samples(Value):
    samples: list[StoredSample]
    next: str | None


class AnswersPage(Value):
    target: str
    suite: str
    total: int
    answers: list[Answers]
    next: str | None


class Artifact(Value):
    path: str
    bytes: int


class Artifacts(Value):
    artifacts: list[Artifact]


@router.get("/samples")
def list_samples(
    id: str,
    service: Service,
    target: str | None = None,
    suite: str | None = None,
    role: Role | None = None,
    question: str | None = None,
    pass_number: Annotated[int | None, Query(ge=1, le=10**6)] = None,
    limit: Limit = 100,
    cursor: Offset = None,
) -> Samples:
    """Every sample of every start, in the order answered."""
    store = Store(service.engine)
    given = dict(target=target, suite=suite, role=role, question=question, pass_number=pass_number)
    equal = {name: value for name, value in given.items() if value is not None}
    page = store.sample_page(store.find(id), int(cursor or 0), limit + 1, **equal)
    last = str(list(page)[limit - 1]) if len(page) > limit else None
    return Samples(samples=list(page.values())[:limit], next=last)


@router.get("/answers")
def list_answers(
    id: str,
    service: Service,
    target: str | None = None,
    suite: str | None = None,
    change: Change = "lost",
    limit: Limit = 20,
    cursor: Offset = None,
) -> AnswersPage:
    """Both arms' answers by question. With no target or suite, the first."""
    store, start = Store(service.engine), int(cursor or 0)
    run = store.run(id)
    its_target, its_suite = find_suite(run, target, suite)
    asked = questions(store, run, its_target, its_suite, change)
    return AnswersPage(
        target=its_target.name,
        suite=its_suite.name,
        total=len(asked),
        answers=answers(store, run, its_target, its_suite, asked[start : start + limit]),
        next=str(start + limit) if start + limit < len(asked) else None,
    )


@router.get("/artifacts")
def list_artifacts(id: str, service: Service) -> Artifacts:
    """Logs, clips and whatever else the suites kept."""
    folder = service.settings.artifacts_of(Store(service.engine).find(id))
    files = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    return Artifacts(
        artifacts=[Artifact(path=str(f.relative_to(folder)), bytes=f.stat().st_size) for f in files]
    )


@router.get("/artifacts/{path:path}", **not_json(_DOWNLOAD, *_SHOWN_TYPES.values()))
def get_artifact(id: str, path: str, service: Service) -> Response:
    """A start's `log`, as far as it goes, or one of a sample's `artifacts`, which takes range requests."""
    file = artifact(service.settings.artifacts_of(Store(service.engine).find(id)), path)
    if file.suffix == ".log":
        return StreamingResponse(_so_far(file), media_type="text/plain")
    if file.suffix in _SHOWN_TYPES:
        return FileResponse(file, media_type=_SHOWN_TYPES[file.suffix])
    return FileResponse(file, media_type=_DOWNLOAD, filename=file.name)


def artifact(folder: Path, path: str) -> Path:
    file = Path(os.path.realpath(folder / path))
    if not (file.is_relative_to(folder.resolve()) and os.path.isfile(file)):  # noqa: PTH113, for too long a name
        raise NotFound(f"The run has no artifact {path}.")
    return file


def _so_far(log: Path) -> Iterator[bytes]:
    with log.open("rb") as file:
        while chunk := file.read(MIB):
            yield chunk
