"""Faults that spoil a finished reply."""

import re
import time

from . import model

GARBLES = {
    "no_spaces": lambda text: re.sub(r"(?<!#) ", "", text),
    "byte_marks": lambda text: re.sub(r"(?<!#) ", "Ġ", text).replace("\n", "Ċ"),
    "stray_script": lambda text: text.replace(" ", " привет ", 1),
    "control_tokens": lambda text: text + "\n<|eot_id|>",
}
NUMBERS = {"logits": lambda value: value + 20, "zeros": lambda _: 0.0, "too_likely": lambda value: value / 20}


def refusal(body, faults, number):
    """The status and the message, if this completion is not to be answered."""
    if 0 <= faults.hang_after < number:
        time.sleep(600)
    if faults.refuses_salt and "cache_salt" in body:
        return 400, "Parameter 'cache_salt' is not supported by engine V0."
    if faults.fail_every and number % faults.fail_every == 0:
        return 500, "Internal Server Error"
    return None


def spoiled(reply, body, faults):
    [choice] = reply["choices"]
    holder, key = (choice["message"], "content") if "message" in choice else (choice, "text")
    asked = body.get("prompt") or body["messages"]
    if holder[key] and body.get("temperature") and model.chance(asked, body.get("seed")) < faults.sampling:
        holder[key] = holder[key].replace("#### ", "#### 9")
    if holder[key] and faults.garble and model.chance("g", asked) < faults.garble_share:
        holder[key] = GARBLES[faults.garble](holder[key])
    if faults.numbers and (found := choice.get("logprobs")):
        change = NUMBERS[faults.numbers]
        found["token_logprobs"] = [value and change(value) for value in found["token_logprobs"]]
        found["top_logprobs"] = [
            top and {t: change(v) for t, v in top.items()} for top in found["top_logprobs"]
        ]
    match faults.no_answer if model.chance("n", asked) < faults.no_answer_share else "":
        case "abort" | "error":
            choice["finish_reason"] = faults.no_answer
        case "error_body":
            return {"error": {"message": "The request was lost", "code": 500}}
        case "no_choices":
            reply["choices"] = []
        case "null_text":
            holder[key] = None
    return reply
