"""Tokens have names, and a run records who asked."""

import getpass

import pytest
from fastapi.testclient import TestClient

from twinrun import redaction
from twinrun.errors import BadInput
from twinrun_service import bisecting
from twinrun_service.api.app import create_app
from twinrun_service.api.sessions import Sessions
from twinrun_service.queue import open_queue
from twinrun_service.settings import Settings
from twinrun_service.tokens import named_tokens, secrets_of

TOKENS = {"ci": "the-token-of-the-ci", "alice": "the-token-of-alice"}
RUN = {"image": "local:vllm-0.29.0", "model": "org/model", "null": True}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_each_way_of_asking_records_the_tokens_name(bench):
    bench.set(api_token="the-default-token", api_tokens=TOKENS)
    with open_queue(bench.settings) as queue, TestClient(create_app(queue)) as http:
        first = http.post("/api/v1/runs", json=RUN, headers=bearer(TOKENS["ci"])).json()
        again = http.post(f"/api/v1/runs/{first['id']}/rerun", headers=bearer("the-default-token")).json()
        assert (first["asked_by"], again["asked_by"]) == ("ci", "default")
        assert http.post("/api/v1/runs", json=RUN, headers=bearer("ci")).status_code == 401
        claimed = http.post("/api/v1/runs", json=RUN | {"asked_by": "alice"}, headers=bearer(TOKENS["ci"]))
        assert claimed.status_code == 422

        order = {"images": ["local:vllm-0.22.0", RUN["image"]], "model": RUN["model"]}
        bisection = http.post("/api/v1/bisections", json=order, headers=bearer(TOKENS["ci"])).json()
        bisecting.conduct(queue, bisection["id"])
        assert len(http.get("/api/v1/runs?asked_by=ci").json()["runs"]) == 2

        ours = {"Sec-Fetch-Site": "same-origin"}
        http.post("/forms/sign-in", data={"token": TOKENS["alice"]}, headers=ours)
        assert "Asked by alice" in http.post(f"/forms/runs/{first['id']}/rerun", headers=ours).text


def test_a_command_records_its_user(in_memory):
    assert in_memory.run(null=True).asked_by == f"user:{getpass.getuser()}"


def test_taking_a_token_away_ends_its_sessions_and_no_others():
    before, after = Sessions("a", TOKENS), Sessions("a", {"ci": TOKENS["ci"]})
    assert [after.holder_of(before.begin(name)) for name in ("ci", "alice")] == ["ci", None]


def test_a_named_token_comes_from_a_variable_and_is_a_secret(monkeypatch, tmp_path):
    monkeypatch.setenv("TWINRUN_API_TOKENS__CI", TOKENS["ci"])
    settings = Settings(home=tmp_path)
    assert named_tokens(settings) == {"ci": TOKENS["ci"]}
    assert redaction.hide(f"sent {TOKENS['ci']}", secrets_of(settings)) == "sent ***"


@pytest.mark.parametrize(
    ("tokens", "said"),
    [
        ({"a": "x", "b": "x"}, "same token as `a`"),
        ({"default": "x"}, "Choose another"),
        ({"a": " "}, "empty"),
    ],
)
def test_tokens_that_cannot_be_told_apart_are_refused(tokens, said, tmp_path):
    with pytest.raises(BadInput, match=said):
        named_tokens(Settings(home=tmp_path, api_tokens=tokens))
