"""Who is told of a night that proved nothing, and what becomes of a notice."""

import shutil

import pytest
from sqlalchemy import update

from tests.integration.test_nightly import webhook  # noqa: F401
from tests.integration.test_pages import site, text_of  # noqa: F401
from tests.records import a_run
from tests.standin.installs import HARMLESS, write_diff
from twinrun.errors import NodeFault, Unreachable
from twinrun.records.verdicts import Verdict
from twinrun_service.nightly import nights
from twinrun_service.nightly.notices import deliver_notices, deliveries
from twinrun_service.store import tables
from twinrun_service.store.claims import Claim, runs_for
from twinrun_service.store.workers import Workers


@pytest.fixture
def client(site, webhook, tmp_path, database_url, monkeypatch):  # noqa: F811
    """`night` takes a night to its end, with this verdict for each run, and gives what the webhook heard."""
    for name in ("one", "two"):
        (folder := tmp_path / "fixes" / name).mkdir(parents=True)
        write_diff(folder / "change.diff", HARMLESS)
        (folder / "fix.yaml").write_text("image: i\npatch: change.diff\ntargets: [{name: t, model: org/m}]\n")
    schedule = {"name": "n", "cron": "0 0 1 1 *", "image": "i", "fixes": ["one", "two"]}
    client = site(
        database_url=database_url, schedules=[schedule], fixes_dir=folder.parent, webhook_url=webhook.url
    )
    queue = client.app.state.queue
    Workers(queue.engine).renew("worker", "host", takes_runs=True, seconds=600)

    def night(verdict, patch_status=None, *, deliver=True):
        def resolve(*_, **__):
            if verdict is None:
                raise NodeFault("The registry is down.")
            return "i@sha256:1"

        monkeypatch.setattr("twinrun.runtimes.docker.images.resolve_image", resolve)
        started = nights.start_now(queue, "n")
        while not nights.conduct(queue, started.id):
            for run_id in runs_for(queue.engine, "worker"):
                (claim := Claim(queue.engine, run_id, "worker")).take()
                ended = {"verdict": Verdict(verdict), "patch_status": patch_status, "reason": "The reason."}
                claim.add_target(a_run().targets[0].model_copy(update=ended))
                claim.end()
        webhook.texts.clear()
        while deliver and deliveries(queue.engine).waiting:
            deliver_notices(queue.engine, queue.settings)
        return list(webhook.texts)

    client.night = night
    return client


def attention(client):
    return text_of(client.get("/")).partition("Night by night")[0]


def test_a_drift_is_told_once_and_so_is_its_end(client):
    assert client.night("fixed") == []
    [text] = client.night("error", "drifted")
    assert "one has drifted" in text
    assert "two has drifted, and its patch no longer applies. The reason. Run " in text
    assert client.night("error", "drifted") == []
    [text] = client.night("error")
    assert ("could not be checked" in text, "drift" in text) == (True, False)
    assert "Patch drifted one" in attention(client)
    [text] = client.night("error", "drifted")
    assert ("could be checked again" in text, "drift" in text) == (True, False)
    [text] = client.night("fixed")
    assert "one no longer drifts" in text
    assert "Nothing needs attention" in attention(client)


def test_a_night_that_could_not_run_is_told_once(client):
    assert client.night(None) == ["twinrun, n: The night could not run. The registry is down."]
    assert client.night(None) == []
    assert "Did not run The last night of n The registry is down." in attention(client)
    [text] = client.night("undecided")
    assert ("could run again" in text, "checked" in text) == (True, False)
    shutil.rmtree(client.settings.fixes_dir / "two")
    [text] = client.night("fixed")
    assert text.startswith("twinrun, n: two could not be checked. The service has no fix two.")
    assert client.night("fixed") == []
    assert "Not known two The service has no fix" in attention(client)


def test_a_refused_notice_holds_up_no_other(client, webhook, caplog):  # noqa: F811
    client.night(None, deliver=False)
    webhook.replies += [(429, "rate_limited"), (410, "channel_is_archived")]
    with pytest.raises(Unreachable, match=r"429 \(rate_limited\)"):
        deliver_notices(client.engine, client.settings)
    assert "twinrun_notices_waiting 1.0" in client.get("/metrics").text
    with client.engine.begin() as connection:
        connection.execute(update(tables.notices).values(due_at=tables.notices.c.created_at))
    deliver_notices(client.engine, client.settings)
    assert "HTTP 410 (channel_is_archived)" in caplog.text
    assert "channel_is_archived" in attention(client)

    webhook.replies.append((404, "Cannot POST /a-secret-path"))
    assert len(client.night("fixed")) == 1
    assert len(client.night(None)) == 1
    metrics = client.get("/metrics").text
    assert ("twinrun_notices_refused 2.0" in metrics, "twinrun_notices_waiting 0.0" in metrics) == (
        True,
        True,
    )
    assert "refused" not in attention(client)
    assert not any("a-secret-path" in r.getMessage() for r in caplog.records if r.name.startswith("twinrun"))
