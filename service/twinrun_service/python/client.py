"""A service, from Python."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic_core import PydanticSerializationError, to_jsonable_python

from twinrun.errors import BadInput
from twinrun.records.results import RunResult, RunSummary
from twinrun.runs.request import read_patch_files
from twinrun_service.python.arguments import Lines, Say, split_patch_paths
from twinrun_service.python.connection import FOLLOWING_S, Connection, path_of
from twinrun_service.settings import load_settings
from twinrun_service.tokens import checked_token, find_token


class Client:
    """Without a `token` it takes the one that `twinrun run --server` would."""

    def __init__(self, url: str, token: str | None = None) -> None:
        found = find_token(load_settings()) if token is None else checked_token(token, "`token`")
        self._connection = Connection(url, found)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def run(self, *, progress: Say | None = None, **keys: Any) -> RunResult:
        """As `twinrun.run`, on the service's nodes. Ctrl-C cancels the run."""
        return _run(self._connection.run(_body(keys), Lines(progress)))

    def submit(self, **keys: Any) -> RunResult:
        """Queue a run and return at once."""
        return _run(self._connection.post("runs", _body(keys)))

    def wait(self, run_id: str, *, progress: Say | None = None) -> RunResult:
        """The run, once it has ended. Ctrl-C leaves it running."""
        path = path_of(self.get(run_id).id)
        self._connection.follow(path, Lines(progress))
        return _run(self._connection.get(path, FOLLOWING_S))

    def get(self, run_id: str) -> RunResult:
        """The run as it is now."""
        return _run(self._connection.get(path_of(run_id)))

    def cancel(self, run_id: str) -> RunResult:
        return _run(self._connection.post(f"{path_of(run_id)}/cancel"))

    def comment(self, run_id: str) -> str:
        """Markdown for a pull request."""
        return self._connection.comment(path_of(run_id))

    def runs(
        self,
        *,
        status: str | None = None,
        verdict: str | None = None,
        fix: str | None = None,
        target: str | None = None,
        schedule: str | None = None,
    ) -> Iterator[RunSummary]:
        """The latest first. Pages are fetched as they are needed."""
        given = dict(status=status, verdict=verdict, fix=fix, target=target, schedule=schedule)
        query = {name: value for name, value in given.items() if value is not None}
        return (
            RunSummary.model_validate(r, extra="ignore") for r in self._connection.listed("runs", **query)
        )


def _run(document: object) -> RunResult:
    """A later service may have more keys."""
    return RunResult.model_validate(document, extra="ignore")


def _body(keys: dict[str, Any]) -> object:
    """The service checks the keys, since it may have suites that this machine lacks."""
    keys, paths = split_patch_paths(keys)
    keys |= {key: read_patch_files(sources) for key, sources in paths.items()}
    try:
        return to_jsonable_python(keys, inf_nan_mode="strings")
    except (PydanticSerializationError, UnicodeError) as error:
        raise BadInput(f"A key cannot be sent as JSON: {error}") from error
