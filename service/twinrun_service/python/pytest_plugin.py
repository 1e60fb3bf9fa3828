"""The `twinrun_check` fixture. pytest loads this wherever twinrun is installed, so it imports little."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from twinrun.errors import TwinrunError

if TYPE_CHECKING:
    from twinrun.records.results import RunResult
    from twinrun_service.settings import Settings


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("twinrun").addoption(
        "--twinrun-server", metavar="URL", help="Send the runs of `twinrun_check` to this service."
    )


@pytest.fixture(scope="session")
def twinrun_check(pytestconfig: pytest.Config) -> Callable[..., "RunResult"]:
    """Takes the keys of `twinrun.run`. Fails with the report unless the verdict is a pass."""
    server = pytestconfig.getoption("twinrun_server")

    def check(*, settings: "Settings | None" = None, **keys: Any) -> "RunResult":
        from twinrun.reports import terminal

        keys = {"progress": print} | keys
        try:
            run, artifacts = _on(server, settings, keys) if server is not None else _here(settings, keys)
        except TwinrunError as error:
            failure = f"twinrun: {error}"
        else:
            if run.exit_code == 0:
                return run
            failure = (
                f"twinrun: {run.verdict or run.status}\n\n{terminal.plain(terminal.report(run, artifacts))}"
            )
        pytest.fail(failure, pytrace=False)

    return check


def _here(settings: "Settings | None", keys: dict[str, Any]) -> tuple["RunResult", str]:
    from twinrun_service.python.functions import run
    from twinrun_service.settings import load_settings

    settings = settings or load_settings()
    result = run(settings=settings, **keys)
    return result, str(settings.artifacts_of(result.id))


def _on(server: str, settings: "Settings | None", keys: dict[str, Any]) -> tuple["RunResult", str]:
    from twinrun_service.python.client import Client

    if settings:
        raise TwinrunError("A service has settings of its own. Give `margin` and the like as keys.")
    with Client(server) as client:
        result = client.run(**keys)
    return result, f"{server.rstrip('/')}/api/v1/runs/{result.id}/artifacts"
