"""The serving checks: what they catch, what they let pass, and what they say was not asked."""

import json
from functools import cache

import pytest

from tests.standin import serve
from tests.standin.installs import HARMLESS
from tests.standin.production import Production
from twinrun.errors import BadInput
from twinrun.records.deltas import Acceptance
from twinrun.reports import markdown
from twinrun.suites import Client, SuiteSpec
from twinrun.suites.serving.suite import Serving

ALPHA, ROOM = 0.0005, 8192
EVERY_CHECK = [
    *("chat", "tool calls", "structured output", "streams", "sampling", "images"),
    *("requests side by side", "prefix cache", "speculative decoding", "long context"),
]


def suite_of(**options):
    return Serving(SuiteSpec(name="serving", concurrency=4, **options))


def asked(suite, *wrong, noise=0.0, room=ROOM):
    with serve(kind=Production, max_model_len=room) as server:
        server.wrong, server.noise = set(wrong), noise
        with Client(server.url, api_key=None, model=server.model, timeout=60) as client:
            return list(suite.ask(client.for_pass(1), suite.questions))


@cache
def stock(check):
    return asked(suite_of(checks=check))


def checked(check, *wrong, alike=True, **options):
    suite = suite_of(checks=check)
    return suite.check(stock(check), asked(suite, *wrong, **options), ALPHA, alike)


@pytest.mark.parametrize(
    ("check", "fault", "said"),
    [
        (
            "chat",
            "leaks_reasoning",
            "32 of after's 64 requests hold a mark of reasoning as text (thinking allowed)",
        ),
        ("chat", "rarely_stuck", "end in a run of `!`"),
        ("tools", "refuses_tools", "52 of after's 52 requests are refused"),
        ("tools", "misses_calls", "do not make the tool call that is due (auto; auto, streamed)"),
        ("tools", "repeats_the_name", "that is due (auto, streamed; named, streamed; required, streamed)"),
        ("structured", "no_grammar", "18 of after's 18 requests break their schema"),
        ("streams", "drops_a_chunk", "stream something else than the whole reply"),
        (
            "streams",
            "splits_bytes",
            "5 of after's 8 requests do not give the text that they were held to, against 0",
        ),
        (
            "streams",
            "leaks_stop",
            "3 of after's 8 requests do not give the text that they were held to (stop strings)",
        ),
        ("sampling", "bad_sampling", "in sampling"),
        ("sampling", "ignores_seed", "give two answers for one seed"),
        ("sampling", "ignores_top_k", "sample a token outside"),
        ("sampling", "ignores_n", "do not give `n` choices"),
        ("side_by_side", "cross_talk", "answer with another request's code"),
        ("prefix_cache", "bad_cache", "give another answer from the cache"),
        ("speculative", "bad_drafts", "have far fewer draft tokens accepted"),
        ("speculative", "no_drafts", "are refused"),
        ("long_context", "forgets_late", "are answered wrongly (at 8,144 tokens)"),
        ("long_context", "unlikely_late", "less likely answer (at 4,072 tokens; at 8,144 tokens)"),
        ("images", "swaps_channels", "in images"),
    ],
)
def test_a_fault_is_caught_in_its_check(check, fault, said):
    found = checked(check, fault)
    [delta] = found.deltas
    assert (delta.verdict, delta.metric, delta.decides) == ("regressed", check, True)
    assert said in delta.finding
    assert (len(found.lost), found.held) == (delta.worse, [])


def test_sound_servers_pass_although_a_fifth_of_their_answers_turn():
    suite = suite_of()
    found = suite.check(asked(suite, noise=0.2), asked(suite, noise=0.2), ALPHA, True)
    assert [delta for delta in found.deltas if delta.verdict == "regressed"] == []
    found = suite.check(before := asked(suite), before, ALPHA, True)
    assert (found.deltas, found.held, any(found.left_out.values())) == ([], EVERY_CHECK, False)


def test_shorter_drafts_are_no_fault_and_are_reported():
    found = checked("speculative", "short_drafts")
    assert found.deltas == []
    assert found.notes == ["By /metrics, the drafts' acceptance rate is 60% before and 90% after."]


def test_a_check_that_stock_fails_is_not_asked_unless_after_mends_it():
    suite = suite_of(checks="tools")
    broken = asked(suite, "misses_calls")
    assert list(suite.check(broken, broken, ALPHA, True).left_out.values()) == ["tool calls (auto)"]
    [delta] = suite.check(broken, stock("tools"), ALPHA, True).deltas
    assert (delta.verdict, delta.better) == ("improved", 32)
    assert "32 of before's 52 requests" in delta.finding


def test_an_arm_with_other_arguments_may_refuse_and_that_is_not_asked():
    found = checked("tools", "refuses_tools", alike=False)
    assert (found.deltas, found.held, list(found.left_out.values())) == ([], [], ["tool calls"])


@pytest.mark.parametrize(
    ("check", "fault", "accepted", "verdicts"),
    [
        ("tools", "misses_calls", {"min_recovery": 0.99}, ["regressed"]),
        ("long_context", "unlikely_late", {"max_loss": 0.01}, ["regressed"]),
        ("long_context", "unlikely_late", {"max_loss": 0.7}, []),
        ("structured", "no_grammar", {"max_loss": 0.99}, ["regressed"]),
        ("tools", "refuses_tools", {"max_loss": 0.99}, ["regressed"]),
    ],
)
def test_an_acceptable_loss_forgives_only_what_depends_on_the_model(check, fault, accepted, verdicts):
    suite = suite_of(checks=check).between_checkpoints(Acceptance(**accepted))
    found = suite.check(stock(check), asked(suite, fault), ALPHA, False)
    assert [delta.verdict for delta in found.deltas] == verdicts


def test_arms_of_different_lengths_are_not_compared_on_long_prompts():
    found = checked("long_context", "unlikely_late", room=4096)
    assert (found.deltas, list(found.left_out.values())) == ([], ["long context"])


def test_a_server_that_is_longer_than_the_cap_says_so():
    suite = suite_of(checks="long_context", context_tokens=1024)
    samples = asked(suite)
    assert list(suite.check(samples, samples, ALPHA, True).left_out.values()) == [
        "prompts of over 1,024 tokens"
    ]


def test_one_broken_case_is_a_doubt_and_a_lucky_stock_is_no_proof():
    suite, sound = suite_of(checks="structured"), stock("structured")

    def breaking(*at):
        spoilt = {"held": {"valid": [False] * 3}}
        return [s.model_copy(update={"detail": spoilt}) if i in at else s for i, s in enumerate(sound)]

    verdicts = [
        [delta.verdict for delta in suite.check(before, after, ALPHA, True).deltas]
        for before, after in ((sound, breaking(0)), (sound, breaking(0, 1)), (breaking(2), breaking(0, 1)))
    ]
    assert verdicts == [["undecided"], ["regressed"], []]


def sums(count):
    return [
        {
            "messages": [{"role": "user", "content": f"What is {n} + 100?"}],
            "expected": n + 100,
            "model": "gpt",
        }
        for n in range(count)
    ]


def write(path, lines, **how):
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines), **how)
    return str(path)


@pytest.mark.parametrize("how", [{}, {"encoding": "utf-16", "newline": "\r\n"}, {"encoding": "utf-8-sig"}])
def test_a_teams_cases_decide_however_few_and_however_saved(tmp_path, how):
    batch = {"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "Hello", "stream": True}}
    suite = suite_of(checks=[], cases=write(tmp_path / "cases.jsonl", [*sums(3), batch], **how))
    before = asked(suite)
    assert suite.check(before, before, ALPHA, True).held == ["your cases"]
    found = suite.check(before, asked(suite, "bad_sums"), ALPHA, True)
    assert (found.deltas[0].verdict, found.lost) == ("regressed", [f"cases/line-{n}" for n in (1, 2, 3)])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("{", "Line 2 of .* is not JSON"),
        ("[]", "either `messages` or `prompt`"),
        ('{"prompt": "a", "temperature": NaN}', "NaN is not JSON"),
        ('{"prompt": "\\ud800"}', "Line 2 of .* is no request"),
        ('{"prompt": "a", "expected": {}}', "`expected` must be"),
        ('{"prompt": "a", "tools": [{"function": {}}]}', "malformed"),
        ('{"prompt": "a", "structured_outputs": {"regex": "("}}', "malformed"),
        ('{"prompt": "a", "structured_outputs": {"json": {"type": "text"}}}', "schema that is not valid"),
    ],
)
def test_a_bad_case_is_refused_by_its_line(tmp_path, line, said):
    (tmp_path / "cases.jsonl").write_text(f'{{"prompt": "a"}}\n{line}\n')
    with pytest.raises(BadInput, match=said):
        suite_of(cases=str(tmp_path / "cases.jsonl"))


def between(bench, wrong, checks):
    with serve(kind=Production) as before, serve(kind=Production) as after:
        after.wrong = set(wrong)
        arms = {"before": {"image": before.url}, "after": {"image": after.url}}
        options = {"serving": {"checks": checks}}
        return bench.run(image=None, model=None, args="", suites=["serving"], options=options, **arms)


@pytest.mark.slow
def test_checks_alone_give_a_verdict_that_says_what_it_rests_on(bench):
    [target] = between(bench, [], "structured,images").targets
    assert (target.verdict, target.rests_on) == ("no_harm", "checks")
    assert target.reason == "These checks hold: structured output, images. Accuracy was not measured."
    assert target.not_asked == [
        *("chat", "tool calls", "streams", "sampling", "long context", "prefix cache"),
        *("requests side by side", "speculative decoding"),
    ]
    run = between(bench, ["no_grammar", "swaps_channels"], "structured,images")
    assert run.verdict == "regressed"
    assert "in structured output, 18 of after's 18" in run.targets[0].reason
    assert "in images" in markdown.comment(run)
    assert "- Not asked: chat, tool calls, streams," in markdown.comment(run)


@pytest.mark.slow
def test_what_no_suite_asked_follows_from_the_arguments(in_memory):
    fields = {"suites": ["gsm8k"], "protocol": {"limit": 4, "chat": True, "temperature": 0.5, "top_k": 5}}
    target = in_memory.target(HARMLESS, args="--tool-call-parser hermes --enable-lora", **fields)
    assert target.not_asked == [
        *("tool calls", "structured output", "streams", "long context", "prefix cache"),
        *("requests side by side", "LoRA adapters", "the Responses API"),
    ]
    assert {key: target.suites[0].protocol[key] for key in ("temperature", "top_k")} == {
        "temperature": 0.5,
        "top_k": 5,
    }
    with pytest.raises(BadInput, match="At temperature 0"):
        in_memory.target(HARMLESS, suites=["gsm8k"], protocol={"limit": 4, "top_p": 0.9})


@pytest.mark.slow
def test_a_check_of_which_stock_dies_is_left_out_unless_it_was_asked_for(in_memory):
    in_memory.set(margin=0.5, max_passes=1)
    fields = {"protocol": {"limit": 24, "shots": 0}, "options": {"serving": {"checks": "tools,side_by_side"}}}
    deadly = {"env": {"STANDIN_DIES_OF": "tools"}}
    target = in_memory.target(HARMLESS, suites=[], **fields, **deadly)
    assert (target.verdict, target.arms.before.starts, target.arms.after.starts) == ("no_harm", 2, 1)
    assert "tool calls (stock died of it)" in target.not_asked
    assert (
        in_memory.target(HARMLESS, suites=["serving"], options=fields["options"], **deadly).verdict
        == "still_broken"
    )
    assert in_memory.target(HARMLESS, suites=[], after=deadly, **fields).verdict == "broke"


@pytest.mark.slow
def test_answers_that_grow_fourfold_are_news(in_memory):
    padding = "".join(f" Step {n} is easy." for n in range(8))
    edit = ("model.py", 'f" Together', f'f"{padding} Together')
    in_memory.set(margin=0.5)
    target = in_memory.target(edit, suites=["gsm8k"], protocol={"limit": 24, "shots": 0})
    figures = target.suites[0].figures
    assert figures["answer_characters_after"] - figures["answer_characters_before"] == len(padding)
    assert target.verdict == "no_harm"
    assert "On gsm8k, after's answer is 3.7 times as long" in target.reason
