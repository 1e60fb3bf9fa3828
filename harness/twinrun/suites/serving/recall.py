"""Whether a code in the prompt comes back: beside other requests, from the cache, and from far away."""

from dataclasses import replace
from functools import partial

from twinrun.suites.offered import Kind
from twinrun.suites.serving import texts
from twinrun.suites.serving.cases import Case, Check, NotOffered, Server, Try

# A digit can be a token of its own.
_ANSWER = {"max_tokens": 8}
# English has more in every vocabulary, so a text of so many characters a token is sure to fit.
_CHARACTERS_A_TOKEN = 3
_QUESTION_TOKENS = 48

_AT_ONCE, _LONGEST_BESIDE = 32, 1500
# Hybrid models cache in blocks of about 1,600 tokens, and this is two of them.
_PREFIX_CHARACTERS, _TURNS, _TURN_TOKENS = 15_000, 8, 36
# Their seeds. The first fills the cache, so the others alone must have enough cases to raise an alarm.
_TALKS = (2, 3, 5)
# How many of the codes are asked for at an eighth, a quarter, a half and the whole of the longest prompt.
_ASKED_AT = {8: 2, 4: 4, 2: 4, 1: len(texts.THINGS)}
_SHORTEST_CONTEXT, _LAST_DEPTH = 512, 0.9


def _beside_others(index: int, server: Server) -> Try:
    """All ask for the same thing, so that another's memory would give another's code."""
    codes, longest = texts.codes(1, _AT_ONCE), min(_LONGEST_BESIDE, server.room - 2 * _QUESTION_TOKENS)
    # Stepping by 13 puts long and short ones next to each other.
    tokens = int(max(longest, 1) ** (index * 13 % _AT_ONCE / (_AT_ONCE - 1)))
    filler, own = texts.prose(index, tokens * _CHARACTERS_A_TOKEN), codes.pop(index)
    prompt = f"{texts.code_of('safe', own)} {filler} {texts.code_of('safe')}"
    tried = server.ask({"prompt": prompt, **_ANSWER})
    return tried.judged(right=own in tried.said.text, own=not any(code in tried.said.text for code in codes))


def _from_the_cache(talk: int, turn: int, server: Server) -> Try:
    """The talks differ only in their codes, so a block that is taken for another's shows."""
    spare = (server.room - _TURNS * _TURN_TOKENS - _QUESTION_TOKENS) * _CHARACTERS_A_TOKEN
    if spare < 0:
        raise NotOffered
    facts = list(zip(texts.THINGS, texts.codes(talk, _TURNS), strict=False))
    share = min(_PREFIX_CHARACTERS, spare) // _TURNS
    prefix = "\n".join(
        f"{texts.code_of(*fact)} {texts.prose(at, share - 50)}" for at, fact in enumerate(facts)
    )
    # Each turn repeats one code, in another order than the prefix.
    *past, (thing, code) = [facts[step * 3 % _TURNS] for step in range(turn + 1)]
    history = "\n".join([prefix, *(texts.code_of(*fact) for fact in past)])
    server.ask({"prompt": history, "max_tokens": 1})
    body = {"prompt": f"{history}\n{texts.code_of(thing)}", **_ANSWER}
    cached, cold = server.ask(body), server.ask(body, cold=True)
    # What follows the code is the model's own choice, which rounding may change.
    same = len({tried.said.text.strip()[: len(code)] for tried in (cached, cold)}) == 1
    return cached.judged(right=code in cached.said.text, same_cached=same)


def _from_far_away(divisor: int, depth: int, server: Server) -> Try:
    """Only the answer is scored. Scoring the prompt would take gigabytes outside vLLM's memory plan."""
    if (longest := min(server.context_tokens, server.room)) < _SHORTEST_CONTEXT:
        raise NotOffered
    codes, length = texts.codes(4, len(texts.THINGS)), (longest - _QUESTION_TOKENS) // divisor
    if "haystack" not in server.kept:
        server.kept["haystack"] = _haystack(server, codes, longest - _QUESTION_TOKENS)
    question = f"\n{texts.code_of(texts.THINGS[depth])}"
    tokens = server.kept["haystack"][:length] + server.client.tokenize(question, special=False)[0]
    tried = server.ask({"prompt": tokens, "logprobs": 1, **_ANSWER})
    shown = replace(tried, prompt=f"[{length:,} tokens]{question}", where=f"at {length:,} tokens")
    return shown.judged(tried.said.nll, right=codes[depth] in tried.said.text)


def _haystack(server: Server, codes: list[str], length: int) -> list[int]:
    """Prose of at least `length` tokens, with the codes at even steps through the first nine tenths."""
    sample, fact = texts.prose(0, 4000), texts.code_of(texts.THINGS[0], codes[0])
    characters = len(sample) / len(server.client.tokenize(sample)[0])
    step = int((length * _LAST_DEPTH / len(codes) - len(server.client.tokenize(fact)[0])) * characters)
    parts = [
        f"{texts.code_of(thing, code)} {texts.prose(at, step - 25)}"
        for at, (thing, code) in enumerate(zip(texts.THINGS, codes, strict=True))
    ]
    ending = texts.prose(len(codes), int(length * characters) // 4)
    return server.client.tokenize("\n".join([*parts, ending]))[0]


SIDE_BY_SIDE = Check(Kind.SIDE_BY_SIDE, [Case(partial(_beside_others, at), "own") for at in range(_AT_ONCE)])
PREFIX_CACHE = Check(
    Kind.PREFIX_CACHE,
    [Case(partial(_from_the_cache, talk, turn), "same_cached") for talk in _TALKS for turn in range(_TURNS)],
)
LONG_CONTEXT = Check(
    Kind.LONG_CONTEXT,
    [
        Case(partial(_from_far_away, divisor, depth), "sound")
        for divisor, count in _ASKED_AT.items()
        for depth in range(count)
    ],
    # Each then finds the last one's prompt in the cache, and the server holds one long prompt at most.
    one_at_a_time=True,
)
