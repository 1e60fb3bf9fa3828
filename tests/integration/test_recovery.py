"""A publisher's run: a checkpoint against its parent, with a loss that is acceptable."""

import json
import shlex
from dataclasses import replace

import pytest

from tests import standin
from tests.standin.installs import HARMLESS
from tests.standin.memory import MemoryRuntime
from twinrun import model_card
from twinrun.errors import BadInput
from twinrun.records.deltas import Metric
from twinrun.runs.request import Request
from twinrun.suites.logprobs.growth import late_loss
from twinrun_service.admission import admit
from twinrun_service.errors import Forbidden
from twinrun_service.orders import Submission
from twinrun_service.settings import Settings

pytestmark = pytest.mark.slow

TASK = {"suites": ["gsm8k"], "protocol": {"shots": 0}}


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    """Makes one whose configuration holds the faults with which the stand-in serves it."""
    start = MemoryRuntime.start

    def faulty(runtime, launch):
        faults = json.loads((launch.checkpoint / "config.json").read_text())
        return start(runtime, replace(launch, env={**launch.env, **faults}))

    def make(name, **faults):
        (folder := tmp_path / name).mkdir(parents=True)
        config = {f"STANDIN_{fault.upper()}": str(value) for fault, value in faults.items()}
        (folder / "config.json").write_text(json.dumps(config))
        return str(folder)

    monkeypatch.setattr(MemoryRuntime, "start", faulty)
    return make


def test_candidates_are_held_to_one_reference_which_is_asked_once(in_memory, checkpoint):
    # A second pass is a new question to the reference.
    in_memory.set(max_passes=1)
    shares = {"poor": 0.4, "close": 0.78, "good": 0.97}
    candidates = [checkpoint(name, accuracy=share) for name, share in shares.items()]
    run = in_memory.run(**TASK, candidates=candidates, model=checkpoint("full"), min_recovery=0.8, fresh=True)
    found = [(target.name, target.verdict, target.arms.before.starts) for target in run.targets]
    assert found == [("poor", "regressed", 1), ("close", "undecided", 0), ("good", "no_harm", 0)]
    assert run.targets[0].reason.startswith("Worse beyond the acceptable loss: gsm8k")
    assert not any(target.suites[0].added["after"] for target in run.targets)
    assert f"--candidate {shlex.quote(candidates[2])}" in run.command
    assert "--min-recovery 0.8" in run.command
    card, score = model_card(run), run.targets[2].deltas[0].after
    assert f"| 100.00% | {score:.2%} | {score:.1%} |" in card.partition("### good")[2]
    assert "Each task has to recover 80% of its score." in card
    assert card.endswith(f"{run.command}\n```")


@pytest.mark.parametrize(
    ("faults", "verdict", "says"),
    [
        ({"shift": 0.2, "decode_shift": 0.1}, "no_harm", "ruled out: 30 pt on gsm8k."),
        ({"shift": 0.2, "late_shift": 0.1}, "no_harm", "ruled out: 30 pt on gsm8k."),
        (
            {"shift": 0.2, "late_shift": 0.5},
            "regressed",
            "loses 0.7 nats a token, against 0.2 in their first",
        ),
        ({"shift": 9}, "broke", "close to guessing"),
    ],
)
def test_between_checkpoints_only_a_late_loss_in_nats_or_a_collapse_decides(
    in_memory, checkpoint, faults, verdict, says
):
    arms = {"model": checkpoint("full"), "candidates": [checkpoint("fp4", **faults)]}
    asked = {"suites": ["gsm8k", "logprobs"], "protocol": {"shots": 0, "limit": 24}}
    [target] = in_memory.run(**arms, **asked, args="--max-model-len 2048", max_loss=0.3).targets
    assert (target.verdict, says in target.reason) == (verdict, True), target.reason


def test_a_loss_in_nats_decides_where_more_than_the_checkpoint_differs(in_memory, checkpoint):
    after = {"model": checkpoint("fp4", shift=0.2), "env": {"OTHER": "1"}}
    asked = {"suites": ["gsm8k", "logprobs"], "protocol": {"shots": 0, "limit": 24}}
    [target] = in_memory.run(model=checkpoint("full"), after=after, **asked, max_loss=0.3).targets
    assert target.reason.startswith("Worse beyond noise: logprobs +0.2")


@pytest.mark.parametrize(
    ("early", "late", "found"),
    [(-0.1, [0] * 6, None), (0, [0.9, 1, 1.1] * 2, "regressed"), (0, [3, 0, 0, 0, 0, 0], "undecided")],
)
def test_a_late_loss_is_no_early_gain_and_needs_more_than_one_text(early, late, found):
    metric = Metric(name="late_nll", primary=True, higher_is_better=False, tolerance=0.005)
    after = {str(text): [-1 - early] * 4 + [-1 - loss] * 4 for text, loss in enumerate(late)}
    delta = late_loss("long", metric, dict.fromkeys(after, (-1,) * 8), after, 0.0005)
    assert (delta.verdict if delta.decides else None) == found


def test_a_pass_needs_a_task_that_was_held_to_the_acceptable_loss(in_memory):
    target = in_memory.target(HARMLESS, suites=["logprobs"], protocol={"limit": 24}, max_loss=0.1)
    assert (target.verdict, "No task was held" in target.reason) == ("undecided", True)


def test_candidates_of_one_name_are_numbered(in_memory, checkpoint):
    run = in_memory.run(candidates=[checkpoint("a/fp4", shift=0.1), checkpoint("b/FP4", shift=0.2)])
    assert [target.name for target in run.targets] == ["1-fp4", "2-FP4"]


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"after": {"model": "org/b"}}, "--after-model, not both"),
        ({"null": True}, "--null, not both"),
        ({"model": None}, "needs the reference"),
        ({"candidates": ["org/a", "org/a"]}, "listed twice"),
    ],
)
def test_candidates_that_cannot_be_meant(in_memory, fields, says):
    with pytest.raises(BadInput, match=says):
        in_memory.run(**{"candidates": ["org/a"]} | fields)


def test_a_service_takes_the_same_keys_and_admits_a_candidate_as_any_checkpoint(tmp_path):
    keys = {"model": "org/m", "candidates": [str(tmp_path)], "max_loss": 0.02}
    request = Submission(**keys).order().request
    assert request == Request(**keys)
    with pytest.raises(Forbidden, match="allowed_roots"):
        admit(request, Settings())


def test_the_command_prints_the_card_of_a_run_and_of_a_stored_one(twinrun, sums):
    with standin.serve("bf16") as before, standin.serve("fp4", accuracy=0.95) as after:
        arms = "--before", before.url, "--after", after.url, "--suite", "gsm8k", "--shots", 0
        options = "--max-loss", 0.2, "--model-card", "--json-file", "run.json"
        done = twinrun("run", *arms, *options, TWINRUN_GSM8K_DIR=sums)
    assert (done.code, "| Task | Metric | bf16 | fp4 | Recovery | Interval |" in done.out) == (0, True)
    stored = json.loads((twinrun.folder / "run.json").read_text())
    assert (stored["max_loss"], twinrun("show", stored["id"], "--model-card").out) == (0.2, done.out)
