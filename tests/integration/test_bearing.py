"""What a comparison of modules does to whole runs. A scripted suite stands in for the replay."""

import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.standin import PACKAGE, dissector
from tests.standin.installs import GAINS_A_TENTH, HARMLESS, LOSES_A_TENTH
from twinrun.records.numerics import Numerics, not_checked
from twinrun.runs.request import Request
from twinrun.suites.inside import Dissection
from twinrun_service.jobs import execute_order
from twinrun_service.orders import Order
from twinrun_service.settings import Settings

pytestmark = pytest.mark.slow


def mark(function, text):
    lines = (PACKAGE / "model.py").read_text().splitlines()
    [line] = [number for number, each in enumerate(lines, 1) if text in each]
    return "vllm/model.py", f"{function}:{line}"


SUM, RIGHT = mark("answer", HARMLESS[1]), mark("answer", LOSES_A_TENTH[1])
SLEEP, FLIP = mark("load", "time.sleep"), mark("answer", "right = not right")
LOGPROB = mark("logprob", "return value - faults.shift")
ROUNDING = Dissection(
    Numerics(finding="rounding", reason="All is rounding."),
    in_modules={each: ["layers.1"] for each in (SUM, RIGHT, FLIP, LOGPROB)},
    loading=[SLEEP],
)
DIVERGED = replace(
    ROUNDING, numerics=Numerics(finding="diverged", module="layers.1", reason="layers.1 is off.")
)
WHILE_LOADING = ("model.py", "time.sleep(faults.start_delay)", "time.sleep(faults.start_delay + 0)")
KERNEL = {"args": "--attention-backend TRITON_ATTN"}
# Too few questions for an interval to rule out the usual margin.
FEW = {"suites": ["gsm8k", "dissector"], "protocol": {"shots": 0, "limit": 16}}
ALL = FEW | {"protocol": {"shots": 0}, "env": {"STANDIN_ACCURACY": "0.8"}}


@pytest.fixture
def script(bench, tmp_path, monkeypatch):
    """Installs the suite, and takes away the bench's margin."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(dissector.install(tmp_path / "dissector"))])
    monkeypatch.setattr(dissector, "SCRIPT", dissector.Script(ROUNDING))
    kept = bench.settings.model_dump(include={"home", "cache", "gsm8k_dir", "runtime"})
    bench.settings = Settings().with_options(**kept)
    return dissector.SCRIPT


def starts(target):
    return target.arms.before.starts, target.arms.after.starts


def assert_took_the_long_way(target, why=None):
    assert (target.verdict, target.rests_on, target.numerics.finding) == ("undecided", None, "rounding")
    assert "cannot rule out a loss" in target.reason
    notes = [note for note in target.notes if "replay alone cannot clear" in note]
    assert [why in note for note in notes] == ([True] if why else [])


@pytest.mark.parametrize(
    ("edits", "fields"),
    [([HARMLESS], {}), ([WHILE_LOADING], {}), ([], {"after": KERNEL}), ([HARMLESS], {"after": KERNEL})],
    ids=["forward", "loading", "kernel", "both"],
)
def test_a_change_that_the_replay_saw_whole_takes_the_short_way(in_memory, script, edits, fields):
    target = in_memory.target(*edits, **FEW, **fields)
    assert (target.verdict, target.rests_on, target.deltas[0].verdict) == ("no_harm", "replay", "undecided")
    ruled_out = f"{100 * target.deltas[0].losses[1]:.3g} pt on gsm8k"
    assert target.reason == f"All is rounding. The suites rule out these losses: more than {ruled_out}."


def test_the_short_way_asks_one_pass_where_the_long_way_asks_more(in_memory, script):
    short = in_memory.target(HARMLESS, **ALL)
    assert (short.suites[0].passes["after"], short.suites[0].added["after"], starts(short)) == (1, 0, (1, 1))
    in_memory.set(short_way=False)
    long = in_memory.target(HARMLESS, **ALL)
    assert (short.verdict, long.suites[0].added["after"]) == ("no_harm", 150)
    assert_took_the_long_way(long)


def test_a_pass_that_the_interval_gives_rests_on_it(in_memory, script):
    target = in_memory.target(HARMLESS, suites=["logprobs", "dissector"], protocol={"limit": 24})
    assert (target.verdict, target.rests_on) == ("no_harm", "interval")


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"elsewhere": [SUM]}, "runs outside the model"),
        ({"in_modules": {}}, "ran neither while the weights loaded nor in the replay"),
        ({"gap": "the encoder took no part"}, "the encoder took no part"),
    ],
)
def test_no_short_way_for_what_the_replay_did_not_see(in_memory, script, changes, why):
    script.found = replace(ROUNDING, **changes)
    assert_took_the_long_way(in_memory.target(HARMLESS, **FEW), why)


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (("server.py", "self.dead = False", "self.dead = bool()"), "ran neither"),
        (("model.py", '"short": " The"', '"short": " A"'), "model.py is changed outside its functions"),
        (("model.py", "right = not right", "right = False"), "did not run all the changes of answer"),
        (
            ("model.py", "return value - faults.shift", "return value"),
            "did not run all the changes of logprob",
        ),
    ],
    ids=["another file", "a constant", "a branch", "a function"],
)
def test_one_change_beyond_the_replay_closes_the_short_way(in_memory, script, tmp_path, edit, why):
    name, old, new = edit
    text = (PACKAGE / name).read_text()
    # One file takes one edit, so the two become one of its whole text.
    edits = (
        [(name, text, text.replace(old, new).replace(*HARMLESS[1:]))]
        if name == "model.py"
        else [HARMLESS, edit]
    )
    assert_took_the_long_way(in_memory.target(*edits, **FEW), why)


@pytest.mark.parametrize(
    "after",
    [
        {"args": "--attention-backend TRITON_ATTN --max-num-seqs 4"},
        KERNEL | {"env": {"STANDIN_DELAY": "0"}},
        KERNEL | {"image": "another"},
    ],
    ids=["an argument", "a variable", "an image"],
)
def test_no_short_way_for_arms_that_differ_in_more_than_kernels(in_memory, script, after):
    assert_took_the_long_way(in_memory.target(**FEW, after=after))


def test_no_short_way_for_another_checkpoint(in_memory, script, tmp_path):
    (shutil.copytree(in_memory.model, tmp_path / "other") / "more.json").write_text("{}")
    assert_took_the_long_way(in_memory.target(HARMLESS, **FEW, after={"model": str(tmp_path / "other")}))


def test_no_short_way_for_stock_against_stock(in_memory, script):
    assert in_memory.target(**FEW, null=True).rests_on is None


def test_a_margin_closes_the_short_way_also_when_it_is_the_usual_one(in_memory, script):
    request = Request(image="i", model=in_memory.model, inspect=False, after=KERNEL, **FEW)
    order = Order(request=request, rule={"margin": in_memory.settings.margin})
    run = execute_order(order, in_memory.settings, in_memory.progress)
    assert_took_the_long_way(run.targets[0])
    assert "--margin 0.01" in run.command


@pytest.mark.parametrize("setting", [("MARGIN", "0.01"), ("SHORT_WAY", "false")])
def test_the_settings_can_close_the_short_way(in_memory, script, monkeypatch, setting):
    monkeypatch.setenv(f"TWINRUN_{setting[0]}", setting[1])
    in_memory.settings = Settings().with_options(**in_memory.settings.model_dump(exclude_unset=True))
    assert_took_the_long_way(in_memory.target(HARMLESS, **FEW))


def test_a_tolerance_closes_the_short_way(in_memory, script):
    fields = FEW | {"suites": ["gsm8k", "logprobs", "dissector"]}
    assert in_memory.target(HARMLESS, **fields).rests_on == "replay"
    assert_took_the_long_way(in_memory.target(HARMLESS, **fields, options={"logprobs": {"tolerance": 0.005}}))


def test_a_loss_in_the_one_pass_is_regressed(in_memory, script):
    assert in_memory.target(LOSES_A_TENTH, **ALL).verdict == "regressed"


def test_a_loss_that_the_first_look_cannot_prove_closes_the_short_way(in_memory, script):
    in_memory.set(max_added_questions=0)
    target = in_memory.target((*LOSES_A_TENTH[:2], "chance(question) < faults.accuracy - 0.04"), **ALL)
    delta = target.deltas[0]
    assert (delta.better, delta.losses[0] <= 0, delta.p_value < 0.025) == (0, True, True)
    assert_took_the_long_way(target)


def test_a_rise_in_log_loss_below_an_alarm_closes_the_short_way(in_memory, script):
    noisy = (
        "model.py",
        "return value - faults.shift",
        "return min(value - (position < 300) * (0.005 + 0.35 * (chance(token, position) - 0.5)), -0.01)",
    )
    target = in_memory.target(noisy, suites=["logprobs", "dissector"], protocol={"limit": 24})
    assert any(d.verdict == "undecided" and d.losses[0] > 0 for d in target.deltas)
    assert_took_the_long_way(target)


def test_a_failed_request_closes_the_short_way(in_memory, script):
    failing = {"STANDIN_NO_ANSWER": "abort", "STANDIN_NO_ANSWER_SHARE": "0.02"}
    in_memory.set(max_passes=1, max_added_questions=0)
    target = in_memory.target(HARMLESS, **ALL | {"env": failing})
    assert target.deltas[0].missing
    assert_took_the_long_way(target)


def test_modules_that_were_not_compared_change_nothing(in_memory, script):
    script.found = replace(ROUNDING, numerics=not_checked("it rained"))
    assert in_memory.target(HARMLESS, **FEW).verdict == "undecided"
    in_memory.set(margin=0.5)
    assert in_memory.target(HARMLESS, **FEW).rests_on == "interval"


@pytest.mark.parametrize(
    "fields", [{}, {"after": {"env": {"STANDIN_DELAY": "0"}}}], ids=["alone", "with more"]
)
def test_a_patch_that_diverges_passes_only_if_that_is_accepted(in_memory, script, fields):
    script.found, said = DIVERGED, []
    in_memory.progress = SimpleNamespace(say=said.append, count=lambda label, *_: said.append(label))
    in_memory.set(margin=0.5)
    target = in_memory.target(HARMLESS, **FEW, **fields)
    assert (target.verdict, target.deltas[0].verdict, target.rests_on) == ("undecided", "no_harm", None)
    assert (target.reason.startswith("layers.1 is off."), "--accept-change" in target.reason) == (True, True)
    assert said.index("default, after: layers.1 is off.") < said.index("default, after: gsm8k, pass 1")
    [hunk] = target.numerics.hunks
    assert (hunk.function, hunk.loading, hunk.text.splitlines()[0].strip()) == ("answer", False, HARMLESS[2])

    accepted = in_memory.target(HARMLESS, **FEW, **fields, accept_change=True)
    assert (accepted.verdict, accepted.rests_on, accepted.numerics.finding) == (
        "no_harm",
        "interval",
        "diverged",
    )


def test_an_accepted_change_still_needs_its_interval(in_memory, script):
    script.found = DIVERGED
    assert in_memory.target(HARMLESS, **FEW, accept_change=True).verdict == "undecided"


def test_another_name_for_the_image_lets_no_divergence_pass(bench, script):
    script.found = DIVERGED
    bench.set(margin=0.5)
    target = bench.target(HARMLESS, **FEW, after={"image": f"{bench.image}/."})
    assert "The arms differ by more than the patch." not in target.notes
    assert (target.verdict, target.deltas[0].verdict) == ("undecided", "no_harm")


@pytest.mark.parametrize(("edit", "verdict"), [(LOSES_A_TENTH, "regressed"), (GAINS_A_TENTH, "undecided")])
def test_the_suites_size_a_divergence_and_cannot_pass_it(in_memory, script, edit, verdict):
    script.found = DIVERGED
    in_memory.set(max_passes=1, max_added_questions=0)
    target = in_memory.target(edit, **ALL)
    assert (target.verdict, "layers.1 is off." in target.reason) == (verdict, True)
    assert target.deltas[0].verdict in ("regressed", "improved")


def test_a_divergence_asks_for_no_further_start(in_memory, script):
    script.found = DIVERGED
    assert starts(in_memory.target(HARMLESS, **ALL)) == (1, 1)
    assert starts(in_memory.target(HARMLESS, **ALL, accept_change=True, fresh=True)) == (2, 1)


@pytest.mark.parametrize("after", [KERNEL, {"image": "another"}], ids=["a kernel", "an image"])
def test_without_a_patch_a_divergence_is_only_shown(in_memory, script, after):
    script.found = DIVERGED
    in_memory.set(margin=0.5)
    target = in_memory.target(**FEW, after=after)
    assert (target.verdict, target.rests_on, target.numerics.module) == ("no_harm", "interval", "layers.1")


def test_stock_is_reused_with_its_recording_and_asked_afresh_without(in_memory, script):
    in_memory.target(HARMLESS, **ALL)
    reusing = in_memory.target(HARMLESS, **ALL)
    assert (starts(reusing), reusing.rests_on) == ((0, 1), "replay")

    script.found, said = DIVERGED, []
    script.recordings.clear()
    in_memory.progress = SimpleNamespace(say=said.append, count=lambda label, *_: said.append(label))
    target = in_memory.target(HARMLESS, **ALL)
    assert (starts(target), target.verdict, target.numerics.finding) == ((1, 2), "undecided", "diverged")
    assert [note for note in target.notes if "afresh" in note and "recording" in note]
    assert not [
        each for each in [*said, *target.notes] if "added questions" in each or "looked worse" in each
    ]


def test_what_an_arm_answered_as_after_is_no_recording_of_stock(in_memory, script):
    in_memory.target(**FEW, after=KERNEL)
    target = in_memory.target(**FEW, before=KERNEL)
    assert (starts(target), target.rests_on) == ((1, 1), "replay")


def test_the_modules_are_compared_once_however_many_passes_are_owed(in_memory, script):
    request = Request(image="i", model=in_memory.model, inspect=False, after={"image": "another"}, **FEW)
    run = execute_order(Order(request=request, min_passes=3), in_memory.settings, in_memory.progress)
    assert [suite.passes["after"] for suite in run.targets[0].suites] == [3, 1]


def test_the_default_suites_decide_and_are_reused_where_no_replay_can_run(bench):
    fields = {"suites": [], "protocol": {"limit": 24, "shots": 0}}
    bench.set(margin=0.5, max_passes=1)
    first, second = (bench.target(HARMLESS, **fields) for _ in range(2))
    assert (starts(first), starts(second)) == ((1, 1), (0, 1))
    for target in (first, second):
        assert (target.verdict, target.rests_on, target.suites[0].name) == ("no_harm", "interval", "replay")
        assert target.numerics == not_checked("the server has no model runner that replay knows")


REPORTS = """
import twinrun_arm

def note(module):
    twinrun_arm.report(suite="dissector", said=[module.__name__, module.never_called()])
    module.load = lambda faults: "BroughtKernel"

twinrun_arm.after_import("vllm.model", note)
twinrun_arm.after_import("vllm.unused", note)
twinrun_arm.report(suite="another", said="nothing of the dissector's")
"""


def test_brought_code_gets_a_module_before_the_server_does_also_a_patched_one(bench, script):
    script.code = REPORTS
    target = bench.target(("model.py", 'return "nothing"', 'return "something"'), suites=["dissector"])
    assert script.asked == [
        ("before", False, [["vllm.model", "nothing"]]),
        ("after", False, [["vllm.model", "something"]]),
    ]
    assert target.arms.before.kernels == target.arms.after.kernels == ["BroughtKernel"]
    [file] = target.arms.after.patched_files
    assert (file.imported, file.functions[0].ran) == (True, True)


KILLS = f"""
import os, twinrun_arm

def wrap(server):
    reply = server.Server.reply
    def replying(self, path, body):
        if body.get("prompt") == {dissector.PROMPT!r} and "KILLED" in os.environ:
            raise AttributeError("the brought code is at fault")
        return reply(self, path, body)
    server.Server.reply = replying

twinrun_arm.after_import("vllm.server", wrap)
twinrun_arm.report(suite="dissector", said="here")
"""


@pytest.mark.parametrize(("role", "verdict"), [("before", "no_harm"), ("after", "undecided")])
def test_an_arm_that_dies_of_brought_code_is_started_without_it(bench, script, role, verdict):
    script.code = KILLS
    bench.set(margin=0.5)
    target = bench.target(HARMLESS, **FEW, **{role: {"env": {"KILLED": "1"}}})
    attempts = getattr(target.arms, role).attempts
    assert [(each.failure, each.disturbed) for each in attempts] == [("crashed", True), (None, False)]
    assert [asked[1:] for asked in script.asked if asked[0] == role] == [(False, ["here"]), (True, [])]
    assert target.verdict == verdict


def test_an_after_that_dies_of_the_same_request_without_that_code_is_broke(bench, script):
    line = "self.requests.append(body)"
    dies = (
        "server.py",
        line,
        f"self.requests.append(body.size if {dissector.PROMPT!r} in str(body) else body)",
    )
    target = bench.target(dies, **FEW)
    assert (target.verdict, [each.disturbed for each in target.arms.after.attempts]) == (
        "broke",
        [True, False],
    )


AWAITED = Dissection(not_checked("after is still to come"), awaited=True)


@pytest.mark.parametrize(
    ("stocks", "fields", "banks"),
    [
        (AWAITED, {}, False),
        (AWAITED, {"accept_change": True}, True),
        (replace(AWAITED, elsewhere=[("vllm/model.py", "answer")]), {}, True),
        (replace(AWAITED, gap="An encoder took no part"), {}, True),
        (None, {}, True),
    ],
    ids=["inside", "accepted", "elsewhere", "idle", "unrecorded"],
)
def test_stock_answers_in_advance_only_if_the_replay_may_not_settle_it(
    in_memory, script, stocks, fields, banks
):
    script.stocks = stocks
    target = in_memory.target(HARMLESS, **FEW, **fields, env={"STANDIN_START_DELAY": "2"})
    assert (target.verdict, starts(target)) == ("no_harm", (1, 1))
    assert (target.suites[0].passes["before"] > 1, target.suites[0].passes["after"]) == (banks, 1)
