"""The options that `run` and `bisect` share: the checkpoint, and how to serve, ask and judge it."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer

from twinrun.errors import BadInput

WHAT = "What to compare"
_SERVER, _SUITES, _AUDIO, _RULE = "Both servers", "Suites", "Audio suites", "Verdict"


def option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


MaxLoss = Annotated[float | None, option(_RULE, "The loss that is acceptable on a task; 0.01 is a point.")]
MinRecovery = Annotated[float | None, option(_RULE, "The share of its score that a task must keep, as 0.99.")]
STACK = "A diff, anchored edits, a mailbox, a folder of them, or [REPO:]BASE..HEAD."
PatchOption = Annotated[list[str] | None, option(WHAT, STACK, metavar="STACK")]
BeforePatchOption = Annotated[list[str] | None, option(WHAT, "Patches that stock gets too.", metavar="STACK")]
SkipOption = Annotated[list[str] | None, option(WHAT, "Files to leave out of a diff.", metavar="PATTERN")]


@dataclass(frozen=True)
class Shared:
    fresh: Annotated[bool, option(WHAT, "Start stock even if its answers are stored.", "--fresh")] = False
    name: Annotated[str | None, option(WHAT, "What to call the target in reports and history.")] = None
    server: Annotated[str | None, option(WHAT, "Have this twinrun service run it.", metavar="URL")] = None
    model: Annotated[str | None, option(_SERVER, "A checkpoint: a hub name or a folder.")] = None
    revision: Annotated[str | None, option(_SERVER, "The checkpoint's revision on the hub.")] = None
    env: Annotated[list[str] | None, option(_SERVER, "A variable.", metavar="NAME=VALUE")] = None
    gpus: Annotated[int | None, option(_SERVER, "How many; by default what the arguments need.")] = None
    compute_capability: Annotated[float | None, option(_SERVER, "The least that a GPU must have.")] = None
    memory_gib: Annotated[float | None, option(_SERVER, "The least that a GPU must have.")] = None
    no_inspect: Annotated[bool, option(_SERVER, "Serve a checkpoint with problems.", "--no-inspect")] = False
    runtime: Annotated[str | None, option(_SERVER, "Where the servers run, in place of the setting.")] = None
    suite: Annotated[
        list[str] | None, option(_SUITES, "One that `twinrun suites` lists, or an lm-eval task.")
    ] = None
    limit: Annotated[int | None, option(_SUITES, "Ask only the first questions.")] = None
    chat: Annotated[bool | None, option(_SUITES, "Ask by chat, not by completions.")] = None
    thinking: Annotated[bool | None, option(_SUITES, "Set the chat template's thinking.")] = None
    max_tokens: Annotated[int | None, option(_SUITES, "The longest answer.")] = None
    shots: Annotated[int | None, option(_SUITES, "Examples in each prompt.")] = None
    fixed_shots: Annotated[bool | None, option(_SUITES, "The same examples in every prompt.")] = None
    concurrency: Annotated[int | None, option(_SUITES, "Requests at once.")] = None
    floor: Annotated[float | None, option(_SUITES, "An arm that scores less fails.")] = None
    metric: Annotated[str | None, option(_SUITES, "The task's metric that decides.")] = None
    long_tokens: Annotated[int | None, option(_SUITES, "The length of logprobs' long texts.")] = None
    tolerance: Annotated[float | None, option(_SUITES, "The change in a score that is no loss.")] = None
    data: Annotated[str | None, option(_AUDIO, "Recordings to transcribe, or texts to speak.")] = None
    language: Annotated[str | None, option(_AUDIO, "What is spoken, as a code such as en.")] = None
    seconds: Annotated[float | None, option(_AUDIO, "The length of speech under test.")] = None
    stream: Annotated[bool | None, option(_AUDIO, "Ask for speech as a stream.")] = None
    voice: Annotated[str | None, option(_AUDIO, "The model's speaker.")] = None
    audio_tokens: Annotated[int | None, option(_AUDIO, "The longest speech, in tokens.")] = None
    margin: Annotated[float | None, option(_RULE, "The loss to rule out; 0.01 is a point.")] = None
    alpha: Annotated[float | None, option(_RULE, "The run's chance of a false alarm.")] = None
    max_passes: Annotated[int | None, option(_RULE, "The most passes an arm gets.")] = None
    max_added_questions: Annotated[int | None, option(_RULE, "The most questions to add.")] = None
    temperature: Annotated[float | None, option(_SUITES, "Sample the answers at this temperature.")] = None
    top_p: Annotated[float | None, option(_SUITES, "Sample from this share of the probability.")] = None
    top_k: Annotated[int | None, option(_SUITES, "Sample from so many tokens.")] = None
    assignments: Annotated[
        list[str] | None, option(_SUITES, "Any option of one suite.", "--set", metavar="SUITE.KEY=VALUE")
    ] = None

    def __post_init__(self) -> None:
        if self.server and self.runtime:
            raise BadInput("The service has its own runtime, so --server takes no --runtime.")

    def fields(self) -> dict[str, Any]:
        """As the API names them."""
        from twinrun.runs.request import read_options

        renamed = {"env": variables(self.env), "inspect": not self.no_inspect, "suites": self.suite or []}
        renamed["options"] = read_options(self.assignments or [])
        others = ("server", "runtime", "no_inspect", "suite", "assignments")
        return {name: value for name, value in asdict(self).items() if name not in others} | renamed


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of `Shared` in place of the command's `**options`."""
    own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
    parameters = [*own, *inspect.signature(Shared).parameters.values()]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def split_at_dashes(words: list[str]) -> tuple[list[str], list[str]]:
    """The parser joins what stands before `--` to the server's arguments, which follow it."""
    passed_on = len(sys.argv) - sys.argv.index("--") - 1 if "--" in sys.argv else 0
    return words[: len(words) - passed_on], words[len(words) - passed_on :]


def variables(pairs: list[str] | None) -> dict[str, str]:
    if bare := [pair for pair in pairs or [] if "=" not in pair]:
        raise BadInput(f"A variable is given as NAME=VALUE, and `{bare[0]}` has no value.")
    return dict(pair.split("=", 1) for pair in pairs or [])
