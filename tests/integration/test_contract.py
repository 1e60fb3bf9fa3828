"""What twinrun relies on in a server, held against the stand-in and against real vLLM alike."""

import pytest

from tests import standin
from tests.conftest import suites_for
from twinrun.records.targets import SuiteSpec
from twinrun.suites.client import Client, RequestFailed

QUESTION = "Question: Ada has 12 shells and finds 30 more. How many has she now?\nAnswer:"


@pytest.fixture(scope="module", params=["standin", pytest.param("real", marks=pytest.mark.vllm)])
def server(request):
    if request.param == "real":
        yield request.getfixturevalue("real_server")
    else:
        with standin.serve(api_key="secret", max_model_len=2048) as server:
            yield server


def connect(server, **changes):
    return Client(server.url, **{"api_key": server.api_key, "model": server.model, "timeout": 300} | changes)


@pytest.fixture
def client(server):
    with connect(server) as client:
        yield client


def test_says_what_it_serves(client, server):
    assert client.healthy()
    assert client.models() == [server.model]
    assert client.version().startswith("0.")


@pytest.mark.parametrize(("change", "status"), [({"api_key": "wrong"}, 401), ({"model": "other"}, 404)])
def test_refuses_another_key_or_model(server, change, status):
    with connect(server, **change) as client, pytest.raises(RequestFailed) as refusal:
        client.complete(QUESTION, max_tokens=1)
    assert refusal.value.status == status


def test_refuses_a_prompt_that_is_too_long_and_does_not_cut_it(client):
    with pytest.raises(RequestFailed, match="maximum context length") as refusal:
        client.complete(QUESTION * 200, max_tokens=1)
    assert refusal.value.status == 400


def test_tells_the_token_limit_from_a_stop_string(client):
    whole = client.complete(QUESTION, max_tokens=6, temperature=0)
    stop = whole.text.split()[1]
    stopped = client.complete(QUESTION, max_tokens=12, temperature=0, stop=[stop])
    assert (whole.finish_reason, stopped.finish_reason) == ("length", "stop")
    assert stopped.text == whole.text.partition(stop)[0]


def test_refuses_more_than_four_stop_strings(client):
    with pytest.raises(RequestFailed) as refusal:
        client.complete(QUESTION, max_tokens=1, stop=list("abcde"))
    assert refusal.value.status == 400


def test_chats_and_takes_a_thinking_switch_that_the_template_lacks(client):
    switch = {"enable_thinking": False, "thinking": False}
    reply = client.chat([{"role": "user", "content": QUESTION}], max_tokens=3, chat_template_kwargs=switch)
    assert reply.text.strip()
    assert reply.reasoning is None


def test_scores_a_prompt_that_fills_all_but_one_position(client):
    tokens, room = client.tokenize(QUESTION * 200)
    assert len(tokens) > room == 2048
    scored = client.score(tokens[: room - 1])
    assert len(scored.logprobs) == len(scored.best) == room - 1
    assert scored.logprobs[0] == 0 > min(scored.logprobs)


def test_decoding_and_prefill_agree_on_the_same_tokens(client):
    tokens, _ = client.tokenize(QUESTION)
    decoded = client.generate(tokens, 8)
    reread = client.score(tokens + decoded.tokens)
    assert reread.logprobs[len(tokens) :] == pytest.approx(decoded.logprobs, abs=0.3)


def test_every_route_takes_a_passs_salt_and_answers_as_without_it(client):
    tokens, _ = client.tokenize(QUESTION)
    salted, settings = client.for_pass(2), {"max_tokens": 3, "temperature": 0}
    assert salted.complete(QUESTION, **settings) == client.complete(QUESTION, **settings)
    assert salted.chat([{"role": "user", "content": QUESTION}], **settings).text
    assert salted.score(tokens).logprobs == pytest.approx(client.score(tokens).logprobs, abs=0.1)
    assert (salted.tries, salted.failed_tries) == (3, 0)
    # A refusal of the salt would be got round and not counted.
    assert client.post("/v1/completions", {"prompt": "1", "max_tokens": 1, "cache_salt": "a" * 32}, bool)


def test_sampled_answers_repeat_within_a_pass_and_differ_between_passes(client, server, monkeypatch):
    if hasattr(server, "faults"):
        monkeypatch.setattr(server.faults, "sampling", 0.5)

    def sampled(number):
        return client.for_pass(number).complete(QUESTION, max_tokens=32, temperature=1.0, seed=1234).text

    first = sampled(1)
    assert sampled(1) == first
    assert any(sampled(number) != first for number in range(2, 9))


def test_every_suite_gets_scores_and_finds_the_server_sound(client, tmp_path):
    specs = [
        SuiteSpec(name="loads"),
        SuiteSpec(name="logprobs", limit=1, long_tokens=64),
        SuiteSpec(name="word-problems", limit=2, shots=1, max_tokens=8),
    ]
    folder = standin.write_problems(tmp_path, test=4, train=4)
    for suite in suites_for(specs, folder):
        samples = list(suite.ask(client, suite.questions))
        assert [(s.question, s.error) for s in samples] == [(name, None) for name in suite.questions]
        assert all(list(s.scores) == [metric.name for metric in suite.metrics] for s in samples)
        assert suite.failure(samples) is None
