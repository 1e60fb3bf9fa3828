"""What the stand-in knows. Tests patch these functions."""

import hashlib
import random
import re
import time

COLLAPSES = {
    "repeat": "!" * 2000,
    "loop": " So we add the two numbers again." * 200,
    "empty": "",
    "short": " The",
    "unparseable": " It is hard to say, because the question leaves so much open.",
    "endless": "".join(f" Step {step} gives {step * step * 7919 % 10007}." for step in range(400)),
}


def load(faults):
    time.sleep(faults.start_delay)
    if faults.die:
        raise RuntimeError(faults.die)
    return "StandInKernel"


def chance(*key):
    """Between 0 and 1, and always the same for one key."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:6], "big") / 2**48


def answer(question, faults, served=1):
    if faults.collapse and served > faults.collapse_after and chance("c", question) < faults.collapse_share:
        return COLLAPSES[faults.collapse]
    numbers = [int(number) for number in re.findall(r"\d+", question)] or [0]
    total = sum(numbers)
    right = chance(question) < faults.accuracy
    if random.random() < faults.flips:
        right = not right
    if not right:
        total += 1
    return f" Together that makes {' + '.join(map(str, numbers))} = {total}.\n#### {total}"


def logprob(previous, token, position, decoding, faults):
    if faults.non_finite:
        return float(faults.non_finite)
    value = -0.1 - 2 * chance(previous, token)
    if position > 700:
        value -= faults.late_shift
    if decoding:
        value -= faults.decode_shift
    return value - faults.shift


def never_called():
    return "nothing"
