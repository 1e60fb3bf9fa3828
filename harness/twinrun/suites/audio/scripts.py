"""What a model is given to speak: prompts for long stories, or texts to read. A model wrote them."""

import random
from pathlib import Path

from twinrun.errors import BadInput
from twinrun.files.text import read_prose, typed_path

SOURCE = "twinrun's model-written prompts and sentences"

# People say about 2.5 words a second. A quick voice has to last too, and models write less than is asked.
_WORDS_READ_A_SECOND, _WORDS_ASKED_A_SECOND = 3.5, 5
_PROMPT = (
    "Tell a story of at least {words} words about {who} who {what}. "
    "Use plain prose that can be read aloud, with no title, lists, digits or symbols."
)
_WHO = (
    "a lighthouse keeper",
    "a retired train driver",
    "a young doctor",
    "a beekeeper",
    "a night watchman",
    "a piano tuner",
    "a ferry captain",
    "a village teacher",
)
_WHAT = (
    "finds a letter that was never sent",
    "is cut off by a long winter storm",
    "travels across the country to keep a promise",
    "has to teach the work to a stranger",
)


def sentences() -> list[str]:
    return Path(__file__).with_name("sentences.txt").read_text().splitlines()


def story_prompts(count: int, seconds: float) -> list[str]:
    words = round(seconds * _WORDS_ASKED_A_SECOND)
    prompts = [_PROMPT.format(words=words, who=who, what=what) for what in _WHAT for who in _WHO]
    return _repeated(prompts, count)


def readings(count: int, seconds: float) -> list[str]:
    return [_reading(random.Random(seed), seconds * _WORDS_READ_A_SECOND) for seed in range(count)]


def from_folder(name: str, count: int) -> list[str]:
    """Each `.txt` file is one script."""
    # macOS writes a `._` file beside each one that it copies to another system.
    paths = sorted(path for path in typed_path(name).glob("*.[tT][xX][tT]") if not path.name.startswith("._"))
    if not paths:
        raise BadInput(f"{name} is not a folder with .txt files. Give one prompt or text in each.")
    scripts = [read_prose(path) for path in paths]
    if "" in scripts:
        raise BadInput(f"{paths[scripts.index('')]} is empty, so there is nothing to speak.")
    return _repeated(scripts, count)


def _reading(chance: random.Random, words: float) -> str:
    chosen: list[str] = []
    unused: list[str] = []
    while words > 0:
        unused = unused or sentences()
        # Of all its methods, only `random` gives the same numbers in every release of Python.
        chosen.append(unused.pop(int(chance.random() * len(unused))))
        words -= len(chosen[-1].split())
    return " ".join(chosen)


def _repeated(scripts: list[str], count: int) -> list[str]:
    return [scripts[index % len(scripts)] for index in range(count)]
