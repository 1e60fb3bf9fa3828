"""Tell an arm whose answers have broken down from one that is merely bad at the task."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from twinrun.records.failures import Diagnosis, Failure, FailureKind
from twinrun.records.samples import Sample
from twinrun.suites import garbling
from twinrun.suites.client import Reply, RequestFailed

# A token. Guessing evenly among 32,000 tokens costs 10.4; English costs a small model about 3.
GUESSING_NATS = 9.0

# One look at one symptom. A run takes some hundreds, each far from its limit in a sound model.
_ALPHA_ALONE = 1e-4
# Two sound arms sit exactly at this test's limit, so it has to be stricter.
_ALPHA_PAIRED = 1e-6
_ALPHA_CONFIRMING = 0.01
# One look at each of eight kinds of damage, so sound arms are held up in under 1% of runs.
_ALPHA_DAMAGE = 0.001
_ALPHA_WORTH_NAMING = 0.05
_WIDESPREAD = 0.25

_RUN = re.compile(r"(.{1,12}?)\1{11,}", re.DOTALL)
_TAIL_CHARACTERS = 2000
# No worked answer in GSM8K's training split compresses to less than 0.31 of its size.
_LOOP_RATIO = 0.25
_SHORT_CHARACTERS = 16
_EXAMPLE_CHARACTERS = 60

_Shown = tuple[str, ...]


@dataclass(frozen=True)
class _Symptom:
    phrase: str
    ceiling: float
    """The largest share of answers in which a weak but sound model shows it."""
    excess: float
    """The share by which an arm has to pass the other before that is a collapse, not a lower score."""
    kind: FailureKind = "collapsed"
    protocol_hint: str | None = None
    """Given where a wrong protocol is the likely cause."""


# The first that fails an arm is the one named, so the more telling come first.
_SYMPTOMS = {
    "stuck": _Symptom("repeat one token", 0.15, 0.02),
    "gibberish": _Symptom("are strings of unrelated words", 0.15, 0.05),
    "byte_marks": _Symptom("hold a tokenizer's byte marks or broken characters", 0.85, 0.25),
    # Some tasks and templates call for these two, so only the other arm can show that they are wrong.
    "no_spaces": _Symptom("have no spaces between their words", 1.0, 0.25),
    "control_tokens": _Symptom("hold a control token, such as an end of turn, as text", 1.0, 0.25),
    "guessing": _Symptom("rest on log-probabilities that are close to guessing", 0.3, 0.25),
    "empty": _Symptom(
        "are empty",
        0.3,
        0.25,
        protocol_hint="A chat model often ends its turn at once when it is asked by completions. "
        "Set `chat: true` for this suite.",
    ),
    "looping": _Symptom("go round in a loop", 0.85, 0.25),
    "thinking_cut_off": _Symptom(
        "reached the token limit while still thinking",
        0.3,
        0.25,
        "cut_off",
        "Raise the suite's `max_tokens` (and the server's --max-model-len), or set `thinking: false`.",
    ),
    "cut_off": _Symptom(
        "were cut off by the token limit", 0.7, 0.25, "cut_off", "Raise the suite's `max_tokens`."
    ),
    "short": _Symptom("are only a few characters long", 0.9, 0.25),
    "unparseable": _Symptom(
        "hold nothing that the task's filters can read",
        0.7,
        0.25,
        protocol_hint="Read a few of them. If they make sense, the model needs more `shots` "
        "or another `chat` setting to answer in the task's format.",
    ),
}

# What a score can forgive, and how many answers are worth naming when the other arm has none.
_FORGIVEN = {
    "stuck": 1,
    "gibberish": 2,
    "byte_marks": 2,
    "no_spaces": 2,
    "control_tokens": 2,
    "stray_script": 2,
    "empty": 5,
    "looping": 5,
}
_STRAY_SCRIPT = "hold stray characters of a script that the question does not use"


@dataclass(frozen=True)
class Damage:
    """One kind of damaged answer that is more common on `after`."""

    symptom: str
    before: int
    after: int
    of: int
    """The questions that both arms answered."""
    beyond_noise: bool
    """If so, the patch cannot pass. Otherwise the damage is only named."""
    sentence: str
    questions: tuple[str, ...] = ()
    """Those on which only `after` shows it."""


def symptoms(reply: Reply, *, right: bool, parsed: bool, target: str) -> list[str]:
    """What is odd about one answer. A sample keeps this as its detail `symptoms`.

    `right` and `parsed` hold if they do under any of the task's filters. `target` is the model answer.
    """
    answer, reasoning = (reply.text or "").strip(), (reply.reasoning or "").strip()
    at_limit = reply.finish_reason == "length"
    texts = (reply.text or "", reply.reasoning or "")
    stuck, gibberish = any(map(_is_stuck, texts)), any(map(_is_gibberish, texts))
    looping = stuck or any(map(_is_looping, texts))
    cut_off = at_limit and not (looping or gibberish or right)
    thinking = (bool(reasoning) and not answer) or ("<think>" in answer and "</think>" not in answer)
    found = {
        "stuck": stuck,
        "gibberish": gibberish,
        "empty": not (answer or right or reply.tool_calls or (at_limit and reasoning)),
        "looping": looping,
        "thinking_cut_off": cut_off and thinking,
        "cut_off": cut_off,
        "short": 0 < len(answer) < min(_SHORT_CHARACTERS, len(target) / 4) and not right,
        "unparseable": not (parsed or right),
    }
    return [name for name, present in found.items() if present]


def marks(sample: Sample, stop_string: str | None = None) -> list[str]:
    """How its text is garbled. A sample may keep this as its detail `marks`, to have it found only once."""
    if "choices" in sample.detail:
        return []
    given = f"{sample.prompt} {sample.detail.get('target', '')} {sample.detail.get('reference', '')}"
    # Tasks stop at end tokens, which would hide that the server wrote one out.
    texts = f"{sample.answer or ''} {stop_string or ''}", sample.reasoning or ""
    return sorted({mark for text in texts for mark in garbling.marks(text, given)})


def damage(before: Sequence[Sample], after: Sequence[Sample]) -> list[Damage]:
    """What is wrong with more of after's answers than of before's, whatever they score."""
    kept = _keep_marks(before, after)
    was, now = ({s.question: shown for s, shown in _answered(arm, kept)} for arm in (before, after))
    both = [question for question in now if question in was]
    # A task may ask in one script for answers in another.
    counts = Counter(name for question in both for name in was[question])
    usual = {name for name, count in counts.items() if 2 * count > len(both)}

    def showing(name: str, arm: dict[str, _Shown]) -> set[str]:
        if name == "stray_script":
            return {q for q in both if any(m.startswith(garbling.SCRIPT) for m in set(arm[q]) - usual)}
        return {q for q in both if name in arm[q] and not (name == "looping" and "stuck" in arm[q])}

    found = []
    for name, fewest in _FORGIVEN.items():
        old, new = showing(name, was), showing(name, now)
        chance = _tail(len(new - old), len(new ^ old), 0.5)
        if chance >= _ALPHA_WORTH_NAMING and (old or len(new) < fewest):
            continue
        widespread = len(new) - len(old) >= _WIDESPREAD * len(both)
        beyond_noise = chance < (_ALPHA_CONFIRMING if widespread else _ALPHA_DAMAGE)
        questions = tuple(q for q in both if q in new and q not in old)
        phrase = _STRAY_SCRIPT if name == "stray_script" else _SYMPTOMS[name].phrase
        sentence = (
            f"{len(new)} of {len(both)} answers ({len(new) / len(both):.1%}) {phrase} on after, "
            f"against {len(old)} on before; the first is to question {questions[0]}."
        )
        found.append(Damage(name, len(old), len(new), len(both), beyond_noise, sentence, questions))
    return found


def unanswered(asked: Sample, failure: RequestFailed) -> Sample:
    """The sample of a request that failed."""
    wrong = "non_finite" if failure.non_finite else "impossible" if failure.impossible else None
    detail = {"symptoms": [wrong]} if wrong else {}
    return asked.model_copy(update={"error": str(failure), "detail": detail})


def non_finite(samples: Sequence[Sample]) -> Failure | None:
    """One is enough: no sound model gives NaN or an impossible number, and both can pass for a gain."""
    failed = [sample for sample in samples if {"non_finite", "impossible"} & set(_symptoms_of(sample))]
    if count := sum("non_finite" in _symptoms_of(sample) for sample in failed):
        line = f"{count} of {len(samples)} replies held non-finite values (NaN or infinity)"
        hint = "Look for an overflow or uninitialized memory, and run `twinrun inspect` on the checkpoint."
    elif failed:
        why = str(failed[0].error).rpartition(": ")[2]
        line = f"{len(failed)} of {len(samples)} replies held impossible log-probabilities: {why}"
        hint = "Look for a missing log-softmax or an unfilled buffer, and check the server's --logprobs-mode."
    else:
        return None
    return Failure(kind="collapsed", diagnosis=Diagnosis(cause="unknown", line=line, hint=hint))


def shares(samples: Sequence[Sample]) -> dict[str, float]:
    """The share of the answers that shows each symptom."""
    answered = [shown for _, shown in _answered(samples, _keep_marks(samples))]
    counts = Counter(name for shown in answered for name in shown)
    return {name: counts[name] / max(len(answered), 1) for name in _SYMPTOMS}


def suspicion(samples: Sequence[Sample]) -> str | None:
    """What would be a collapse if more answers showed it as often as these do."""
    for name, share in shares(samples).items():
        if share > _SYMPTOMS[name].ceiling:
            return f"{share:.0%} of its answers {_SYMPTOMS[name].phrase}"
    return None


def judge(samples: Sequence[Sample], baseline: Sequence[Sample] = (), *, chat: bool) -> Failure | None:
    """Whether these answers have collapsed. It may be asked again as more arrive, in question order."""
    if failure := non_finite(samples):
        return failure
    kept = _keep_marks(samples, baseline)
    sound = {sample.question: shown for sample, shown in _answered(baseline, kept)}
    # A question asked again is no new evidence, and an arm may break only in a later pass.
    passes: dict[int, dict[str, _Shown]] = defaultdict(dict)
    for sample, shown in _answered(samples, kept):
        passes[sample.pass_number][sample.question] = shown
    for answers in passes.values():
        for name in _SYMPTOMS:
            if failure := _judge_symptom(name, answers, sound, samples, chat):
                return failure
    return None


def _judge_symptom(
    name: str, answers: dict[str, _Shown], sound: dict[str, _Shown], samples: Sequence[Sample], chat: bool
) -> Failure | None:
    symptom = _SYMPTOMS[name]
    showing = sum(name in shown for shown in answers.values())
    fails = _tail(showing, len(answers), symptom.ceiling) < _ALPHA_ALONE
    pairs = [
        (name in sound[question], name in shown) for question, shown in answers.items() if question in sound
    ]
    if pairs:
        gained, lost = pairs.count((False, True)), pairs.count((True, False))
        alpha = _ALPHA_CONFIRMING if fails else _ALPHA_PAIRED
        fails = gained - lost >= symptom.excess * len(pairs) and _tail(gained, gained + lost, 0.5) < alpha
    elif sound:
        # Other questions, and more of them, must not fail an arm for what the sound one does as often.
        usual = sum(name in shown for shown in sound.values()) / len(sound)
        fails = fails and showing / len(answers) - usual >= symptom.excess
    if not fails:
        return None
    line = f"{showing} of {len(answers)} answers {symptom.phrase}"
    if pairs:
        line += f", against {sum(before for before, _ in pairs)} of {len(pairs)} on the other arm"
    first = next(sample for sample in samples if name in answers.get(sample.question, ()))
    if example := ((first.answer or "").strip() or (first.reasoning or "")):
        line += f"; one ends in {example[-_EXAMPLE_CHARACTERS:]!r}"
    # A protocol under which the other arm is sound is not at fault.
    hint = None if sound or (name == "empty" and chat) else symptom.protocol_hint
    diagnosis = Diagnosis(cause="config" if hint else "unknown", line=line, hint=hint, signature=name)
    return Failure(kind=symptom.kind, diagnosis=diagnosis)


def _tail(count: int, trials: int, chance: float) -> float:
    """The chance of `count` or more."""
    from scipy.special import bdtrc

    return float(bdtrc(count - 1, trials, chance)) if count else 1.0


def _keep_marks(*arms: Iterable[Sample]) -> bool:
    """If one arm's samples do not, both are read anew, so that they are held to the same."""
    return all(next(("marks" in s.detail for s in arm if s.error is None), True) for arm in arms)


def _answered(samples: Iterable[Sample], kept: bool) -> Iterator[tuple[Sample, _Shown]]:
    for sample in samples:
        if sample.error is None:
            yield sample, (*_symptoms_of(sample), *(_symptoms_of(sample, "marks") if kept else marks(sample)))


def _symptoms_of(sample: Sample, key: str = "symptoms") -> _Shown:
    found = sample.detail.get(key)
    return tuple(map(str, found)) if isinstance(found, list) else ()


def _is_stuck(text: str) -> bool:
    """Half of the text, since a ruled line or a recurring decimal is a run too."""
    tail = text[-_TAIL_CHARACTERS:]
    return 2 * sum(len(run[0]) for run in _RUN.finditer(tail)) > len(tail)


def _is_looping(text: str) -> bool:
    tail = text[-_TAIL_CHARACTERS:].encode()
    return len(zlib.compress(tail)) < _LOOP_RATIO * len(tail)


def _is_gibberish(text: str) -> bool:
    """Prose cannot go eighty words while hardly using one twice; tokens drawn at random do."""
    words = re.findall(r"[a-z]+", text[-_TAIL_CHARACTERS:].lower())
    return len(words) >= 80 and len(set(words)) > 0.93 * len(words)
