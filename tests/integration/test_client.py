import socket
import threading
from contextlib import suppress

import pytest

from tests import standin
from twinrun.records.samples import Sample
from twinrun.records.targets import SuiteSpec
from twinrun.suites import collapse
from twinrun.suites.client import Client, RequestFailed
from twinrun.suites.loads.suite import Loads


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("twinrun.suites.client._PAUSES", (0, 0, 0))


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


def counts(client):
    return client.tries, client.failed_tries, client.server_errors, client.refusals


def test_a_pass_counts_its_own_tries_and_those_that_a_retry_mended():
    with standin.serve(fail_every=3) as server, connect(server) as client:
        first = client.for_pass(1)
        with pytest.raises(RequestFailed):
            first.complete("1", max_tokens=10**6)
        assert [bool(first.complete("1").text) for _ in range(5)] == [True] * 5
        assert (first.healthy(), first.models()) == (True, ["standin"])
        assert counts(first) == (8, 3, 2, 1)
        assert "HTTP 500" in first.first_failure
        second = first.for_pass(2)
        assert (counts(second), second.first_failure) == ((0, 0, 0, 0), None)


def test_a_lost_connection_is_no_error_of_the_server():
    with standin.serve() as server:
        pass
    with connect(server) as client:
        with pytest.raises(RequestFailed):
            client.complete("1")
        assert counts(client) == (4, 4, 0, 0)


def test_no_two_passes_share_a_salt_even_with_one_number():
    with standin.serve() as server, connect(server) as client:
        for view in map(client.for_pass, (1, 1, 2)):
            view.complete("1")
            view.chat([{"role": "user", "content": "1"}])
    salts = [body["cache_salt"] for body in server.requests]
    assert (salts[::2], len(set(salts))) == (salts[1::2], 3)


def test_a_server_that_refuses_the_salt_is_asked_without_it():
    with standin.serve(refuses_salt=1) as server, connect(server) as client:
        view = client.for_pass(1)
        assert view.complete("1") == client.for_pass(2).complete("1")
    assert ["cache_salt" in body for body in server.requests] == [True, False, False]
    assert counts(view) == (1, 0, 0, 0)


ROUTES = {
    "complete": lambda client: client.complete("1"),
    "chat": lambda client: client.chat([{"role": "user", "content": "1"}]),
    "score": lambda client: client.score(list(b"the quick brown fox")),
    "generate": lambda client: client.generate([65], 32),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("abort", "finish reason `abort`"),
        ("error", "finish reason `error`"),
        ("error_body", "with an error: The request was lost"),
        ("no_choices", "no choices"),
        ("null_text", "no text"),
    ],
)
def test_http_200_without_an_answer_is_a_failed_request(route, fault, said):
    with standin.serve(no_answer=fault) as server, connect(server) as client:
        with pytest.raises(RequestFailed, match=said):
            ROUTES[route](client)
        assert counts(client) == (4, 4, 4, 0)


@pytest.mark.parametrize("route", ["score", "generate"])
@pytest.mark.parametrize(
    ("numbers", "said"), [("logits", "above zero"), ("zeros", "zero|add up"), ("too_likely", "add up to 1.")]
)
def test_impossible_numbers_fail_an_arm_and_are_never_retried(route, numbers, said):
    with standin.serve(numbers=numbers) as server, connect(server) as client:
        with pytest.raises(RequestFailed, match=said) as failure:
            ROUTES[route](client)
        assert len(server.requests) == 1
    found = collapse.non_finite([collapse.unanswered(Sample(suite="s", question="0"), failure.value)])
    assert (found.kind, "impossible log-probabilities" in found.diagnosis.line) == ("collapsed", True)


def test_a_trickling_body_does_not_outlast_the_timeout(monkeypatch):
    monkeypatch.setattr("twinrun.suites.client._PAUSES", ())
    with (
        standin.serve(trickle=0.05) as server,
        connect(server, timeout=0.3) as client,
        pytest.raises(RequestFailed, match=r"did not answer within 0\.3 s"),
    ):
        client.complete("1")


def test_trickling_headers_do_not_make_a_server_healthy(monkeypatch):
    monkeypatch.setattr("twinrun.suites.client._HEALTH_TIMEOUT_S", 0.3)
    done = threading.Event()

    def trickle():
        with listener.accept()[0] as connection, suppress(OSError):
            for byte in b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nPadding: " + b"x" * 100 + b"\r\n\r\n":
                if done.wait(0.05):
                    return
                connection.send(bytes([byte]))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=trickle, daemon=True)
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with Client(url, api_key=None, model="m", timeout=30) as client:
            assert not client.healthy()
        done.set()
        thread.join()


def test_a_hang_in_one_pass_is_known_to_the_whole_client():
    with standin.serve(hang_after=0) as server, connect(server, timeout=0.3) as client:
        assert not client.hung
        with pytest.raises(RequestFailed, match="answered nothing"):
            client.for_pass(1).complete("1")
        assert client.hung
