"""The bot and `--comment` against GitHub's schemas, a step at a time, with runs in memory."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from fastapi.testclient import TestClient
from githubkit.webhooks import sign
from sqlalchemy import select, update

from tests.integration.conftest import Quiet
from tests.standin.github import NAME, REPOSITORY, TOKEN, WORKFLOW_TOKEN, Refusal, a_github
from tests.standin.installs import BREAKS_LOADING, HARMLESS, write_diff
from twinrun.errors import BadInput
from twinrun.github.pull_requests import fetch_pull_request
from twinrun.runs.request import Request
from twinrun_service.api.app import create_app
from twinrun_service.bot import following
from twinrun_service.bot.events import command_in
from twinrun_service.bot.ledger import Ledger
from twinrun_service.cli.commenting import run_and_comment
from twinrun_service.errors import Superseded
from twinrun_service.execution.heartbeat import Heartbeat
from twinrun_service.execution.reporting import Reporter
from twinrun_service.jobs import carry_out, execute
from twinrun_service.queue import open_queue
from twinrun_service.store import Store, tables
from twinrun_service.store.claims import Claim, runs_for
from twinrun_service.vetting import faults

SECRET = "a-secret-for-the-webhook"


@pytest.fixture
def github(tmp_path):
    with a_github() as github:
        github.diff = lambda edit: Path(write_diff(tmp_path / "pushed.diff", edit)).read_text()
        yield github


@pytest.fixture
def bench(bench, cluster, github):
    bench.served = dict(image="stock", model=bench.model, inspect=False, suites=["gsm8k"])
    bench.served["options"] = {"gsm8k": {"limit": 40, "shots": 1}}
    targets = [bench.served | {"name": "small"}, bench.served | {"name": "large"}]
    bench.set(margin=0.3)
    bench.set(runtime="memory", github_url=github.url, github_token=TOKEN, github_webhook_secret=SECRET)
    bench.set(allowed_images=["stock"], allowed_roots=[bench.model], public_url="https://ours.test")
    bench.set(repositories=[{"name": REPOSITORY, "targets": targets}])
    return bench


class Bot:
    def __init__(self, queue, http, github):
        self.queue, self.http, self.github = queue, http, github

    def deliver(self, payload, secret=SECRET):
        headers = {"X-Hub-Signature-256": sign(secret, payload, "sha256")}
        return self.http.post("/api/v1/webhooks/github", content=payload, headers=headers)

    def hear(self, *payloads):
        assert [self.deliver(payload).status_code for payload in payloads] == [202] * len(payloads)
        return self.step()

    def push(self, edit):
        return self.github.push(self.github.diff(edit))

    def step(self):
        """As if any pause were over."""
        with self.queue.engine.begin() as connection:
            connection.execute(update(tables.pulls).values(due_at=None))
        return following.conduct(self.queue, NAME)

    def work(self, most=None):
        engine = self.queue.engine
        with Heartbeat(engine, 600, takes_runs=True) as heartbeat:
            for run_id in runs_for(engine, heartbeat.id)[:most]:
                (claim := Claim(engine, run_id, heartbeat.id)).take()
                with suppress(Superseded):
                    carry_out(claim, heartbeat, self.queue.settings, Reporter(Quiet()))

    def runs(self):
        store = Store(self.queue.engine)
        return [store.run(run.id) for run in reversed(store.history(50))]

    @property
    def headline(self):
        return self.github.comment_by().splitlines()[1].removeprefix("## twinrun: ")


@pytest.fixture
def bot(bench, github, database_url):
    bench.set(database_url=database_url)
    with open_queue(bench.settings) as queue, TestClient(create_app(queue)) as http:
        yield Bot(queue, http, github)


@pytest.fixture
def database_url(request):
    return request.getfixturevalue("postgres").new_database() if hasattr(request, "param") else None


def refuse(status, **headers):
    def refusing():
        raise Refusal(status, {name.replace("_", "-"): value for name, value in headers.items()})

    return refusing


@pytest.mark.parametrize("database_url", [pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True)
def test_a_comment_sent_twice_runs_each_target_once_on_that_commit(bot, github):
    opened, asked = bot.push(BREAKS_LOADING), github.say("Looks fine.\r\n/twinrun", "writer")
    assert not bot.hear(opened, asked, asked)
    assert (bot.headline, set(github.states().values())) == ("`running`", {"pending"})
    assert len(bot.queue.client.list_workflows(name="pulls")) == 1
    bot.work()
    assert bot.step()
    assert (bot.headline, github.states()) == (
        "`broke`",
        {"twinrun/small": "failure", "twinrun/large": "failure"},
    )
    assert not bot.deliver(asked).json()["taken"]
    assert [(run.asked_by, run.patch.head) for run in bot.runs()] == [("github:writer", github.head)] * 2
    assert f"--pr '{NAME}@{github.head}'" in github.comment_by()
    assert github.statuses[-1][1]["target_url"] == f"https://ours.test/runs/{bot.runs()[-1].id}"
    bot.deliver(bot.push(HARMLESS))
    assert len(bot.queue.client.list_workflows(name="pulls")) == 2


def test_nobody_else_starts_anything(bot, github):
    bot.hear(bot.push(HARMLESS))
    asked = github.say("/twinrun", "writer")
    assert bot.deliver(asked, "another secret").status_code == 401
    assert bot.http.post("/api/v1/webhooks/github", content=asked).status_code == 401
    assert bot.deliver(b"payload=%7B%7D").status_code == 422
    assert bot.deliver(b" " * 3 * 2**20).status_code == 413
    edited = json.dumps(json.loads(asked) | {"action": "edited"}).encode()
    elsewhere = asked.replace(REPOSITORY.encode(), b"org/other")
    others = [github.say("/twinrun", "stranger"), github.say("/twinrun", "gone[bot]")]
    assert bot.hear(
        edited, elsewhere, *others, github.label("twinrun", "stranger"), github.label("bug", "writer")
    )
    assert (bot.runs(), github.statuses, len(github.comments)) == ([], [], 3)


def test_a_push_cancels_the_run_and_needs_a_new_approval(bot, github):
    bot.hear(bot.push(HARMLESS), github.label("twinrun", "writer"))
    bot.work(most=1)
    bot.step()
    assert bot.headline == "`running`"
    first = github.head
    assert bot.hear(bot.push(BREAKS_LOADING))
    assert ([run.status for run in bot.runs()], bot.headline) == (["finished", "cancelled"], "`stale`")
    assert (github.states(first), github.states()) == (
        {"twinrun/small": "success", "twinrun/large": "error"},
        {},
    )
    bot.hear(github.say("/twinrun large", "writer"))
    bot.work()
    assert bot.step()
    assert (bot.headline, github.states()) == ("`broke`, on 1 of 2 targets", {"twinrun/large": "failure"})


def test_a_push_whose_delivery_is_lost_still_makes_the_verdict_stale(bot, github):
    bot.hear(bot.push(HARMLESS), github.say("/twinrun", "writer"))
    bot.push(BREAKS_LOADING)
    bot.work()
    assert bot.step()
    assert (bot.headline, github.states()) == ("`stale`", {})


@pytest.mark.parametrize("order", ["in order", "the push first", "the push never", "no push ever"])
@pytest.mark.parametrize("by_label", [False, True])
def test_a_push_just_after_an_approval_does_not_run(bot, github, order, by_label):
    opened = bot.push(HARMLESS)
    asked = github.label("twinrun", "writer") if by_label else github.say("/twinrun", "writer")
    pushed = bot.push(BREAKS_LOADING)
    heard = {"in order": [opened, asked, pushed], "the push first": [opened, pushed, asked]}
    assert bot.hear(*(heard | {"the push never": [opened, asked], "no push ever": [asked]})[order])
    assert (bot.runs(), bot.headline) == ([], "nothing was started")
    assert "may not have meant that commit" in github.comment_by()


def test_other_talk_after_an_approval_does_not_void_it(bot, github):
    opened, asked = bot.push(HARMLESS), github.say("/twinrun small", "writer")
    github.say("Thanks.", "stranger")
    bot.hear(opened, asked)
    assert len(bot.runs()) == 1


def test_asking_again_helps_on_a_busy_pull_request_that_is_older_than_the_bot(bot, github):
    github.push(github.diff(HARMLESS))
    for runs in (0, 1):
        asked = github.say("/twinrun small", "writer")
        github.say("Thanks.", "stranger")
        bot.hear(asked)
        assert len(bot.runs()) == runs


def test_a_comment_can_name_its_commit_and_only_known_targets(bot, github):
    bot.push(HARMLESS)
    for words, said in (
        ("--model=@evil", "There is no target `--model=@evil.`"),
        ("@" + "f" * 40, "head is now"),
    ):
        assert bot.hear(github.say(f"/twinrun {words}", "writer"))
        assert (said in github.comment_by(), bot.runs()) == (True, [])
    bot.hear(github.say(f"/twinrun small @{github.head}", "writer"), github.say("/twinrun small", "writer"))
    assert len(bot.runs()) == 1
    assert bot.hear(github.close())
    assert (bot.runs()[0].status, github.states()) == ("cancelled", {"twinrun/small": "error"})


def test_a_pass_of_one_target_does_not_hide_the_failure_of_another(bot, github):
    small, large = bot.queue.settings.repositories[0].targets
    large.env["STANDIN_DIE"] = "no weights"
    bot.hear(bot.push(HARMLESS), github.say("/twinrun large", "writer"))
    bot.work()
    bot.hear(github.say(f"/twinrun {small.name}", "writer"))
    bot.work()
    assert bot.step()
    verdicts = [run.verdict for run in bot.runs()]
    assert (verdicts[0].exit_code != 0, verdicts[1], bot.headline) == (True, "no_harm", f"`{verdicts[0]}`")
    assert github.states()["twinrun/large"] != github.states()["twinrun/small"] == "success"


def test_errors_are_reported(bot, github):
    diff = github.diff(HARMLESS)
    assert bot.hear(github.push(diff.replace("@@ -", "@@ ?")), github.say("/twinrun", "writer"))
    assert (bot.headline, set(github.states().values()), bot.runs()) == ("`error`", {"error"}, [])

    assert not bot.hear(github.push(diff.partition("\n+ ")[0]), github.say("/twinrun small", "writer"))
    assert ("will be tried again" in github.comment_by(), github.states()) == (
        True,
        {"twinrun/small": "pending"},
    )
    assert any(bot.step() for _ in range(20))
    assert ("1 changed lines" in github.comment_by(), github.states()) == (True, {"twinrun/small": "error"})

    bot.hear(
        github.push(diff.replace("-    total = sum", "-    total = max")), github.say("/twinrun", "writer")
    )
    bot.work()
    assert bot.step()
    assert (bot.headline, set(github.states().values())) == ("`error`", {"error"})
    assert " !     total = sum(numbers)\n" in github.comment_by()


def test_a_verdict_waits_out_a_rate_limit_and_an_outage(bot, github):
    github.lose_reply_to = "issues.create_comment"
    bot.hear(bot.push(HARMLESS), github.say("/twinrun", "writer"))
    bot.work()
    github.before["issues.update_comment"] = refuse(403, Retry_After="900")
    assert not bot.step()
    asked = len(github.asked)
    assert not following.conduct(bot.queue, NAME)
    assert (len(github.asked), bot.headline) == (asked, "`running`")
    with bot.queue.engine.connect() as connection:
        waited = connection.scalar(select(tables.pulls.c.due_at)) - bot.runs()[-1].finished_at
    assert waited.total_seconds() >= 900
    github.before = {"pulls.get": refuse(503)}
    assert not bot.step()
    github.before = {}
    assert bot.step()
    assert (bot.headline, set(github.states().values())) == ("`no_harm`", {"success"})


def test_a_worker_that_dies_as_it_starts_a_run_leaves_none_behind(bot, github, monkeypatch):
    change = Ledger.change

    def die(ledger, *handled, **fields):
        if any(approval.run for approval in fields.get("approvals", [])):
            raise Superseded
        change(ledger, *handled, **fields)

    with monkeypatch.context() as patched:
        patched.setattr(Ledger, "change", die)
        with pytest.raises(Superseded):
            bot.hear(bot.push(HARMLESS), github.say("/twinrun small", "writer"))
    assert bot.hear(bot.push(BREAKS_LOADING))
    assert [run.status for run in bot.runs()] == ["cancelled"]


def test_an_app_finds_its_own_comment_among_many_and_among_copies(bench, github):
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    text = key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    github.public_key = key.public_key()
    bench.set(github_app_id="123", github_app_key=text.decode())
    assert faults(bench.settings) == []
    github.push(github.diff(HARMLESS))
    copy = f"<!-- twinrun: twinrun at {github.head} -->"
    github.comments += [
        {"id": n + 1, "body": copy, "user": {"login": "other[bot]", "type": "Bot"}} for n in range(101)
    ]
    assert comment_on(bench) == 0
    assert "## twinrun: `no_harm`" in github.comment_by("our-app[bot]")
    assert [comment["body"] for comment in github.comments[:-1]] == [copy] * 101
    github.before["apps.get_repo_installation"] = refuse(404)
    with pytest.raises(BadInput, match="no installation of the App 123"):
        comment_on(bench)


def comment_on(bench, meanwhile=lambda: None, pr=NAME, **fields):
    def run(request):
        meanwhile()
        return execute(request, bench.settings, Quiet())

    return run_and_comment(Request(pr=pr, **bench.served | fields), run, bench.settings, None, None)


def test_a_job_on_an_older_commit_leaves_the_newer_ones_comment(bench, github):
    bench.set(github_token=WORKFLOW_TOKEN)
    github.push(github.diff(HARMLESS))
    github.say(f"<!-- twinrun: twinrun at {github.head} -->", "stranger")
    older = github.head

    def a_newer_job():
        github.push(github.diff(BREAKS_LOADING))
        assert comment_on(bench) == 1

    assert comment_on(bench, a_newer_job) == 0
    assert "## twinrun: `broke`" in github.comment_by("github-actions[bot]")
    assert (github.states(older), github.states()) == ({"twinrun": "success"}, {"twinrun": "failure"})
    assert "##" not in github.comment_by("stranger")
    pull = fetch_pull_request(f"{NAME}@{older}", api_url=github.url, token=TOKEN)
    assert (pull.head, pull.diff) == (older, github.diffs[older])


def test_a_job_says_when_it_is_stale_cancelled_or_refused(bench, github):
    def interrupt():
        raise KeyboardInterrupt

    github.push(github.diff(HARMLESS))
    comment_on(bench, lambda: github.push(github.diff(HARMLESS)))
    assert ("## twinrun: `stale`" in github.comment_by(), github.states()) == (True, {})
    with pytest.raises(KeyboardInterrupt):
        comment_on(bench, interrupt)
    assert ("## twinrun: `cancelled`" in github.comment_by(), github.states()) == (True, {"twinrun": "error"})
    with pytest.raises(BadInput):
        comment_on(bench, model=f"./{SECRET}")
    assert "## twinrun: `error`" in github.comment_by()
    assert (r"\*\*\*" in github.comment_by(), SECRET in github.comment_by()) == (True, False)


def test_a_job_outlasts_a_rate_limit_and_fails_if_its_verdict_does_not_arrive(bench, github):
    def once():
        del github.before["issues.update_comment"]
        raise Refusal(429, {"Retry-After": "1"})

    github.push(github.diff(HARMLESS))
    assert comment_on(bench, lambda: github.before.update({"issues.update_comment": once})) == 0
    assert "## twinrun: `no_harm`" in github.comment_by()
    assert comment_on(bench, lambda: github.before.update({"issues.update_comment": refuse(403)})) == 3
    for fields, said in (({}, "refused the request for a comment"), ({"null": True}, "takes no --null")):
        with pytest.raises(BadInput, match=said):
            comment_on(bench, pytest.fail, **fields)


@pytest.mark.parametrize(
    ("comment", "words"),
    [
        ("/twinrun", []),
        ("Fine.\n\n/twinrun a, b\nThanks", ["a", "b"]),
        *((text, None) for text in ("> /twinrun", "```\n/twinrun\n```", "    /twinrun", "- /twinrun")),
        *((text, None) for text in ("Say /twinrun", "/twinrunner", "<!--\n/twinrun\n-->", "`/twinrun`")),
        ("<!-- twinrun: the bot at a -->\n\n/twinrun", None),
    ],
)
def test_what_counts_as_the_command(comment, words):
    assert command_in(comment) == words


def test_a_bot_that_cannot_work_is_refused(bench):
    def with_target(**keys):
        target = bench.served | {"name": "a"} | keys
        return bench.settings.with_options(repositories=[{"name": REPOSITORY, "targets": [target]}])

    assert faults(bench.settings) == []
    assert "allowed_images" in faults(with_target(image="other"))[0]
    assert "TWINRUN_COMMIT_IMAGE" in faults(with_target(image=None).with_options(runtime="docker"))[0]
    assert (
        "github_webhook_secret"
        in faults(bench.settings.model_copy(update={"github_webhook_secret": None}))[0]
    )
    assert "both" in faults(bench.settings.with_options(github_app_id="1"))[0]
    assert ".pem" in faults(bench.settings.with_options(github_app_id="1", github_app_key="key.pem"))[0]
    with pytest.raises(BadInput, match="takes no `null`"):
        with_target(null=True)
