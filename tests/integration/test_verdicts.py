"""Whole runs on the process runtime, from a request to a stored verdict."""

import shutil
from types import SimpleNamespace

import pytest

from tests.standin import serve
from tests.standin.installs import (
    BREAKS_LOADING,
    GAINS_A_TENTH,
    HARMLESS,
    LOSES_A_TENTH,
    MENDS_LOADING,
    NEVER_ENTERED,
    NEVER_IMPORTED,
)
from twinrun.errors import BadInput, NodeFault
from twinrun.runs.arms import Arm

pytestmark = pytest.mark.slow

MISMATCH = "The size of tensor a (1024) must match the size of tensor b (2048)"
FULL_DISK = "[Errno 28] No space left on device"
GSM8K = {"suites": ["gsm8k"], "protocol": {"shots": 1}, "env": {"STANDIN_ACCURACY": "0.8"}}
LOGPROBS = {"suites": ["logprobs"]}


def once(marker, statement):
    """A patch that misbehaves on its first start only."""
    guard = f"import os\n    if not os.path.exists({str(marker)!r}):\n        os.mkdir({str(marker)!r})"
    return ("model.py", "time.sleep(faults.start_delay)", f"{guard}\n        {statement}")


@pytest.mark.parametrize(
    ("edit", "verdict"), [(HARMLESS, "no_harm"), (LOSES_A_TENTH, "regressed"), (GAINS_A_TENTH, "improved")]
)
def test_accuracy_decides(bench, edit, verdict):
    target = bench.target(edit, **GSM8K)
    delta, [suite] = target.deltas[0], target.suites
    assert target.verdict == delta.verdict == verdict
    assert (delta.metric, delta.n) == ("exact_match,strict-match", 150)
    assert (delta.worse, delta.better) == (len(suite.lost), len(suite.gained))
    assert delta.delta == pytest.approx((delta.better - delta.worse) / 150)


def test_a_few_questions_cannot_rule_out_a_loss(bench):
    target = bench.target(HARMLESS, **GSM8K | {"protocol": {"limit": 16}})
    assert target.verdict == "undecided"
    assert "questions would probably decide it" in target.reason


def test_loading_alone_says_nothing_of_accuracy(bench):
    assert bench.target(HARMLESS).verdict == "undecided"


def test_stock_must_fail_twice_unless_that_is_expected(bench):
    target = bench.target(MENDS_LOADING, env={"STANDIN_DIE": MISMATCH}, **LOGPROBS)
    assert target.verdict == "fixed"
    assert [attempt.failure for attempt in target.arms.before.attempts] == ["did_not_start"] * 2
    assert MISMATCH in target.arms.before.diagnosis.line
    assert "loads; accuracy not checked" in target.reason
    assert target.deltas == []
    assert list(target.suites[0].scores) == ["after"]


@pytest.mark.parametrize(
    ("death", "verdict"), [(MISMATCH, "fixed"), ("shape mismatch", "not_reproduced"), ("", "not_reproduced")]
)
def test_stock_is_held_to_what_is_expected(bench, death, verdict):
    fix = bench.fix(MENDS_LOADING, "{name: t, suites: [loads], expect: {message: 'tensor a (1024)'}}")
    assert bench.target(fix=fix, env={"STANDIN_DIE": death}).verdict == verdict


def test_a_patch_that_stops_the_server_from_starting(bench):
    target = bench.target(BREAKS_LOADING)
    [attempt] = target.arms.after.attempts
    assert (target.verdict, attempt.diagnosis.cause) == ("broke", "code")
    assert "kernel_name" in attempt.diagnosis.line


def test_a_crash_while_serving_is_no_wrong_answer(bench):
    target = bench.target(after={"env": {"STANDIN_CRASH_AFTER": "0"}})
    assert (target.verdict, target.deltas) == ("broke", [])


def test_both_arms_failing(bench):
    assert bench.target(HARMLESS, env={"STANDIN_DIE": MISMATCH}).verdict == "still_broken"


def test_a_fault_of_the_node_is_retried_once_and_blames_nobody(bench):
    target = bench.target(after={"env": {"STANDIN_DIE": FULL_DISK}})
    assert (target.verdict, len(target.arms.after.attempts)) == ("error", 2)


def test_a_server_killed_once_from_outside_still_gets_its_verdict(bench, tmp_path):
    target = bench.target(once(tmp_path / "marker", "os.kill(os.getpid(), 9)"), **LOGPROBS)
    killed, second = target.arms.after.attempts
    assert (target.verdict, killed.diagnosis.cause, second.failure) == ("no_harm", "infrastructure", None)


def test_an_unexplained_death_is_not_forgiven_by_a_retry(bench, tmp_path):
    assert bench.target(once(tmp_path / "marker", "os._exit(5)"), **LOGPROBS).verdict == "undecided"


def test_a_code_crash_is_not_given_a_second_chance(bench, tmp_path):
    assert bench.target(once(tmp_path / "marker", "None.size"), **LOGPROBS).verdict == "broke"


@pytest.mark.parametrize(("slow", "verdict"), [("env", "error"), ("after", "broke")])
def test_a_start_has_a_deadline(bench, slow, verdict):
    bench.set(start_timeout=0.3 if slow == "env" else 4)
    env = {"STANDIN_START_DELAY": "600"}
    assert bench.target(HARMLESS, **{slow: env if slow == "env" else {"env": env}}).verdict == verdict


def test_a_collapse_stops_the_questions_early(bench):
    target = bench.target(after={"env": {"STANDIN_COLLAPSE": "repeat"}}, **GSM8K)
    assert (target.verdict, target.arms.after.failure) == ("broke", "collapsed")
    assert target.deltas[0].n <= 100
    assert not target.deltas[0].decides


def test_two_collapsed_arms_are_not_harmless(bench):
    assert bench.target(HARMLESS, **GSM8K | {"env": {"STANDIN_COLLAPSE": "repeat"}}).verdict == "still_broken"


def test_answers_cut_off_on_both_arms_teach_nothing(bench):
    assert bench.target(HARMLESS, **GSM8K | {"protocol": {"max_tokens": 4, "shots": 1}}).verdict == "error"


def test_failed_requests_are_no_score(bench, monkeypatch):
    monkeypatch.setattr("twinrun.suites.client._PAUSES", ())
    refuses = ("server.py", "if random.random() < self.faults.errors:", "if len(self.requests) % 4 == 0:")
    target = bench.target(refuses, **GSM8K)
    assert (target.verdict, target.arms.after.failure) == ("broke", "failed_requests")
    assert target.suites[0].failed_requests == {"after": 8}
    assert target.deltas[0].worse == 0


@pytest.mark.parametrize(("floor", "verdict"), [(0.5, "fixed"), (0.95, "still_broken")])
def test_with_no_stock_score_the_floor_judges(bench, floor, verdict):
    fields = GSM8K | {"protocol": {"floor": floor, "shots": 1}, "before": {"env": {"STANDIN_DIE": MISMATCH}}}
    assert bench.target(**fields).verdict == verdict


@pytest.mark.parametrize(("accuracy", "verdict"), [(1, "fixed"), (0.9, "undecided"), (0.5, "still_broken")])
def test_with_no_stock_score_the_reference_judges(bench, accuracy, verdict):
    fix = bench.fix(
        MENDS_LOADING,
        "{name: t, suites: [{name: gsm8k, shots: 1}], expect: {failure: did_not_start}, "
        "reference: {max_loss: 0.1, env: {STANDIN_DIE: '', STANDIN_ACCURACY: 1}}}",
    )
    target = bench.target(
        fix=fix, before={"env": {"STANDIN_DIE": MISMATCH}}, after={"env": {"STANDIN_ACCURACY": str(accuracy)}}
    )
    assert (target.verdict, target.arms.reference.status) == (verdict, "sound")


@pytest.mark.parametrize(("edit", "why"), [(NEVER_IMPORTED, "was imported"), (NEVER_ENTERED, "never_called")])
def test_a_patch_that_never_ran_is_undecided(bench, edit, why):
    target = bench.target(edit, **LOGPROBS)
    assert target.verdict == "undecided"
    assert why in target.reason


def test_a_control_need_not_reach_the_patch_and_does_not_hide_a_fix(bench):
    fix = bench.fix(
        NEVER_IMPORTED,
        "{name: c, control: true, suites: [logprobs]}",
        "{name: t, suites: [loads], expect: {failure: did_not_start}, before: {env: {STANDIN_DIE: boom}}}",
    )
    run = bench.run(fix=fix, targets=["c", "t"])
    assert [run.verdict, *(target.verdict for target in run.targets)] == ["fixed", "no_harm", "fixed"]


def test_one_false_alarm_budget_covers_the_run(bench):
    suites = "suites: [{name: gsm8k, shots: 1, limit: 20}, logprobs]"
    bench.set(max_passes=1)
    run = bench.run(fix=bench.fix(HARMLESS, f"{{name: a, {suites}}}", f"{{name: b, {suites}}}"))
    spent = [1 - delta.confidence for target in run.targets for delta in target.deltas if delta.decides]
    assert len(spent) == 8
    assert sum(spent) == pytest.approx(run.alpha)


def test_noisy_arms_get_more_passes_and_at_most_one_restart(bench):
    bench.set(margin=0.001, max_passes=4, alpha=1e-6)
    target = bench.target(HARMLESS, **GSM8K | {"env": {"STANDIN_FLIPS": "0.2"}})
    own, added = (delta for delta in target.deltas if delta.primary)
    assert (target.verdict, own.passes_before, own.passes_after) == ("undecided", 4, 4)
    assert added.suite == "gsm8k (added questions)"
    assert (len(target.arms.before.attempts), len(target.arms.after.attempts)) == (2, 1)


def test_arms_that_differ_in_nothing_are_refused(bench):
    with pytest.raises(BadInput, match="differ in nothing"):
        bench.run()


def test_the_noise_floor_marks_what_flips_anyway(bench):
    bench.set(max_passes=1, max_added_questions=0)
    noisy = GSM8K | {"env": {"STANDIN_FLIPS": "0.2"}}
    null = bench.run(null=True, **noisy)
    [measured], [later] = null.targets[0].suites, bench.target(HARMLESS, **noisy).suites
    assert 0 < measured.flip_rate == pytest.approx(len(measured.unstable) / 150)
    assert (later.noise_floor.run, later.unstable) == (null.id, measured.unstable)
    assert bench.target(HARMLESS, **GSM8K).suites[0].noise_floor is None


def test_two_servers_that_already_run(bench):
    with serve(api_key="k", accuracy=0.9) as before, serve(api_key="k", accuracy=0.7) as after:
        urls = {"before": {"image": f"{before.url}/v1"}, "after": {"image": after.url}}
        fields = {**urls, "image": None, "model": None, "args": "", "suites": ["gsm8k"]}
        with pytest.raises(BadInput, match="TWINRUN_ENDPOINT_API_KEY"):
            bench.run(**fields)
        bench.set(endpoint_api_key="k")
        with pytest.raises(BadInput, match="serves standin"):
            bench.run(**fields | {"model": "another"})
        target = bench.target(**fields)
    assert (target.verdict, target.arms.after.vllm_version) == ("regressed", "0.29.0+standin")
    assert "cannot prove" in target.evidence


def test_a_running_server_that_goes_down_is_no_verdict_on_its_code(bench):
    with serve(crash_after=5) as before, serve() as after:
        urls = {"before": {"image": before.url}, "after": {"image": after.url}}
        assert bench.target(**urls, image=None, model=None, args="", **LOGPROBS).verdict == "error"


@pytest.mark.parametrize("suites", [GSM8K, LOGPROBS])
def test_after_must_survive_the_load_that_killed_stock(bench, suites):
    env = {"STANDIN_CRASH_AFTER": "170", "STANDIN_START_DELAY": "0.3"}
    with pytest.MonkeyPatch.context() as patch:
        # However slow this machine is, stock finds it worth while to answer more in advance.
        patch.setattr("twinrun.runs.inquiries.time", SimpleNamespace(monotonic=lambda: 0))
        assert bench.target(HARMLESS, **suites | {"env": env}).verdict == "still_broken"


@pytest.mark.parametrize(("env", "more"), [({"STANDIN_COLLAPSE": "loop"}, {}), ({}, {"max_tokens": 4})])
def test_too_few_answers_to_prove_a_collapse_do_not_clear_a_patch(bench, env, more):
    runs = ("model.py", "faults.start_delay", "faults.start_delay + 0")
    target = bench.target(runs, suites=["gsm8k", "logprobs"], env=env, protocol={"limit": 20, **more})
    assert target.verdict == "undecided"
    assert "may have collapsed" in target.reason


def test_a_loss_on_another_metric_is_not_hidden_by_a_primary_one_at_zero(bench):
    unmarked = (
        "server.py",
        "model.answer(question, self.faults, len(self.requests))",
        "model.answer(question, self.faults, len(self.requests)).split('#')[0]",
    )
    image = shutil.copytree(bench.image, bench.folder / "venv", symlinks=True)
    server = next(image.rglob("vllm/server.py"))
    server.write_text(server.read_text().replace(*unmarked[1:]))
    fields = {
        "image": str(image),
        "suites": ["gsm8k", "logprobs"],
        "after": {"env": {"STANDIN_ACCURACY": "0.3"}},
    }
    target = bench.target(**fields, protocol={"limit": 40})
    assert (target.verdict, target.deltas[0].before) == ("undecided", 0)
    assert (
        bench.target(**fields, protocol={"limit": 40, "metric": target.deltas[1].metric}).verdict
        == "regressed"
    )


def test_other_tokens_stop_the_logprobs_suites_alone(bench):
    retokenizes = ("server.py", 'tokens = encode(body["prompt"])', 'tokens = encode("." + body["prompt"])')
    both = GSM8K | {"suites": ["logprobs", "gsm8k"]}
    target = bench.target(retokenizes, **both)
    assert (target.verdict, target.arms.after.status) == ("undecided", "sound")
    assert "different tokens" in target.reason
    assert bench.target(retokenizes, LOSES_A_TENTH, **both).verdict == "regressed"


def test_a_kill_is_not_blamed_on_an_exception_that_the_server_survived(bench, tmp_path):
    survived = "import traceback\n        try: None.size\n        except Exception: traceback.print_exc()"
    edit = once(tmp_path / "marker", f"{survived}\n        os.kill(os.getpid(), 9)")
    assert bench.target(edit, **LOGPROBS).verdict == "no_harm"


@pytest.mark.parametrize(("arms", "verdict"), [("after", "broke"), ("env", "error")])
def test_a_hung_server_is_given_up(bench, arms, verdict):
    hangs = {"STANDIN_HANG_AFTER": "1"}
    bench.set(request_timeout=2)
    target = bench.target(HARMLESS, **LOGPROBS, **{arms: hangs if arms == "env" else {"env": hangs}})
    assert target.verdict == verdict
    assert "answered nothing" in target.reason


def test_a_deadlock_that_trivial_requests_do_not_meet_is_the_patchs(bench):
    start = 'limit = body.get("max_tokens", 16)'
    edit = ("server.py", start, f"{start}; time.sleep(600 * (len(prompt) > 50))")
    bench.set(request_timeout=3)
    target = bench.target(edit, suites=["gsm8k"], protocol={"limit": 8})
    assert (target.verdict, len(target.arms.after.attempts)) == ("broke", 2)
    assert "did not answer within 3 s" in target.reason


def test_answers_that_all_loop_are_no_cure_however_few(bench):
    env = {"STANDIN_DIE": "it cannot load", "STANDIN_COLLAPSE": "loop"}
    target = bench.target(MENDS_LOADING, env=env, suites=["gsm8k"], protocol={"limit": 20})
    assert (target.verdict, target.arms.after.status) == ("undecided", "sound")
    assert "After may have collapsed" in target.reason


def test_a_fault_while_clearing_up_does_not_excuse_a_crash(bench, monkeypatch):
    take_account = Arm._take_account

    def and_fail(arm, running):
        take_account(arm, running)
        if arm.role == "after":
            raise NodeFault("The container cannot be removed.")

    monkeypatch.setattr(Arm, "_take_account", and_fail)
    target = bench.target(BREAKS_LOADING)
    assert (target.verdict, target.arms.after.diagnosis.cause) == ("broke", "code")


def test_a_running_server_is_no_cure_for_surviving_less_than_the_other(bench):
    bench.set(margin=0.001, alpha=1e-9)
    late = dict(flips=0.1, collapse="repeat", collapse_after=320)
    with serve(**late) as before, serve(**late) as after:
        arms = dict(before={"image": before.url}, after={"image": after.url})
        target = bench.target(image=None, model=None, args=[], suites=["gsm8k"], **arms)
    assert target.verdict == "still_broken"


def test_an_arm_that_keeps_its_own_checkpoint_is_pointed_out(bench):
    fix = bench.fix(HARMLESS, "{name: t, model: some/nvfp4, suites: [loads], reference: {model: some/bf16}}")
    assert "the reference arm's own checkpoint, some/bf16" in bench.target(fix=fix).notes[0]


def by_url(bench, before, after, **protocol):
    with serve(**before) as first, serve(**after) as second:
        arms = dict(before={"image": first.url}, after={"image": second.url})
        fields = dict(image=None, model=None, args=[], suites=["gsm8k"], protocol={"shots": 1, **protocol})
        return bench.target(**fields, **arms)


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ({}, {"fail_every": 5}, "broke"),
        ({}, {"errors": 1}, "broke"),
        ({}, {"no_answer": "abort", "no_answer_share": 0.2}, "broke"),
        ({"fail_every": 50}, {"fail_every": 40}, "no_harm"),
        ({"fail_every": 5}, {}, "no_harm"),
    ],
)
def test_retries_hide_no_failures(bench, monkeypatch, before, after, verdict):
    monkeypatch.setattr("twinrun.suites.client._PAUSES", (0,) * 8)
    target = by_url(bench, before, after)
    failed = target.suites[0].failed_tries
    assert (target.verdict, list(failed)) == (verdict, ["before"] * bool(before) + ["after"] * bool(after))
    assert (f"{failed.get('after')} of after's" in target.reason) is (verdict == "broke")


@pytest.mark.parametrize("numbers", ["logits", "zeros"])
def test_impossible_numbers_are_no_gain(bench, numbers):
    assert bench.target(after={"env": {"STANDIN_NUMBERS": numbers}}, **LOGPROBS).verdict == "broke"


@pytest.mark.parametrize(
    ("accuracies", "verdict"),
    [((0.8, 0.78), "undecided"), ((0.78, 0.8), "undecided"), ((0.8, 0.5), "broke"), ((0.5, 0.8), "fixed")],
)
def test_crossing_the_floor_takes_more_than_noise(bench, accuracies, verdict):
    arms = [{"accuracy": accuracy} for accuracy in accuracies]
    scores = [arm["exact_match,strict-match"] for arm in by_url(bench, *arms).suites[0].scores.values()]
    assert scores[0] != scores[1]
    assert by_url(bench, *arms, floor=sum(scores) / 2).verdict == verdict


@pytest.mark.parametrize(("accuracy", "verdict", "said"), [(0, "undecided", "0%"), (1, "fixed", "100%")])
def test_a_cure_names_the_score_that_was_measured(bench, accuracy, verdict, said):
    env = {"STANDIN_DIE": MISMATCH, "STANDIN_ACCURACY": str(accuracy)}
    target = bench.target(MENDS_LOADING, **GSM8K | {"env": env})
    assert target.verdict == verdict
    assert f" {said} on gsm8k" in target.reason


@pytest.mark.parametrize(("protocol", "warned"), [({}, True), ({"floor": 0.1}, False)])
def test_a_low_score_that_nothing_checked_is_named(bench, protocol, warned):
    target = by_url(bench, {"accuracy": 0.3}, {"accuracy": 0.3}, **protocol)
    assert (target.verdict, "No floor or reference checked" in target.reason) == ("no_harm", warned)


@pytest.mark.parametrize("garble", ["no_spaces", "byte_marks", "stray_script", "control_tokens"])
def test_text_that_the_metric_forgives_does_not_pass(bench, garble):
    target = by_url(bench, {}, {"garble": garble, "garble_share": 0.2}, metric="exact_match,flexible-extract")
    assert target.verdict in ("broke", "undecided")
    assert "answers" in target.reason


def test_rare_damage_is_named(bench):
    target = by_url(bench, {}, {"collapse": "repeat", "collapse_share": 0.02})
    assert any("repeat one token on after, against 0" in said for said in [target.reason, *target.notes])


def test_a_second_metric_that_falls_does_not_pass(bench):
    unmarked = ("model.py", "{total}.\\n#### {total}", "{total}")
    protocol = {"shots": 1, "metric": "exact_match,flexible-extract"}
    target = bench.target(unmarked, suites=["gsm8k"], protocol=protocol)
    assert target.verdict == "undecided"
    assert "strict-match went from 100.0% to 0.0%" in target.reason
