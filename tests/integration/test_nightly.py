import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from zoneinfo import ZoneInfo

import pytest

from tests import standin
from tests.conftest import eventually
from tests.records import a_run
from tests.standin.installs import LOSES_A_TENTH, MENDS_LOADING, make_venv, remove_image, write_diff
from twinrun_service.nightly.findings import Check, Night, finding_of
from twinrun_service.nightly.nights import start_due_nights
from twinrun_service.nightly.notices import notice
from twinrun_service.queue import open_queue
from twinrun_service.settings import Settings
from twinrun_service.store.nights import Nights

BERLIN = ZoneInfo("Europe/Berlin")
SCHEDULE = {"name": "n", "cron": "30 2 * * *", "timezone": "Europe/Berlin", "image": "i", "fixes": ["f"]}


@pytest.fixture
def schedulers(tmp_path, database_url):
    """Gives a function that lets two schedulers look at the clock at once, and then ends the night."""
    settings = Settings().with_options(home=tmp_path, database_url=database_url, schedules=[SCHEDULE])
    with open_queue(settings) as one, open_queue(settings) as other, ThreadPoolExecutor(2) as pool:
        nights = Nights(one.engine)

        def look(now, *, finish=True):
            list(pool.map(lambda queue: start_due_nights(queue, now), (one, other)))
            found = nights.latest("n", 100)
            if finish and found and not found[0].finished_at:
                nights.finish(found[0], [], {})
            assert len(one.client.list_workflows()) == len(found)
            return [f"{night.tick.astimezone(BERLIN):%d %H:%M}" for night in reversed(found)]

        yield look


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (datetime(2026, 3, 27, 12, tzinfo=UTC), ["28 02:30", "29 03:00", "30 02:30"]),
        (datetime(2026, 10, 23, 12, tzinfo=UTC), ["24 02:30", "25 02:30", "26 02:30"]),
    ],
)
def test_one_night_a_day_over_a_change_of_the_clocks(schedulers, start, expected):
    moments = [start + timedelta(minutes=20 * step) for step in range(3 * 72)]
    for now in (moment for moment in moments if moment == start or moment.hour < 3):
        ticks = schedulers(now)
    assert ticks == expected


def test_downtime_and_a_long_night_are_each_made_up_for_once(schedulers):
    assert schedulers(datetime(2026, 6, 1, 12, tzinfo=UTC)) == []
    assert schedulers(datetime(2026, 6, 9, 12, tzinfo=UTC), finish=False) == ["09 02:30"]
    assert schedulers(datetime(2026, 6, 12, 12, tzinfo=UTC)) == ["09 02:30"]
    assert schedulers(datetime(2026, 6, 12, 13, tzinfo=UTC)) == ["09 02:30", "12 02:30"]


@pytest.mark.parametrize(
    ("first", "second", "finding"),
    [
        ("regressed", "broke", "regressed"),
        ("regressed", "no_harm", "unconfirmed"),
        ("broke", "error", "unconfirmed"),
    ],
)
def test_a_regression_needs_a_second_run(first, second, finding):
    assert finding_of("release", a_run(verdict=first), a_run(verdict=second)) == finding


def test_a_log_cannot_call_a_channel():
    check = Check(subject="s", against="release", finding="regressed", reason="<!channel> & more", run="r")
    text = notice(Night(id="i", schedule="n", tick=datetime.now(UTC)), [check], "http://twinrun.test/")
    assert "&lt;!channel&gt; &amp; more http://twinrun.test/runs/r" in text


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            status, body = self.server.replies.pop(0) if self.server.replies else (200, "ok")
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts, server.url = [], f"http://127.0.0.1:{server.server_port}/a-secret-path"
        server.replies = []
        thread = threading.Thread(target=server.serve_forever, args=[0.05])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.slow
@pytest.mark.docker
def test_nights_on_a_moving_image(docker_service, engine, webhook):
    service, made = docker_service, []
    moving = f"{service.image}-nightly"
    folder = service.folder / "fixes" / "mend"
    folder.mkdir(parents=True)
    write_diff(folder / "change.diff", MENDS_LOADING)
    target = {"name": "t", "model": service.model, "suites": ["loads"], "expect": {"message": "the old bug"}}
    (folder / "fix.yaml").write_text(
        json.dumps({"image": "x", "patch": "change.diff", "targets": [target | {"inspect": False}]})
    )
    watch = {"name": "w", "model": service.model, "suites": ["gsm8k"], "inspect": False, "max_passes": 1}
    yearly = {"cron": "0 0 29 2 *", "image": moving}
    schedules = [
        yearly | {"name": "watching", "release": service.image, "watch": [watch]},
        yearly | {"name": "proving", "fixes": ["mend"]},
    ]
    service.set(schedules=schedules, fixes_dir=folder.parent, webhook_url=webhook.url, lease_seconds=20)
    server = service.serve()

    def night(schedule, change=None):
        if change:
            container = engine.containers.create(service.image)
            made.append(container.commit(*moving.split(":"), changes=f"ENV {change}").id)
            container.remove()
        assert service.api.post(f"schedules/{schedule}/nights").status_code == 202
        eventually(lambda: service.get(f"schedules/{schedule}/nights")["nights"][0]["finished_at"])
        eventually(lambda: not service.sql("SELECT * FROM notices WHERE due_at IS NOT NULL"))
        found = service.get(f"schedules/{schedule}/nights")["nights"][0]
        assert (found["problem"], found["image"]) == (None, made[-1])
        return [(check["finding"], bool(check["confirmation"])) for check in found["checks"]]

    try:
        assert night("watching", "STANDIN_ACCURACY=0.8") == [("regressed", True)]
        assert night("watching") == [("regressed", False)]
        assert ["w has regressed" in text for text in webhook.texts] == [True]
        assert night("watching", "STANDIN_ACCURACY=1") == [("held", False)]
        assert ["w has recovered" in text for text in webhook.texts] == [False, True]
        assert night("proving") == [("no_longer_fails", False)]

        assert night("watching", "STANDIN_ACCURACY=0.7") == [("regressed", True)] * 2
        assert service.get("schedules")["schedules"][0]["alarms"] == ["w"]
        assert service.api.post("schedules/watching/watch/w/accept").json()["image"] == made[-1]
        assert night("watching") == [("unchanged", False)] * 2
        assert (service.get("schedules")["schedules"][0]["alarms"], len(webhook.texts)) == ([], 3)
        points = service.get("history", target="w")["points"]
        assert list(dict.fromkeys(point["image_digest"] for point in points)) == made

        assert night("proving", 'STANDIN_DIE="the old bug"') == [("still_needed", False)]
        assert "a-secret-path" not in server.log.read_text()
    finally:
        for image in made:
            remove_image(engine, image)


def a_night(service):
    assert service.api.post("schedules/n/nights").status_code == 202
    eventually(lambda: service.get("schedules/n/nights")["nights"][0]["finished_at"])
    night = service.get("schedules/n/nights")["nights"][0]
    return night["problem"] or {check["against"]: check["finding"] for check in night["checks"]}


def watched(image, release, **watch):
    watch |= {"name": "w", "suites": ["gsm8k"], "max_passes": 1}
    return [{"name": "n", "cron": "0 0 29 2 *", "image": image, "release": release, "watch": [watch]}]


@pytest.mark.slow
@pytest.mark.parametrize("linked", [True, False])
def test_nights_on_a_virtual_environment_that_moves_on_or_is_replaced(service, linked):
    nightly = sound = make_venv(service.folder / "first")
    if linked:
        (nightly := service.folder / "nightly").symlink_to(sound)
    service.set(schedules=watched(str(nightly), service.image, model=service.model, inspect=False))
    service.serve()
    assert a_night(service) == {"release": "held"}
    if linked:
        nightly.unlink()
        nightly.symlink_to(make_venv(service.folder / "second"))
    [file] = nightly.glob("lib/*/site-packages/vllm/model.py")
    file.write_text(file.read_text().replace(LOSES_A_TENTH[1], f"{LOSES_A_TENTH[1]} - 0.3"))
    assert a_night(service) == {"release": "regressed"} | ({"last_good": "regressed"} if linked else {})
    assert service.api.post("schedules/n/watch/w/accept").is_success == linked


@pytest.mark.slow
def test_nights_on_a_url_ask_it_anew(service):
    with standin.serve() as release, standin.serve() as nightly:
        service.set(schedules=watched(nightly.url, release.url, model="standin"))
        service.serve()
        assert a_night(service) == {"release": "held"}
        nightly.faults.accuracy = 0.6
        assert a_night(service) == {"release": "regressed"}
    assert nightly.url in a_night(service)
