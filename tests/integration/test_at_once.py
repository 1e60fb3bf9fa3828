"""Arms that share no GPU are asked at the same time, and judged as if they had taken turns."""

import threading

import pytest

from tests.standin import serve
from tests.standin.installs import HARMLESS, LOSES_A_TENTH
from tests.standin.vllm.server import Server
from twinrun.runs.ahead import Early
from twinrun_service.execution.seats import Seat

pytestmark = pytest.mark.slow

GSM8K = dict(suites=["gsm8k"], protocol={"shots": 0, "concurrency": 4})


class Waiting(Server):
    """It answers no question until the other arm has been asked one too, or its patience ends."""

    def complete(self, body):
        if "Question" in str(body["prompt"]):
            self.asked.set()
            self.met = self.other.asked.wait(self.patience) and getattr(self, "met", True)
            self.patience = 0
        return super().complete(body)


def between(bench, patience=60, **faults):
    with (
        serve(kind=Waiting, accuracy=0.8) as before,
        serve(kind=Waiting, **{"accuracy": 0.8} | faults) as after,
    ):
        for server, other in ((before, after), (after, before)):
            vars(server).update(asked=threading.Event(), other=other, patience=patience)
        arms = dict(before={"image": before.url}, after={"image": after.url})
        return bench.target(image=None, model=None, args=[], **arms, **GSM8K), before, after


def test_two_urls_are_asked_at_once_and_each_question_once(bench):
    target, before, after = between(bench, delay=0.002)
    assert (target.verdict, before.met, len(before.requests), len(after.requests)) == (
        "no_harm",
        True,
        151,
        151,
    )
    assert (target.arms.before.starts, target.arms.after.starts) == (1, 1)


def test_the_setting_makes_them_take_turns(bench):
    bench.set(side_by_side=False)
    target, before, _ = between(bench, patience=0.5)
    assert (target.verdict, before.met) == ("no_harm", False)


def test_an_arm_that_collapses_ahead_of_its_turn_is_asked_little(bench):
    target, _, after = between(bench, collapse="repeat")
    assert (target.verdict, len(after.requests) < 64) == ("broke", True)


def test_tries_that_failed_ahead_of_the_turn_count(bench):
    target, *_ = between(bench, fail_every=5)
    assert (target.verdict, target.suites[0].failed_tries["after"] > 20) == ("broke", True)


@pytest.mark.parametrize(("edit", "verdict"), [(HARMLESS, "no_harm"), (LOSES_A_TENTH, "regressed")])
def test_an_arm_on_its_own_gpus_is_asked_ahead(in_memory, monkeypatch, edit, verdict):
    take, samples, taken = Seat.take, Early.samples, []
    monkeypatch.setattr(Seat, "take", lambda seat: vars(seat).update(side_by_side=True) or take(seat))
    monkeypatch.setattr(
        Early, "samples", lambda early, *given: taken.append(early.ask) or samples(early, *given)
    )
    target = in_memory.target(edit, **GSM8K)
    assert (target.verdict, target.arms.after.starts, len(taken)) == (verdict, 1, 1)
