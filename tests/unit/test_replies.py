import pytest

from twinrun.records.samples import Sample
from twinrun.suites.replies import NoAnswerError, read_chat, read_completion, read_echo, read_generated

CALL = {"type": "function", "function": {"name": "add", "arguments": "{}"}}


def chat(finish="stop", tokens=5, **message):
    choice = {"message": {"content": None, **message}, "finish_reason": finish}
    return read_chat({"choices": [choice], "usage": {"completion_tokens": tokens}})


def scoring(values):
    names = [f"token_id:{n}" for n in range(len(values))]
    tops = [{name: value} for name, value in zip(names, values, strict=True)]
    found = {"tokens": names, "token_logprobs": values, "top_logprobs": tops}
    return {"choices": [{"text": "", "logprobs": found}]}


def echo(values):
    return read_echo(scoring([None, *values, -1.0]), range(len(values) + 1))


def test_a_reply_needs_no_text_if_it_holds_something_else():
    assert chat(content="").text == ""
    assert chat(reasoning="Hm").reasoning == "Hm"
    assert chat("tool_calls", tool_calls=[CALL]).tool_calls == (CALL,)
    assert chat("length").finish_reason == "length"


@pytest.mark.parametrize(
    "reply", [{}, {"tool_calls": [], "reasoning": ""}, {"finish": "length", "tokens": 0}]
)
def test_a_reply_with_nothing_is_no_answer(reply):
    with pytest.raises(NoAnswerError, match="no text"):
        chat(**reply)


@pytest.mark.parametrize(("reason", "string"), [("</s>", "</s>"), (128009, None)])
def test_a_stop_string_is_told_from_a_stop_token(reason, string):
    assert read_completion({"choices": [{"text": "4", "stop_reason": reason}]}).stop_string == string


@pytest.mark.parametrize("values", [[-3.0, 1e-6], [0.0, 0.0], [-3.0] + [0.0] * 200, [-3.0] + [-1e-6] * 400])
def test_a_model_may_be_sure_and_may_round(values):
    assert echo(values).logprobs[1:] == values


@pytest.mark.parametrize("values", [[-3.0, 0.01], [0.0] * 4, [-1e-5] * 30, [-3.0] * 300 + [0.0] * 300])
def test_what_no_model_gives_for_a_prompt(values):
    with pytest.raises(NoAnswerError, match="impossible"):
        echo(values)


def test_a_model_may_be_sure_of_all_but_one_of_its_own_words():
    assert read_generated(scoring([-1e-5] + [0.0] * 31), 32)
    with pytest.raises(NoAnswerError, match="all 32 of a text are zero"):
        read_generated(scoring([0.0] * 32), 32)


def test_a_sample_keeps_the_tool_calls_in_a_form_that_can_be_stored():
    reply = chat(tool_calls=[CALL, {"id": "half of a pair: \ud83d"}])
    sample = reply.answering(Sample(suite="s", question="q"), scores={"right": 1.0})
    stored = Sample.model_validate_json(sample.model_dump_json())
    assert (stored.tool_calls, stored.scores) == ([CALL, {"id": "half of a pair: ?"}], {"right": 1.0})
