"""What the pages say of stored runs and nights."""

import html
import re
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from fastapi.testclient import TestClient
from hatchling.builders.wheel import WheelBuilder

from benchmarks import pages as benchmark
from benchmarks import pages_data
from tests.integration.services import TOKEN
from tests.records import DELTA, a_run, stored
from twinrun.records.results import ArmResult, Problem, SuiteResult
from twinrun.records.samples import Sample
from twinrun.records.verdicts import Verdict
from twinrun_service.api.app import create_app
from twinrun_service.nightly.findings import Check, Night
from twinrun_service.queue import open_queue
from twinrun_service.settings import Settings
from twinrun_service.store import open_database
from twinrun_service.store.claims import Claim
from twinrun_service.store.nights import Nights, Subject, begin_night

FIX = "qwen3-omni-lm-head-prefix"
MARKUP = (
    "\"'></textarea></title><img src=x onerror=alert(1)><script>alert(2)</script><blink>{{7*7}}\u202e"
    + "w" * 80
)
SCHEDULE = dict(
    name="n", cron="0 0 1 1 *", image="i", release="r", fixes=[FIX], watch=[dict(name="z", model="m")]
)
ORIGIN = {"Origin": "http://testserver"}


@pytest.fixture
def site(tmp_path):
    """Makes a client that is a stranger until `sign_in`. Settings are keywords."""
    with ExitStack() as stack:

        def make(**settings):
            given = {"home": tmp_path / "home", "api_token": TOKEN} | settings
            queue = stack.enter_context(open_queue(Settings().with_options(**given)))
            client = stack.enter_context(TestClient(create_app(queue), follow_redirects=False))
            client.engine, client.settings = queue.engine, queue.settings
            client.sign_in = lambda **form: client.post(
                "/forms/sign-in", data={"token": TOKEN} | form, headers=ORIGIN
            )
            return client

        yield make


def text_of(reply, status=200):
    assert (reply.status_code, reply.headers["content-type"]) == (status, "text/html; charset=utf-8"), (
        reply.text
    )
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def store_hostile_run(home):
    run = a_run(text=MARKUP, fix="f", created_at=datetime.now(UTC))
    [target, _] = run.targets
    failed = target.arms.after.model_copy(update={"failure": "crashed", "status": "failed"})
    target = target.model_copy(
        update={
            "arms": target.arms.model_copy(update={"after": failed}),
            "suites": [*target.suites, SuiteResult(name="speech")],
        }
    )
    patch = run.patch.model_copy(update={"url": "javascript:alert(3)"})
    run = run.model_copy(update={"targets": [target], "patch": patch})
    detail = {"target": MARKUP, "extracted": {"strict-match": MARKUP}, "finding": MARKUP}
    said = dict(prompt=MARKUP, reasoning=MARKUP, scores={DELTA.metric: 1}, detail=detail)
    samples = {
        role: [
            Sample(suite=suite, question=question, answer=f"{MARKUP} \ud800 {role} {MARKUP}", **said)
            for suite, question in (("gsm8k", "1"), ("speech", MARKUP))
        ]
        for role in ("before", "after")
    }
    with open_database(Settings().with_options(home=home)) as engine:
        stored(engine, run, **samples)
    (log := home / "artifacts" / run.id / "t" / "after-1.log").parent.mkdir(parents=True)
    log.write_text(MARKUP)
    return run


def hostile_pages(run):
    own = [f"/runs/{run.id}{rest}" for rest in ("", "/answers", "/audio", "/logs/t/after-1.log")]
    return ["/", "/runs", *own, "/fixes/f", "/targets/z"]


def one_target(run_id, verdict, *, day=1, null=False, **changes):
    run = a_run(run_id, fix=FIX, null=null, created_at=datetime(2026, 1, day, tzinfo=UTC))
    target = run.targets[0].model_copy(update={"verdict": Verdict(verdict), **changes})
    return run.model_copy(update={"targets": [target]})


def a_night(engine, days_ago, *checks, alarm=False, **fields):
    tick = datetime.now(UTC) - timedelta(days=days_ago)
    night = Night(
        id=f"night{days_ago}", schedule="n", tick=tick, image=f"image{days_ago}", checks=checks, **fields
    )
    Nights(engine).last_tick("n", tick)
    with engine.begin() as connection:
        begin_night(connection, night, by_cron=False)
    Nights(engine).finish(night, [Subject(schedule="n", name=c.subject, alarm=alarm) for c in checks], {})


def test_every_page_has_the_policy_and_no_inline_code(site, tmp_path):
    run, client = store_hostile_run(tmp_path / "home"), site()
    client.sign_in()
    for address in [*hostile_pages(run), "/fixes", "/start?kind=patch", "/sign-in", "/nothing"]:
        reply = client.get(address)
        policy = reply.headers["content-security-policy"]
        assert (policy.startswith("default-src 'none'"), "unsafe" in policy) == (True, False)
        assert not re.search(r'<img|<style|<script>| style="|href="javascript', reply.text), address
    assert all(
        re.match("/api/v1/|/healthz|/metrics", path) for path in client.get("/openapi.json").json()["paths"]
    )


def test_errors_are_pages_except_in_the_api(site):
    client = site()
    stored(client.engine, a_run())
    assert "There is no run abcd" in text_of(client.get("/runs/abcd"), 404)
    assert "no page at this address" in text_of(client.get("/nothing"), 404)
    assert "verdict" in text_of(client.get("/runs?verdict=fine"), 422)
    assert "NUL" in text_of(client.get("/runs?fix=%00"), 422)
    for rest in (
        "logs/..%2F..%2Ftwinrun.db",
        "spectrograms/..%2F..%2Ftwinrun.db",
        "audio",
        "answers?suite=x",
    ):
        text_of(client.get(f"/runs/0123/{rest}"), 404)
    assert client.get("/api/v1/nothing").json() == {"detail": "Not Found"}


def test_a_bug_is_a_page_too(site, monkeypatch):
    monkeypatch.setattr("twinrun_service.pages.overview.run_counts", lambda engine: 1 / 0)
    reply = TestClient(site().app, raise_server_exceptions=False).get("/")
    assert "This is a bug in twinrun" in text_of(reply, 500)


def test_an_arm_that_never_served_has_no_score_and_its_cause_comes_first(site):
    client = site()
    diagnosis = dict(cause="code", line="ValueError: no head", hint="Mend the head.", line_number=3002)
    attempt = dict(number=1, failure="did_not_start", diagnosis=diagnosis, log="z/before-1.log")
    dead = ArmResult(
        status="failed", image="i", failure="did_not_start", diagnosis=diagnosis, attempts=[attempt]
    )
    arms = a_run().targets[0].arms.model_copy(update={"before": dead})
    suites = [SuiteResult(name="gsm8k", scores={"after": {"exact_match": 0.875}})]
    stored(client.engine, one_target("abcd", "fixed", arms=arms, deltas=[], suites=suites))
    (log := client.settings.artifacts_of("abcd") / "z/before-1.log").parent.mkdir(parents=True)
    log.write_bytes(b"fine\n" * 3000 + b"50%\r\x1b[31mValueError: no head\x1b[0m\n" + b"\xff\n" * 3000)

    reply = client.get("/runs/abcd")
    said = text_of(reply)
    assert "gsm8k: exact_match No score 0.875" in said
    assert said.index("ValueError: no head Mend the head.") < said.index("Evidence:")
    [link] = re.findall(r'href="([^"]*)">Line 3002', reply.text)
    assert link.endswith("#L3002")
    assert re.search(r'id="L3002" class="cause">.*<mark>ValueError: no head</mark>', client.get(link).text)
    history = client.get(f"/fixes/{FIX}").text
    assert re.findall(r"<title>[^<]*UTC: (.*?)</title>", history) == ["after 0.875"]


def test_an_informational_delta_decides_nothing(site):
    client = site()
    shown = DELTA.model_copy(update={"informational": True})
    stored(client.engine, one_target("abcd", "undecided", deltas=[shown]))
    said = text_of(client.get("/runs/abcd"))
    assert ("Decides nothing" in said, "Regressed" in said) == (True, False)
    assert "decides nothing" in text_of(client.get("/runs/abcd/answers"))
    assert "Regressed" not in text_of(client.get("/targets/z"))


def test_only_a_reproduced_failure_makes_a_fix_still_needed(site, database_url):
    client = site(database_url=database_url, schedules=[SCHEDULE])

    def standing():
        return re.search("<h2>(.*?)</h2>", client.get(f"/fixes/{FIX}").text)[1]

    assert "no run has tested it" in standing()
    stored(client.engine, one_target("aaa1", "no_harm", day=1))
    assert "is not known" in standing()
    stored(client.engine, one_target("aaa2", "fixed", day=2))
    stored(client.engine, one_target("aaa3", "no_harm", day=3, control=True))
    stored(client.engine, one_target("aaa4", "still_broken", day=4, null=True))
    assert standing().startswith("This fix is still needed")
    assert f"Still needed {FIX}" in text_of(client.get("/fixes"))
    stored(client.engine, one_target("aaa5", "error", day=5, patch_status="drifted"))
    assert "no longer applies" in standing()
    a_night(client.engine, 2, Check(subject=FIX, against="stock", finding="still_needed"))
    a_night(client.engine, 1, Check(subject=FIX, against="stock", finding="no_longer_fails"))
    assert "stock did not fail" in standing()


def test_an_alarm_needs_attention_until_its_shift_is_accepted(site, database_url):
    client = site(database_url=database_url, schedules=[SCHEDULE])
    stored(client.engine, one_target("abcd", "regressed").model_copy(update={"fix": None, "schedule": "n"}))
    watched = dict(subject="z", run="abcd", reason="It lost two points.")
    held = Check(**watched, against="last_good", finding="held")
    a_night(client.engine, 2, held, Check(**watched, against="release", finding="regressed"), alarm=True)
    a_night(client.engine, 1, Check(**watched, against="release", finding="unknown"), alarm=True)
    overview = client.get("/")
    assert "2 things need attention Regressed z It lost two points." in text_of(overview)
    assert re.findall(r'class="cell \w+" href="/runs/abcd" title="(.*?)"', overview.text) == [
        "Not known",
        "Regressed",
    ]

    address, form = "/targets/z?schedule=n", "/forms/schedules/n/watch/z/accept"
    assert "Sign in to accept it" in text_of(client.get(address))
    client.sign_in()
    assert 'name="night" value="night1"' in client.get(address).text
    assert "only its image" in text_of(client.post(form, data={"night": "night2"}, headers=ORIGIN), 409)
    reply = client.post(form, data={"night": "night1", "note": "A new kernel."}, headers=ORIGIN)
    said = text_of(client.get(reply.headers["location"]))
    assert ("Shift accepted" in said, "A new kernel." in said, "regression stands" in said) == (
        True,
        True,
        False,
    )
    assert "Regressed z" not in text_of(client.get("/")).partition("Night by night")[0]


def test_without_the_audio_extra_the_page_says_so(site, tmp_path, monkeypatch):
    run, client = store_hostile_run(tmp_path / "home"), site()
    assert "audio extra" not in text_of(client.get(f"/runs/{run.id}/audio"))
    monkeypatch.setattr("twinrun.suites.audio.listening.extra.find_spec", lambda name: None)
    assert "Spectrograms need the audio extra" in text_of(client.get(f"/runs/{run.id}/audio"))


@pytest.mark.slow
def test_no_route_makes_more_queries_as_the_database_grows(site, tmp_path):
    counts = []
    for nights, questions in ((1, 2), (12, 70)):
        client = site(home=tmp_path / str(nights), schedules=[pages_data.SCHEDULE])
        client.sign_in()
        run = pages_data.fill(client.engine, nights, questions)[0]
        pages_data.add_large_run(client.engine, client.settings.artifacts_of(pages_data.LARGE_RUN), passes=1)
        counts.append({})
        for route in benchmark.ROUTES:
            with benchmark.counting(client.engine) as statements:
                assert client.get(route.format(run=run, large=pages_data.LARGE_RUN)).status_code == 200
            counts[-1][route] = len(statements)
    assert counts[0] == counts[1]
    assert 0 < max(counts[0].values()) < 16


def test_a_report_that_cannot_be_written(twinrun):
    run = store_hostile_run(twinrun.folder / "home")
    done = twinrun("show", run.id, "--html", "absent/run.html")
    assert (done.code, "Cannot write absent/run.html" in done.err) == (2, True)


def test_the_wheel_has_every_template_and_static_file(request):
    root = request.config.rootpath
    shipped = {file.distribution_path for file in WheelBuilder(str(root)).recurse_included_files()}
    files = [path for kind in ("html", "css", "js", "svg") for path in (root / "service").rglob(f"*.{kind}")]
    assert files
    assert {str(path.relative_to(root / "service")) for path in files} <= shipped


def test_the_replay_is_drawn_on_the_runs_page_and_has_no_page_of_answers(site):
    client, run = site(), a_run()
    suites = [SuiteResult(name="replay"), *run.targets[0].suites]
    run = run.model_copy(update={"targets": [run.targets[0].model_copy(update={"suites": suites})]})
    stored(client.engine, run, after=[Sample(suite="replay", question="modules", detail={"all": "readings"})])
    page = client.get(f"/runs/{run.id}")
    for said in ("plain is 1.0% too small.", "plain: gain -1.00%, error 1.10%", "Ran in this module: plain"):
        assert said in text_of(page)
    assert (page.text.count('class="moment first"'), "suite=replay" in page.text) == (2, False)
    answers = text_of(client.get(f"/runs/{run.id}/answers"))
    assert ("Answers of gsm8k" in answers, "replay" in answers) == (True, False)
    assert client.get(f"/runs/{run.id}/answers?suite=replay").headers["location"] == f"/runs/{run.id}"
    assert "readings" in client.get(f"/api/v1/runs/{run.id}/answers?suite=replay&change=all").text


def recent(run_id, verdict, title, hours, **changes):
    moment = datetime.now(UTC) - timedelta(hours=hours)
    return one_target(run_id, verdict).model_copy(update={"title": title, "created_at": moment, **changes})


def test_bad_input_and_old_failures_do_not_hide_a_regression(site, database_url):
    client = site(database_url=database_url)
    stored(client.engine, recent("aaa0", "regressed", "vllm#1", 9))
    stored(client.engine, recent("aaa1", "undecided", "vllm#1", 8))
    other_target = recent("aaa2", "no_harm", "vllm#1", 8)
    other_target.targets[0] = other_target.targets[0].model_copy(update={"name": "another"})
    stored(client.engine, other_target)
    stored(client.engine, recent("bbb0", "broke", "mended.diff", 7))
    stored(client.engine, recent("bbb1", "no_harm", "mended.diff", 6))
    for number in range(6):
        stored(client.engine, recent(f"ccc{number}", "error", "flaky.diff", 5 - number / 2))
        refused = recent(f"ddd{number}", "error", f"typo-{number}.diff", 1, status="running")
        (claim := Claim(client.engine, refused.id, "a worker")).begin(refused)
        claim.end(Problem(message="No such file.", bad_input=True))
    attention = text_of(client.get("/")).partition("need attention")[2].partition("Latest")[0]
    assert re.findall(r"\S+(?:#1|\.diff)", attention) == ["vllm#1", "flaky.diff"]


def test_the_list_shows_what_a_run_found_and_can_be_searched(site, database_url):
    client = site(database_url=database_url)
    stored(client.engine, a_run("aaaa", "Qwen3", title="100%.diff", asked_by="ada"))
    stored(client.engine, a_run("bbbb", "Llama", title="other.diff"))
    assert "100%.diff z and 1 more · Qwen3 · Qwen3 · ada · aaaa" in text_of(client.get("/runs"))
    for words, ids in (
        ("qwen ADA", ["aaaa"]),
        ("%", ["aaaa"]),
        ("llama ada", []),
        ("diff", ["bbbb", "aaaa"]),
    ):
        assert [
            run["id"] for run in client.get("/api/v1/runs", params={"search": words}).json()["runs"]
        ] == ids
    assert "other.diff" not in text_of(client.get("/runs?search=qwen"))
