"""Generated prose, names and codes. The same seed always gives the same ones."""

import random

NAMES = "Anna Bruno Clara David Elena Felix Greta Hugo Irene Jonas Karin Leo Maria Nico Olga Peter".split()  # noqa: SIM905
THINGS = (  # noqa: SIM905
    "attic barn cellar garage garden gate kitchen library locker mailbox office pantry safe shed studio tower"
).split()

_WHO = ("baker", "captain", "doctor", "farmer", "gardener", "neighbour", "painter", "sailor", "teacher")
_DOES = ("carried", "cleaned", "counted", "found", "mended", "moved", "painted", "sold", "watched")
_KIND = ("green", "heavy", "narrow", "new", "old", "round", "small", "wet", "wooden")
_WHAT = ("baskets", "boats", "books", "bottles", "chairs", "ladders", "lamps", "ropes", "wheels")
_WHEN = ("after lunch", "at dawn", "before the rain", "in the evening", "in the spring", "on market day")


def prose(seed: int, characters: int) -> str:
    """Whole sentences that say nothing, and have no digit."""
    choose, sentences, size = random.Random(seed).choice, [], 0
    while size < characters:
        words = choose(_WHO), choose(_DOES), choose(_KIND), choose(_WHAT), choose(_WHEN)
        sentences.append("The {} {} the {} {} {}.".format(*words))
        size += len(sentences[-1]) + 1
    return " ".join(sentences)


def codes(seed: int, count: int) -> list[str]:
    return list(map(str, random.Random(seed).sample(range(100_000, 1_000_000), count)))


def code_of(thing: str, code: str = "") -> str:
    """Without the code, the opening of the sentence, which even a small base model completes."""
    return f"The secret code of the {thing} is{code and f' {code}.'}"
