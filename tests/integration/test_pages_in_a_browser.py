"""The pages as people use them: a real browser, on a real `twinrun serve`."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.integration.browsers import a_tab, browser, sign_in  # noqa: F401
from tests.integration.test_pages import MARKUP, hostile_pages, store_hostile_run
from tests.standin import omni
from tests.standin.installs import LOSES_A_TENTH
from tests.standin.vllm_omni.talker import Piper
from twinrun.reports.phrases import printable
from twinrun_service.settings import Settings

pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 360, "height": 740}}


def test_from_the_form_through_progress_and_the_verdict_to_a_lost_answer(browser, service):  # noqa: F811
    service.serve("--no-worker")
    with a_tab(browser, service.url, permissions=["clipboard-read", "clipboard-write"]) as tab:
        tab.goto("/")
        expect(tab.get_by_role("heading", level=1)).to_have_text("No runs yet")
        tab.get_by_role("link", name="Start a run").first.click()
        sign_in(tab)
        tab.get_by_role("link", name="A diff").click()
        tab.get_by_label("Diff").fill(service.body(LOSES_A_TENTH)["patch"].rstrip("\n"))
        fields = {"Stock image": service.image, "Checkpoint": service.model, "Suites": "gsm8k"}
        for label, value in (fields | {"Server arguments": "--enforce-eager"}).items():
            tab.get_by_label(re.compile(f"^{label}(?!')")).fill(value)
        tab.get_by_role("button", name="Start the run").click()

        heading = tab.get_by_role("heading", level=1)
        expect(heading).to_have_text("This run is waiting for a worker.")
        service.workers()
        expect(tab.get_by_role("progressbar")).to_be_visible()
        expect(heading).to_have_text(re.compile("The patch makes .* worse, beyond noise."))
        run_id = tab.url.rpartition("/")[2]
        expect(
            tab.get_by_role("img", name=re.compile(r"Change -\d.* pt, interval .* margin 5 pt"))
        ).to_have_count(2)
        tab.get_by_role("button", name="Copy the pull-request comment").click()
        expect(tab.get_by_role("button", name="Copied")).to_be_visible()
        assert (
            tab.evaluate("navigator.clipboard.readText()") == service.api.get(f"runs/{run_id}/comment").text
        )

        tab.get_by_role("link", name="Answers of gsm8k").click()
        [lost] = service.get(f"runs/{run_id}/answers", limit=1)["answers"]
        before, after = (tab.locator(".pair").first.locator(".side").nth(index) for index in (0, 1))
        expect(before.locator(".badge")).to_have_text("Right")
        expect(after.locator(".badge")).to_have_text("Wrong")
        assert after.locator(".text").text_content() == lost["after"][0]["answer"]
        (right, _), (wrong, meant) = (side.locator("dd").all_text_contents() for side in (before, after))
        assert right == meant != wrong
        assert wrong in after.locator("mark").text_content()

        tab.go_back()
        service.processes[1].terminate()
        service.processes[1].wait()
        tab.get_by_role("button", name="Run it again").click()
        tab.get_by_role("button", name="Cancel the run").click()
        expect(heading).to_have_text("This run was cancelled, and has no verdict.")
        assert [run["status"] for run in service.get("runs")["runs"]] == ["cancelled", "finished"]


def test_a_click_on_a_spectrogram_plays_from_there(browser, service, bench, tmp_path_factory):  # noqa: F811
    """On a private service, whose player has only the cookie. The judge is real."""
    bench.set(cache=Settings().cache)
    voice = Piper(Path(omni.make_checkpoint(tmp_path_factory.mktemp("voice"))))
    with omni.serve(voice=voice) as one, omni.serve(voice=voice, decay_s=lambda seed: 11) as other:
        arms = dict(before={"image": one.url}, after={"image": other.url}, image=None, model=None, args="")
        run = bench.run(**arms, suites=["speech"], protocol=dict(chat=True, limit=1, seconds=30))
    service.set(private=True)
    service.serve("--no-worker")
    assert service.command("show", run.id, "--html", "run.html").code == 0
    with a_tab(browser, service.url) as tab:
        replies = []
        tab.on("response", lambda reply: replies.append((reply.request.resource_type, reply.status)))
        tab.goto(f"/runs/{run.id}")
        sign_in(tab)
        tab.get_by_role("link", name="Listen to speech").click()
        expect(tab.locator(".chart .line")).to_have_count(2)
        expect(tab.locator(".chart text", has_text="After: onset at")).to_be_visible()
        _seek(tab)
        assert {("media", 206), ("image", 200)} <= set(replies)

        replies.clear()
        tab.goto((service.folder / "run.html").as_uri())
        tab.on("request", lambda request: request.url.startswith("data:") or tab.errors.append(request.url))
        tab.reload()
        tab.errors.remove(tab.url)
        _seek(tab)
        assert tab.locator(".spectrogram image").count() == 2


def _seek(tab):
    picture, (before, after) = tab.locator(".spectrogram").last, tab.locator("audio").all()
    picture.click(position={"x": 0.75 * picture.bounding_box()["width"], "y": 50})
    expect(picture.locator(".playhead")).to_have_class("playhead moved")
    while not after.evaluate("player => player.played.length"):
        assert after.evaluate("player => !player.paused && !player.error")
    start, duration = after.evaluate("player => [player.played.start(0), player.duration]")
    assert start == pytest.approx(0.75 * duration, abs=0.1)
    assert before.evaluate("player => player.currentTime") == 0
    tab.get_by_role("button", name="Play from 0:1").first.click()
    while not before.evaluate("player => player.played.length"):
        assert before.evaluate("player => !player.paused && !player.error")
    assert before.evaluate("player => player.played.start(0)") == pytest.approx(11, abs=1.5)


def test_markup_stays_text_and_no_page_is_wider_than_a_phone(browser, service):  # noqa: F811
    run = store_hostile_run(service.folder / "home")
    service.serve("--no-worker")
    assert service.command("show", run.id, "--html", "run.html").code == 0
    with a_tab(browser, service.url, **PHONE) as tab:
        for address in [*hostile_pages(run), (service.folder / "run.html").as_uri()]:
            tab.goto(address)
            assert printable(MARKUP) in tab.locator("main").text_content(), address
            assert tab.locator("img, blink, main script").count() == 0, address
            assert tab.evaluate("document.documentElement.scrollWidth") == 360, address


def test_a_form_on_another_site_starts_nothing(browser, service):  # noqa: F811
    """Another port of this host is the hard case, since the browser does send it the cookie."""
    service.serve("--no-worker")
    fix = service.get("fixes")["fixes"][0]["name"]
    form = f'<form method="post" action="{service.url}/forms/start/fix"><button name="fix" value="{fix}">Go'
    with a_tab(browser, service.url) as tab, _another_site(form) as url:
        tab.goto("/start")
        sign_in(tab)
        tab.goto(url)
        tab.get_by_role("button").click()
        expect(tab.get_by_role("heading", level=1)).to_have_text("Forbidden")
        expect(tab.get_by_role("button", name="Sign out")).to_be_visible()
        assert "403" in tab.errors.pop()
    assert service.get("runs")["runs"] == []


@contextmanager
def _another_site(html):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{html}".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
