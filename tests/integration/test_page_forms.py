"""Signing in, what the cookie allows, and the forms."""

import re
import time

import pytest

from tests.integration.services import TOKEN
from tests.integration.test_pages import FIX, ORIGIN, site, text_of  # noqa: F401
from tests.integration.test_pull_requests import HEAD, NAME, github  # noqa: F401
from twinrun_service.api.sessions import COOKIE, LIFETIME_S

pytestmark = pytest.mark.slow

IMAGE = "vllm/vllm-openai:v0.29.0"
DIFF = "--- a/vllm/a.py\r\n+++ b/vllm/a.py\r\n@@ -1,2 +1,2 @@\r\n-a = 1\r\n+a = 2\r\n "


@pytest.fixture
def client(site):  # noqa: F811
    return site(private=True)


def runs_of(client):
    return client.get("/api/v1/runs", headers={"Authorization": f"Bearer {TOKEN}"}).json()["runs"]


def test_a_stranger_is_sent_to_sign_in_and_back(client):
    assert client.get("/runs?fix=a").headers["location"] == "/sign-in?next=%2Fruns%3Ffix%3Da"
    assert client.get("/api/v1/runs").status_code == 401
    for file in re.findall(r'"(/static/.*?)"', client.get("/sign-in").text):
        assert client.get(file).status_code == 200
    assert "not this service's token" in text_of(client.sign_in(token="wröng"), 403)
    assert not client.cookies

    reply = client.sign_in(next="/runs?fix=a")
    cookie = reply.headers["set-cookie"]
    assert reply.headers["location"] == "/runs?fix=a"
    assert [word in cookie for word in ("HttpOnly", "SameSite=lax", "Secure", TOKEN)] == [
        True,
        True,
        False,
        False,
    ]
    assert [client.get(path).status_code for path in ("/", "/api/v1/runs")] == [200, 200]
    client.post("/forms/sign-out", headers=ORIGIN)
    assert client.get("/").status_code == 303


@pytest.mark.parametrize(
    "back", ["//elsewhere.invalid", "/\\elsewhere.invalid", "/\t/x", "http://elsewhere.invalid"]
)
def test_signing_in_leads_to_no_other_site(client, back):
    assert client.sign_in(next=back).headers["location"] == "/"


def test_a_cookie_expires_and_is_worth_nothing_if_changed_or_under_another_token(site, client, monkeypatch):  # noqa: F811
    cookie = client.sign_in().cookies[COOKIE]

    def status(client, value):
        return client.get("/api/v1/runs", headers={"Cookie": f"{COOKIE}={value}"}).status_code

    assert [status(client, value) for value in (cookie, f"x{cookie}", TOKEN, "")] == [200, 401, 401, 401]
    assert status(site(private=True, api_token="another"), cookie) == 401
    monkeypatch.setattr(
        "itsdangerous.TimestampSigner.get_timestamp", lambda _: int(time.time()) + LIFETIME_S + 1
    )
    assert status(client, cookie) == 401


def test_the_cookie_allows_no_write_to_the_api(client):
    client.sign_in()
    writes = [path for path, verbs in client.get("/openapi.json").json()["paths"].items() if "post" in verbs]
    assert len(writes) >= 5
    assert {client.post(path, json={"fix": FIX}, headers=ORIGIN).status_code for path in writes} == {401}


@pytest.mark.parametrize(
    ("headers", "ours"),
    [
        ({}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "http://testserver:81"}, False),
        (ORIGIN | {"Sec-Fetch-Site": "same-site"}, False),
        ({"Origin": "https://twinrun.invalid"}, True),
        ({"Origin": "https://proxy.invalid", "Sec-Fetch-Site": "same-origin"}, True),
    ],
)
def test_only_our_own_pages_may_post(site, headers, ours):  # noqa: F811
    client = site(public_url="https://twinrun.invalid/")
    client.sign_in()
    assert (
        client.post("/forms/start/fix", data={"fix": FIX, "local": "true"}, headers=headers).is_redirect
        is ours
    )
    assert len(runs_of(client)) == ours
    signed = client.post("/forms/sign-in", data={"token": TOKEN}, headers=headers)
    assert ("Secure" in signed.headers.get("set-cookie", "")) is ours


def test_a_stranger_can_read_a_public_service_but_start_nothing(site):  # noqa: F811
    client = site()
    assert client.get("/").status_code == 200
    for reply in (client.get("/start"), client.post("/forms/start/fix", data={"fix": FIX}, headers=ORIGIN)):
        assert reply.headers["location"].startswith("/sign-in")
    assert runs_of(client) == []


def test_each_form_queues_one_run_however_often_it_is_clicked(site, github):  # noqa: F811
    client = site(github_url=github.url)
    client.sign_in()
    served = {"image": IMAGE, "model": " org/model ", "suites": "gsm8k, logprobs", "limit": "", "name": ""}
    # Larger than a form's field may be by default.
    long = "An introduction that is no part of the diff.\r\n" * 30_000
    forms = {
        "fix": {"fix": FIX, "local": "true"},
        "patch": served | {"patch": long + DIFF, "args": "--max-model-len 4096 \\\r\n  -tp 1"},
        "pr": served | {"pr": NAME, "limit": "5", "accept_change": "true"},
    }
    runs = {}
    for kind, form in forms.items():
        replies = [
            client.post(f"/forms/start/{kind}", data=form | {"nonce": "1"}, headers=ORIGIN) for _ in "12"
        ]
        [address] = {reply.headers.get("location") or text_of(reply) for reply in replies}
        runs[kind] = client.get(f"/api/v1{address}").json()
    assert len(runs_of(client)) == 3
    assert runs["patch"]["command"].endswith("--suite gsm8k --suite logprobs -- --max-model-len 4096 -tp 1")
    assert runs["patch"]["patch"]["text"].endswith("+a = 2\n \n")
    assert (runs["fix"]["fix"], runs["pr"]["patch"]["head"]) == (FIX, HEAD)
    assert ["--accept-change" in run["command"] for run in runs.values()] == [False, False, True]
    assert "3 queued" in text_of(client.get("/"))


@pytest.mark.parametrize(
    ("changed", "status", "said"),
    [
        ({"image": "mine:latest"}, 403, "allowed_images"),
        ({"model": "/srv/models/mine"}, 403, "allowed_roots"),
        ({"limit": "many"}, 422, "limit: Input should be a valid integer"),
        ({"patch": " "}, 422, "Paste a diff."),
    ],
)
def test_a_refused_form_says_why_and_keeps_what_was_typed(client, changed, status, said):
    client.sign_in()
    form = {"patch": DIFF, "image": IMAGE, "model": "org/model", "args": '--x "<b>"'} | changed
    reply = client.post("/forms/start/patch", data=form, headers=ORIGIN)
    assert said in text_of(reply, status)
    assert 'value="--x &#34;&lt;b&gt;&#34;"' in reply.text
    assert runs_of(client) == []
