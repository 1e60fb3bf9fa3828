"""Runs, bisections and nights with stacks of patches, on the stand-in in memory."""

import difflib
import shlex
import sys
from dataclasses import replace

import pytest
from sqlalchemy import select

from tests.integration.test_serving import between
from tests.standin import PACKAGE, dissector, memory
from tests.standin.installs import BREAKS_LOADING, HARMLESS, MENDS_LOADING, NEVER_ENTERED, write_diff
from tests.unit.test_bisection import search
from twinrun import run as run_from_python
from twinrun.errors import BadInput
from twinrun.records.numerics import Numerics, not_checked
from twinrun.runs.request import Request, read_patch_files
from twinrun.suites.inside import Dissection
from twinrun_service.bisecting import bisect_here
from twinrun_service.jobs import execute_order
from twinrun_service.nightly import nights
from twinrun_service.orders import BisectOrder, RuleOptions, Submission
from twinrun_service.queue import Queue, open_queue
from twinrun_service.store import tables
from twinrun_service.store.nights import Nights

pytestmark = pytest.mark.slow

RIGHT = "chance(question) < faults.accuracy"
LOSES = ("model.py", RIGHT, f"{RIGHT} - 0.5")
DIVERGES = ("model.py", "numbers = [int(number)", "numbers = [0 + int(number)")
FEW = {"shots": 0, "limit": 48}
SCORED = FEW | {"suites": ["gsm8k", "dissector"], "max_passes": 1, "max_added_questions": 0}
DIES = {"STANDIN_DIE": "the old bug"}


def padding(number):
    return "model.py", "\n    if not right:", f"\n    total += 0 * {number}\n    if not right:"


def write_stack(folder, *edits):
    """A folder with a patch for each edit, made on top of those before it. A text is a patch as it is."""
    folder.mkdir()
    texts = {}
    for number, edit in enumerate(edits, 1):
        if not isinstance(edit, str):
            name, old, new = edit
            was = texts.get(name, (PACKAGE / name).read_text())
            assert was.count(old) == 1
            texts[name] = was.replace(old, new)
            sides = was.splitlines(keepends=True), texts[name].splitlines(keepends=True)
            edit = "".join(difflib.unified_diff(*sides, f"a/vllm/{name}", f"b/vllm/{name}", n=1))
        (folder / f"{number}.patch").write_text(f"Subject: [PATCH] Change {number}\n\n{edit}")
    return str(folder)


def unused(old, new):
    head = "--- a/vllm/unused.py\n+++ b/vllm/unused.py\n@@ -4,2 +4,2 @@\n"
    return f"{head} def scale():\n-    return {old}\n+    return {new}\n"


UPSTREAM, DRIFTED = unused(0.5, 1.0), unused(7.0, 8.0)
OF_TESTS = "--- a/tests/a.py\n+++ b/tests/a.py\n@@ -1 +1 @@\n-a\n+b\n"
OF_ROCM = OF_TESTS.replace("tests/a.py", "csrc/rocm/a.cu")


def listed(target):
    return [(patch.name, patch.status) for patch in target.patches]


def test_a_stack_runs_without_what_is_upstream_and_names_its_patches(in_memory):
    folder = write_stack(in_memory.folder / "stack", MENDS_LOADING, UPSTREAM, NEVER_ENTERED, OF_ROCM)
    run = in_memory.run(patch=[folder], env=DIES, skip=["csrc/rocm"])
    [target] = run.targets
    assert (target.verdict, run.title, target.patches[1].subject) == ("fixed", "stack", "Change 2")
    assert [status for _, status in listed(target)] == ["applies", "already_applied", "applies", "applies"]
    assert "2.patch: It is already applied, so the rest goes on without it." in target.notes
    assert "3.patch: These changes are not known to have run: never_called." in target.notes
    assert target.reason.endswith("This leaves out csrc/rocm/a.cu, as --skip asked.")
    assert "--skip csrc/rocm" in run.command


def test_a_drifted_patch_stops_the_stack_and_is_named(in_memory):
    target = in_memory.target(patch=[write_stack(in_memory.folder / "stack", HARMLESS, DRIFTED)])
    assert (target.verdict, target.patch_status) == ("error", "drifted")
    assert listed(target) == [("1.patch", "applies"), ("2.patch", "drifted")]
    assert "\n2.patch: vllm/unused.py, hunk 1" in target.reason


@pytest.mark.parametrize("on_trial", [["2.patch"], ["2.patch", "1.patch"]], ids=["on top", "whole stack"])
def test_a_patch_is_tried_beside_the_others(in_memory, on_trial):
    folder = write_stack(in_memory.folder / "stack", MENDS_LOADING, LOSES)
    fields = {"before_patch": [f"{folder}/1.patch"], "patch": [f"{folder}/{name}" for name in on_trial]}
    run = in_memory.run(**fields, env=DIES, suites=["gsm8k"], protocol=FEW)
    [target] = run.targets
    assert (target.verdict, run.before_patch.origin) == ("regressed", "1.patch")
    assert {patch.name: patch.both_arms for patch in target.patches} == {"1.patch": True, "2.patch": False}
    assert [function.name for function in target.arms.after.patched_files[0].functions] == ["answer"]
    assert fields["before_patch"][0] in shlex.split(run.command)


def test_patched_stock_does_not_take_the_answers_of_plain_stock(in_memory):
    fields = {"suites": ["gsm8k"], "protocol": FEW}
    in_memory.set(max_passes=1, max_added_questions=0)
    assert in_memory.target(LOSES, **fields).verdict == "regressed"
    beneath = [write_diff(in_memory.folder / "loses.diff", LOSES)]
    first, second = (in_memory.target(MENDS_LOADING, before_patch=beneath, **fields) for _ in range(2))
    assert (first.arms.before.reused, first.deltas[0].delta) == (None, 0)
    assert second.arms.before.starts == 0


def test_a_shared_patch_that_an_arm_does_not_run_fails_the_proof(in_memory, monkeypatch):
    start = memory._Arm.__init__

    def with_stock(arm, launch):
        start(arm, replace(launch, build=replace(launch.build, files={})))

    monkeypatch.setattr(memory._Arm, "__init__", with_stock)
    beneath = [write_diff(in_memory.folder / "a.diff", HARMLESS)]
    target = in_memory.target(before_patch=beneath, after={"image": "later"})
    assert (target.verdict, "runs another vllm/model.py" in target.reason) == ("error", True)


def test_before_patch_needs_something_on_trial(in_memory):
    beneath = [write_diff(in_memory.folder / "a.diff", HARMLESS)]
    for fields, message in (
        ({}, "Give the patch on trial"),
        ({"patch": beneath}, "has all that --patch has"),
    ):
        with pytest.raises(BadInput, match=message):
            in_memory.run(before_patch=beneath, **fields)


def test_python_and_a_submission_take_the_same_stack(in_memory):
    folder = in_memory.folder / "stack"
    write_stack(folder, BREAKS_LOADING, OF_ROCM)
    write_diff(beneath := in_memory.folder / "a.diff", HARMLESS)
    keys = {"model": in_memory.model, "inspect": False, "suites": ["loads"], "skip": ["*.cu"]}
    here = run_from_python(patch=folder, before_patch=beneath, settings=in_memory.settings, **keys)
    sent = Submission.of(Request(patch=[str(folder)], before_patch=[str(beneath)], **keys), RuleOptions())
    order = Submission.model_validate_json(sent.model_dump_json()).order()
    there = execute_order(order, in_memory.settings, in_memory.progress)
    assert (order.request.patch, order.request.before_patch) == ([], [])
    assert (here.verdict, there.verdict, here.patch.sha256) == ("broke", "broke", there.patch.sha256)
    assert here.targets[0].patches == there.targets[0].patches


def test_fix_check_gives_each_patch(twinrun, tmp_path):
    first = write_diff(tmp_path / "first.diff", MENDS_LOADING)
    write_stack(tmp_path / "stack", UPSTREAM, HARMLESS, OF_ROCM)
    done = twinrun("fix", "check", first, "stack", "--skip", "csrc", "--source", PACKAGE.parent, "--json")
    assert (done.code, done.json["status"]) == (0, "applies")
    assert [(each["name"], each["status"], len(each["files"])) for each in done.json["patches"]] == [
        ("first.diff", "applies", 1),
        ("1.patch", "already_applied", 0),
        ("2.patch", "applies", 1),
        ("3.patch", "applies", 0),
    ]


@pytest.fixture
def bisect(in_memory, tmp_path, monkeypatch):
    """A scripted suite stands in for the replay. It finds a divergence wherever an arm has `DIVERGES`."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(dissector.install(tmp_path / "dissector"))])
    monkeypatch.setattr(dissector, "SCRIPT", dissector.Script())
    start, rounding = memory._Arm.__init__, dissector.SCRIPT.found

    def scripted(arm, launch):
        code = (launch.build.files.get("vllm/model.py") or b"").decode()
        found = Numerics(finding="diverged", module="layers.1", reason="layers.1 is off.")
        dissector.SCRIPT.found = Dissection(found) if DIVERGES[2] in code else rounding
        if "unseen" in code.rpartition("total += 0 * ")[2][:15]:
            dissector.SCRIPT.found = Dissection(not_checked("it gave up"))
        start(arm, launch)

    def bisect(*edits, **fields):
        files = read_patch_files([write_stack(tmp_path / "stack", *edits)])
        usual = dict(model=in_memory.model, inspect=False, suites=["loads", "dissector"])
        return bisect_here(BisectOrder(patch=files, **usual | fields), in_memory.settings, in_memory.progress)

    monkeypatch.setattr(memory._Arm, "__init__", scripted)
    return bisect


def among_eight(fault, at):
    return [fault if number == at else padding(number) for number in range(1, 9)]


@pytest.mark.parametrize(("fault", "at"), [(DIVERGES, 1), (DIVERGES, 6), (LOSES, 3), (BREAKS_LOADING, 8)])
def test_eight_patches_take_five_starts(bisect, fault, at):
    found = bisect(*among_eight(fault, at), **SCORED if fault is LOSES else {})
    assert (found.finding, found.first_bad, found.starts) == ("found", f"{at}.patch", 5)
    assert f"The first bad patch is {at}.patch (Change {at})." in found.reason
    assert ("no loss was shown" in found.reason) == (fault is DIVERGES)


def test_a_fix_that_diverges_is_not_blamed_for_a_later_loss(bisect):
    assert bisect(DIVERGES, LOSES, **SCORED).first_bad == "2.patch"


def test_with_accept_change_a_divergence_is_no_fault(bisect):
    found = bisect(padding(1), DIVERGES, accept_change=True, **SCORED | {"margin": 0.3})
    assert (found.finding, found.first_bad) == ("not_reproduced", None)


def test_an_undecided_stack_has_no_guilty_patch(bisect):
    found = bisect(padding(1), padding(2))
    assert (found.finding, found.first_bad, found.suspects) == ("undecided", None, [])


def test_a_step_that_the_replay_did_not_check_clears_nothing(bisect):
    found = bisect(padding(1), padding("len('unseen')"), DIVERGES, padding(4))
    assert (found.finding, found.first_bad) == ("narrowed", None)


def test_what_is_upstream_or_changes_nothing_is_never_blamed(bisect):
    undone = ("model.py", *HARMLESS[:0:-1])
    found = bisect(HARMLESS, undone, OF_TESTS, BREAKS_LOADING, UPSTREAM)
    assert (found.first_bad, found.already_applied, found.steps[0].image) == (
        "4.patch",
        ["5.patch"],
        "4.patch",
    )
    assert [each.image for each in found.candidates[1:]] == ["1.patch", "2.patch", "4.patch"]


def test_a_stack_is_bisected_on_the_patches_that_it_needs_to_load(bisect, tmp_path):
    beneath = read_patch_files([write_diff(tmp_path / "needed.diff", MENDS_LOADING)])
    assert bisect(padding(1), DIVERGES, before_patch=beneath, env=DIES).first_bad == "2.patch"


def test_a_failed_serving_check_is_bisected(bench):
    """The runs are real ones between two servers, and stand for a bisection's steps."""
    sound, other, bad = (
        between(bench, wrong, "structured,images") for wrong in ([], ["swaps_channels"], ["no_grammar"])
    )
    assert search([sound, sound, other, bad, bad]).first_bad == "3"
    unasked = sound.model_copy(update={"targets": [sound.targets[0].model_copy(update={"suites": []})]})
    assert search([sound, unasked, bad]).finding == "narrowed"


def test_a_watch_carries_its_stack_and_tells_what_became_of_it(in_memory, monkeypatch):
    """The queue is passed by, so that each run is carried out as it is submitted."""
    code, tonight = memory._sources(), {}
    stock = memory.MemoryRuntime.stock

    def image_with_its_code(runtime, image, paths, distributions):
        build = stock(runtime, image, paths, distributions)
        return replace(build, files={**build.files, **tonight.get(image, {})})

    def at_once(queue, order, **_):
        return execute_order(order, in_memory.settings, in_memory.progress).id

    monkeypatch.setattr(memory.MemoryRuntime, "stock", image_with_its_code)
    monkeypatch.setattr(nights, "_resolve", lambda _, image, moves: [*tonight][-1] if moves else image)
    monkeypatch.setattr(Queue, "submit", at_once)
    folder = write_stack(in_memory.folder / "stack", MENDS_LOADING, unused(1.0, 2.0))
    watch = dict(name="w", model=in_memory.model, inspect=False, env=DIES, patch=folder, suites=["logprobs"])
    watch |= dict(limit=8, long_tokens=64)
    schedule = dict(name="n", cron="0 0 29 2 *", image="nightly", release="release", watch=[watch])
    in_memory.set(schedules=[schedule], webhook_url="http://127.0.0.1:1/never-called")

    def night(image, value):
        tonight[image] = {"vllm/unused.py": code["vllm/unused.py"].replace(b"1.0", value)}
        started = nights.start_now(queue, "n")
        assert nights.conduct(queue, started.id)
        check = Nights(queue.engine).night(started.id).checks[-1]
        with queue.engine.connect() as connection:
            told = connection.scalars(select(tables.notices.c.text).filter_by(night=started.id)).all()
        return check.finding, [patch.status for patch in check.patches], "".join(told)

    with open_queue(in_memory.settings) as queue:
        finding, patches, told = night("monday", b"2.0")
        assert (finding, patches) == ("held", ["applies", "already_applied"])
        assert "Of the patches of w, the image now has 2.patch." in told
        assert night("tuesday", b"2.0")[::2] == ("held", "")
        finding, patches, told = night("wednesday", b"3.0")
        assert (finding, patches) == ("drifted", ["applies", "drifted"])
        assert "w has drifted, and 2.patch no longer applies." in told
        # Rebased, it no longer fits the images that tonight's is compared with.
        (in_memory.folder / "stack" / "2.patch").write_text(unused(3.0, 4.0))
        finding, _, told = night("thursday", b"3.0")
        assert (finding, "does not apply to tuesday" in told) == ("unknown", True)
