import socket
from contextlib import suppress

import pytest

from tests import standin
from twinrun.client import Client, RequestFailed
from twinrun.suites.loads import Loads
from twinrun.targets import SuiteSpec


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("twinrun.client._PAUSES", (0, 0, 0))


def connect(server, **changes):
    return Client(server.url, **{"api_key": server.api_key, "model": server.model, "timeout": 30} | changes)


@pytest.mark.parametrize(("alive", "attempts"), [(True, 4), (False, 1)])
def test_a_server_error_is_retried_while_the_server_lives(alive, attempts):
    with standin.serve(errors=1) as server, connect(server, alive=lambda: alive) as client:
        with pytest.raises(RequestFailed, match="HTTP 500"):
            client.complete("1")
        assert len(server.requests) == attempts


@pytest.mark.parametrize("value", ["nan", "-inf"])
def test_a_non_finite_value_is_named_and_never_retried(value):
    with standin.serve(non_finite=value) as server, connect(server) as client:
        with pytest.raises(RequestFailed) as failure:
            client.score(client.tokenize("One and two")[0])
        assert (failure.value.non_finite, len(server.requests)) == (True, 1)


def test_a_server_that_is_gone_is_unhealthy_and_has_no_version():
    with standin.serve() as server:
        pass
    with connect(server) as client:
        assert (client.healthy(), client.version()) == (False, None)


def test_the_users_openai_key_is_never_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    with (
        standin.serve(api_key="private") as server,
        connect(server, api_key=None) as client,
        pytest.raises(RequestFailed, match="HTTP 401"),
    ):
        client.models()


def test_a_url_may_end_in_v1():
    with (
        standin.serve() as server,
        Client(f"{server.url}/v1/", api_key=None, model="m", timeout=30) as client,
    ):
        assert client.models() == ["standin"]


@pytest.mark.parametrize("chat", [False, True])
def test_loads_accepts_any_text(chat):
    loads = Loads(SuiteSpec(name="loads", chat=chat))
    with standin.serve(collapse="repeat") as server, connect(server) as client:
        [sample] = loads.ask(client, loads.questions)
    assert (sample.answer, loads.failure([sample])) == ("!" * 8, None)
    assert ("messages" in server.requests[0]) == chat


@pytest.mark.parametrize(
    ("faults", "said"), [({"errors": 1}, "HTTP 500"), ({"model": "other"}, "lists other, not standin")]
)
def test_loads_fails_without_the_model_or_a_completion(faults, said):
    loads = Loads(SuiteSpec(name="loads"))
    with standin.serve(**faults) as server, connect(server, model="standin") as client:
        failure = loads.failure(list(loads.ask(client, loads.questions)))
    assert failure.kind == "failed_requests"
    assert said in failure.diagnosis.line


def test_a_connection_that_opens_while_the_client_closes_is_closed_too(monkeypatch):
    create, opened = socket.create_connection, []

    def overtaken(*args, **options):
        client.close()
        opened.append(create(*args, **options))
        return opened[-1]

    monkeypatch.setattr(socket, "create_connection", overtaken)
    with standin.serve() as server, connect(server) as client:
        with suppress(RequestFailed):
            client.models()
        assert [each.fileno() for each in opened] == [-1]
