"""What the two kinds of file that run lm-eval say about a task."""

from collections.abc import Collection

from twinrun.fixes.importing.sections import ANY_TEXT, NUMBER, POSITIVE, TEXT, Section
from twinrun.records.specs import kind_of
from twinrun.records.targets import is_task_file

GSM8K_QUESTIONS = 1319

# The values at which a sampling option changes nothing in greedy decoding.
_GREEDY = {"temperature": (0,), "top_p": (1,), "top_k": (0, -1)}
_OWN_SETTINGS = "twinrun asks with the task's own generation settings. To change them, use a task file."


def task_name(task: Section, earlier: Collection[str]) -> str | None:
    """None, with the task dropped, if it cannot be one of the target's suites."""
    name = task.require("name", TEXT)
    if is_task_file(name) or not kind_of(name).takes_other_names:
        task.drop(f"To twinrun, `{name}` is not the name of an lm-eval task.")
    elif name in earlier:
        task.drop(f"A target asks `{name}` only once.")
    else:
        return name
    return None


def question_limit(task: str, limit: int | None) -> int | None:
    """A limit stops an undecided run from adding questions, so one that cuts nothing off is not kept."""
    return None if task == "gsm8k" and limit and limit >= GSM8K_QUESTIONS else limit


def generation(section: Section) -> tuple[int | None, bool]:
    """The token limit in `gen_kwargs`, and whether the rest of them change nothing."""
    if section.holds_text("gen_kwargs"):
        parts = [part.strip() for part in section.require("gen_kwargs", ANY_TEXT).split(",")]
        pairs = [part.partition("=")[::2] for part in parts if part]
        if not all(key.isidentifier() and value for key, value in pairs):
            section.leave("gen_kwargs", _OWN_SETTINGS)
            return None, False
        given = section.adopt("gen_kwargs", dict(pairs))
    else:
        given = section.section("gen_kwargs")
    max_tokens = given.take("max_gen_toks", POSITIVE)
    rest = [
        key for key in given.untouched() if key not in _GREEDY or given.take(key, NUMBER) not in _GREEDY[key]
    ]
    given.leave_all(dict.fromkeys(rest, _OWN_SETTINGS))
    return max_tokens, not rest
