"""Bisecting real images of the stand-in, from the command line and through the service."""

import json
import re
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.conftest import eventually
from tests.standin.installs import make_venv
from twinrun.errors import BadInput, Unreachable
from twinrun.github.commits import commits_between
from twinrun_service.bisecting import bisect_here
from twinrun_service.execution.seats import Seat
from twinrun_service.orders import BisectOrder

FIRST_BAD = 10


def sha(number):
    return f"{number:040x}"


@pytest.fixture(scope="module")
def history(engine, standin_image):
    """Sixteen images named by their commits, the last six with a fault, and one that cannot start."""
    name, made = f"twinrun-test-{secrets.token_hex(4)}", []
    container = engine.containers.create(standin_image)
    variables = {sha(n): f"STANDIN_ACCURACY={0.9 if n < FIRST_BAD else 0.6}" for n in range(16)}
    for tag, variable in (variables | {"dead": "STANDIN_DIE=unrelated"}).items():
        container.commit(name, tag, changes=f"ENV {variable}\nLABEL ai.vllm.build.commit={tag}")
        made.append(f"{name}:{tag}")
    container.remove()
    yield made[:16], made[16]
    for image in made:
        engine.images.remove(image)


def bisect(bench, images, **fields):
    bench.set(runtime="docker")
    order = BisectOrder(**dict(images=images, model=bench.model, inspect=False, suites=["gsm8k"]) | fields)
    return bisect_here(order, bench.settings, bench.progress)


@pytest.mark.docker
def test_a_fault_among_sixteen_images_takes_six_starts_and_fewer_the_next_time(bench, history):
    images, _ = history
    found = bisect(bench, images, suites=["gsm8k", "logprobs"], long_tokens=100)
    assert (found.finding, found.first_bad, found.last_good) == ("found", images[10], images[9])
    assert found.commit_range == f"{sha(9)}..{sha(10)}"
    assert found.starts <= 6
    again = bisect(bench, images)
    assert again.first_bad == images[10]
    assert [step.starts for step in again.steps if step.outcome == "good"] == [0, 0]


@pytest.mark.docker
def test_it_steps_around_an_image_that_cannot_start_and_one_that_is_gone(bench, history):
    images, dead = history
    listed = [*images[:7], dead, *images[8:11], f"sha256:{'0' * 64}", *images[12:]]
    found = bisect(bench, listed)
    assert (found.finding, found.first_bad) == ("found", images[10])
    assert [step.position for step in found.steps if step.outcome == "skipped"] == [7, 11]


@pytest.mark.docker
def test_the_command_names_every_suspect_when_the_one_between_cannot_start(
    twinrun, history, empty_checkpoint, sums
):
    images, dead = history
    (twinrun.folder / "images.txt").write_text(f"{images[0]}  # good\r\n\r\n{dead}\r\n{images[15]}", "utf-16")
    options = "--model", empty_checkpoint, "--no-inspect", "--suite", "gsm8k", "--", "--enforce-eager"
    done = twinrun("bisect", "--images-from", "images.txt", "--json", *options, TWINRUN_GSM8K_DIR=sums)
    assert (done.code, done.json["finding"], done.json["first_bad"]) == (3, "narrowed", None), done.err
    assert done.json["suspects"] == [dead, images[15]]


@pytest.mark.docker
def test_a_range_of_commits_through_the_service(docker_service, history):
    service, (images, _) = docker_service, history
    with github(16) as url:
        service.set(github_url=url, commit_image=images[0].replace(sha(0), "{commit}"))
        service.serve()
        options = "--model", service.model, "--no-inspect", "--suite", "gsm8k", "--server", service.url
        done = service.command("bisect", "--commits", f"{sha(8)}..{sha(12)}", *options)
    assert done.code == 0, done.err
    assert f"Commits: {sha(9)}..{sha(10)}" in done.out
    [stored] = service.get("bisections")["bisections"]
    assert service.get(f"bisections/{stored['id']}") == stored
    assert [service.get(f"runs/{step['run']}")["verdict"] for step in stored["steps"]] == [
        "regressed",
        "regressed",
        "no_harm",
    ]


def installations(bench, *changes):
    """Each is the stand-in with other defaults for its faults."""
    for number, defaults in enumerate(changes):
        folder = make_venv(bench.folder / f"venv-{number}")
        [faults] = folder.rglob("faults.py")
        text = faults.read_text()
        for name, value in defaults.items():
            text = re.sub(rf"(?m)^(    {name}: \w+ = ).*", rf"\g<1>{value!r}", text)
        faults.write_text(text)
        yield str(folder)


def bisect_processes(bench, images, **fields):
    order = BisectOrder(images=images, model=bench.model, inspect=False, **{"suites": ["gsm8k"]} | fields)
    return bisect_here(order, bench.settings, bench.progress)


@pytest.mark.slow
def test_a_failure_that_comes_in_a_later_pass_is_given_as_many(bench):
    late = {"collapse": "repeat", "collapse_after": 151}
    # Only the last one differs enough in its first pass for the test to want a second.
    images = list(installations(bench, {}, {}, late, late | {"flips": 0.08}))
    found = bisect_processes(bench, images, margin=0.01, alpha=1e-9)
    assert (found.fault.passes, found.first_bad) == (2, images[2])


@pytest.mark.slow
def test_the_default_suites_start_each_image_once(bench):
    images = list(installations(bench, {}, {}, {"accuracy": 0.5}))
    found = bisect_processes(bench, images, suites=[], long_tokens=100, max_passes=1)
    assert (found.first_bad, found.starts) == (images[2], 3)


@pytest.mark.slow
def test_another_name_for_the_first_image_is_good(bench):
    first, last = installations(bench, {}, {"die": "it cannot load"})
    found = bisect_processes(bench, [first, f"{first}/bin/python", last])
    assert (found.first_bad, found.steps[1].outcome, found.steps[1].starts) == (last, "good", 0)


@pytest.mark.slow
def test_a_stored_last_image_is_not_started_early_on_a_spare_gpu(bench, monkeypatch):
    first, last = installations(bench, {}, {"accuracy": 0.5})
    bench.run(image=last, null=True, suites=["gsm8k"], args="")
    take = Seat.take
    monkeypatch.setattr(Seat, "take", lambda seat: vars(seat).update(side_by_side=True) or take(seat))
    found = bisect_processes(bench, [first, last])
    assert (found.finding, found.starts) == ("found", 2)


@pytest.mark.slow
def test_the_service_refuses_repeats_and_cancels(service, database_url):
    images = [service.image, str(make_venv(service.folder / "later"))]
    service.set(database_url=database_url, allowed_images=images)
    service.serve()
    body = dict(images=images, model=service.model, inspect=False, suites=["loads"])
    body |= {"env": {"STANDIN_START_DELAY": "600"}, "args": ["--api-key", "hunter2"]}

    def post(key="one", **changes):
        return service.api.post("bisections", json=body | changes, headers={"Idempotency-Key": key})

    assert post(images=[images[0], "stranger/vllm"]).status_code == 403
    assert post(images=images[:1]).status_code == 422
    assert post(env={"HF_TOKEN": "x"}).status_code == 422
    assert post(model=None).status_code == 422
    first = post().json()["id"]
    assert (post().json()["id"], post(limit=3).status_code) == (first, 409)
    assert "hunter2" not in str(service.sql('SELECT "order" FROM bisections'))
    [step] = eventually(lambda: service.get(f"bisections/{first}")["steps"])
    assert service.api.post(f"bisections/{first}/cancel").json()["status"] == "cancelled"
    assert service.ended(step["run"])["status"] == "cancelled"
    assert service.api.get("bisections/unknown").status_code == 404


@contextmanager
def github(count, parents=lambda number: [number - 1], merge_base=None, lost=0):
    """Compares commits that are numbered from 0, as GitHub's documentation describes it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            if "/compare/" not in url.path:
                self.send_error(404)
                return
            good, bad = (int(end, 16) for end in url.path.rpartition("/")[2].split("..."))
            size, page = (int(parse_qs(url.query)[key][0]) for key in ("per_page", "page"))
            between = range(good + 1, min(bad + 1, count))
            commits = [{"sha": sha(n), "parents": [{"sha": sha(p)} for p in parents(n)]} for n in between]
            reply = {
                "base_commit": {"sha": sha(good)},
                "merge_base_commit": {"sha": sha(good if merge_base is None else merge_base)},
                "total_commits": len(commits),
                "commits": commits[: len(commits) - lost][(page - 1) * size : page * size],
            }
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def between(url, good, bad):
    return commits_between("a/b", f"{sha(good)}..{sha(bad)}", api_url=url, token=None)


def test_commits_come_in_order_over_several_pages():
    with github(300) as url:
        assert between(url, 3, 250) == [sha(number) for number in range(3, 251)]


def test_the_commits_of_a_merged_branch_are_left_out():
    with github(9, lambda number: {2: [0], 3: [1, 2]}.get(number, [number - 1])) as url:
        assert between(url, 0, 4) == [sha(number) for number in (0, 1, 3, 4)]


@pytest.mark.parametrize(
    ("options", "ends", "error", "message"),
    [
        ({}, (5, 2), BadInput, "good commit first"),
        ({"merge_base": 1}, (2, 5), BadInput, f"Start from {sha(1)}"),
        ({"lost": 1}, (2, 5), Unreachable, "2 of the 3"),
        ({}, (0, 5001), BadInput, "over the limit"),
    ],
)
def test_a_range_that_is_no_line_is_refused(options, ends, error, message):
    with github(6000, **options) as url, pytest.raises(error, match=message):
        between(url, *ends)


@pytest.mark.parametrize("span", ["abc", "a..", "a..b/../../c", "a?x..b", "..b"])
def test_a_malformed_range_asks_nobody(span):
    with github(0) as url, pytest.raises(BadInput, match=r"GOOD\.\.BAD"):
        commits_between("a/b", span, api_url=url, token=None)
