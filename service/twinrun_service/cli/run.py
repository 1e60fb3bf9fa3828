"""`twinrun run`."""

import sys
from typing import Annotated, Any

import typer

from twinrun.documents import validate
from twinrun.errors import BadInput
from twinrun.runs.request import Request
from twinrun_service.cli.history import print_run, require_one_format
from twinrun_service.cli.output import JsonFlag, MarkdownFlag
from twinrun_service.cli.progress import console_progress
from twinrun_service.orders import RuleOptions, Submission
from twinrun_service.settings import load_settings


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


_WHAT, _SERVER, _SUITES, _ARM, _RULE = "What to compare", "Both servers", "Suites", "One arm", "Verdict"
_AUDIO = "Audio suites"


def run(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FIX] [-- SERVER ARGS]", help="A shipped fix or a fix folder.", show_default=False
        ),
    ] = None,
    image: Annotated[str | None, _option(_WHAT, "The stock image.")] = None,
    patch: Annotated[list[str] | None, _option(_WHAT, "A diff or anchored edits.", metavar="FILE")] = None,
    pr: Annotated[str | None, _option(_WHAT, "A pull request.", metavar="OWNER/REPO#N")] = None,
    before: Annotated[str | None, _option(_WHAT, "An image, or a running server's URL.")] = None,
    after: Annotated[str | None, _option(_WHAT, "An image, or a running server's URL.")] = None,
    target: Annotated[list[str] | None, _option(_WHAT, "Only this target of the fix.")] = None,
    local: Annotated[bool, _option(_WHAT, "The fix's small targets, which need no GPU.", "--local")] = False,
    null: Annotated[bool, _option(_WHAT, "Stock against stock, to measure the noise.", "--null")] = False,
    name: Annotated[str | None, _option(_WHAT, "What to call the target in reports and history.")] = None,
    server: Annotated[str | None, _option(_WHAT, "Have this twinrun service run it.", metavar="URL")] = None,
    model: Annotated[str | None, _option(_SERVER, "A checkpoint: a hub name or a folder.")] = None,
    revision: Annotated[str | None, _option(_SERVER, "The checkpoint's revision on the hub.")] = None,
    env: Annotated[list[str] | None, _option(_SERVER, "A variable.", metavar="NAME=VALUE")] = None,
    gpus: Annotated[int | None, _option(_SERVER, "How many; by default what the arguments need.")] = None,
    compute_capability: Annotated[float | None, _option(_SERVER, "The least that a GPU must have.")] = None,
    memory_gib: Annotated[float | None, _option(_SERVER, "The least that a GPU must have.")] = None,
    no_inspect: Annotated[
        bool, _option(_SERVER, "Serve a checkpoint with problems.", "--no-inspect")
    ] = False,
    runtime: Annotated[str | None, _option(_SERVER, "docker or process.")] = None,
    suite: Annotated[
        list[str] | None, _option(_SUITES, "loads, logprobs, speech, transcription or an lm-eval task.")
    ] = None,
    limit: Annotated[int | None, _option(_SUITES, "Ask only the first questions.")] = None,
    chat: Annotated[bool | None, _option(_SUITES, "Ask by chat, not by completions.")] = None,
    thinking: Annotated[bool | None, _option(_SUITES, "Set the chat template's thinking.")] = None,
    max_tokens: Annotated[int | None, _option(_SUITES, "The longest answer.")] = None,
    shots: Annotated[int | None, _option(_SUITES, "Examples in each prompt.")] = None,
    fixed_shots: Annotated[bool | None, _option(_SUITES, "The same examples in every prompt.")] = None,
    concurrency: Annotated[int | None, _option(_SUITES, "Requests at once.")] = None,
    floor: Annotated[float | None, _option(_SUITES, "An arm that scores less fails.")] = None,
    metric: Annotated[str | None, _option(_SUITES, "The task's metric that decides.")] = None,
    long_tokens: Annotated[int | None, _option(_SUITES, "The length of logprobs' long texts.")] = None,
    tolerance: Annotated[float | None, _option(_SUITES, "The change in a score that is no loss.")] = None,
    data: Annotated[str | None, _option(_AUDIO, "Recordings to transcribe, or texts to speak.")] = None,
    language: Annotated[str | None, _option(_AUDIO, "What is spoken, as a code such as en.")] = None,
    seconds: Annotated[float | None, _option(_AUDIO, "The length of speech under test.")] = None,
    stream: Annotated[bool | None, _option(_AUDIO, "Ask for speech as a stream.")] = None,
    voice: Annotated[str | None, _option(_AUDIO, "The model's speaker.")] = None,
    audio_tokens: Annotated[int | None, _option(_AUDIO, "The longest speech, in tokens.")] = None,
    before_model: Annotated[str | None, _option(_ARM, "Another checkpoint.")] = None,
    after_model: Annotated[str | None, _option(_ARM, "Another checkpoint.")] = None,
    before_revision: Annotated[str | None, _option(_ARM, "Another revision.")] = None,
    after_revision: Annotated[str | None, _option(_ARM, "Another revision.")] = None,
    before_args: Annotated[str, _option(_ARM, "More server arguments, in one string.")] = "",
    after_args: Annotated[str, _option(_ARM, "More server arguments, in one string.")] = "",
    before_env: Annotated[list[str] | None, _option(_ARM, "A variable.", metavar="NAME=VALUE")] = None,
    after_env: Annotated[list[str] | None, _option(_ARM, "A variable.", metavar="NAME=VALUE")] = None,
    margin: Annotated[float | None, _option(_RULE, "The loss to rule out; 0.01 is a point.")] = None,
    alpha: Annotated[float | None, _option(_RULE, "The run's chance of a false alarm.")] = None,
    max_passes: Annotated[int | None, _option(_RULE, "The most passes an arm gets.")] = None,
    max_added_questions: Annotated[int | None, _option(_RULE, "The most questions to add.")] = None,
    as_json: JsonFlag = False,
    as_markdown: MarkdownFlag = False,
) -> None:
    """Ask a stock and a changed vLLM the same questions, and store the verdict."""
    require_one_format(as_json, as_markdown)
    fix, args = _fix_and_arguments(words or [])
    fields = {
        **dict(fix=fix, image=image, patch=patch or [], pr=pr, targets=target or [], local=local, null=null),
        **dict(
            model=model, revision=revision, args=args, env=_variables(env), gpus=gpus, inspect=not no_inspect
        ),
        **dict(name=name, compute_capability=compute_capability, memory_gib=memory_gib),
        "suites": suite or [],
        "protocol": {
            **dict(limit=limit, chat=chat, thinking=thinking, max_tokens=max_tokens, shots=shots),
            **dict(fixed_shots=fixed_shots, concurrency=concurrency, floor=floor),
            **dict(metric=metric, long_tokens=long_tokens, tolerance=tolerance),
            **dict(data=data, language=language, seconds=seconds, stream=stream, voice=voice),
            "audio_tokens": audio_tokens,
        },
        "before": _override(before, before_model, before_revision, before_args, before_env),
        "after": _override(after, after_model, after_revision, after_args, after_env),
    }
    request = validate(fields, Request, "the command line")
    options = dict(margin=margin, alpha=alpha, max_passes=max_passes, max_added_questions=max_added_questions)
    rule = validate(options, RuleOptions, "the command line")
    settings = load_settings().with_options(runtime=runtime, **options)
    if server:
        from twinrun_service.cli.remote import run_on

        if runtime:
            raise BadInput("The service has its own runtime, so --server takes no --runtime.")
        result = run_on(
            server, Submission.of(request, rule), settings, as_json=as_json, as_markdown=as_markdown
        )
    else:
        from twinrun_service.jobs import execute

        with console_progress() as progress:
            result = execute(request, settings, progress)
        print_run(result, settings, as_json=as_json, as_markdown=as_markdown)
    raise typer.Exit(result.exit_code)


def _fix_and_arguments(words: list[str]) -> tuple[str | None, list[str]]:
    """The parser joins what stands before `--` to what follows it."""
    passed_on = len(sys.argv) - sys.argv.index("--") - 1 if "--" in sys.argv else 0
    own, args = words[: len(words) - passed_on], words[len(words) - passed_on :]
    if len(own) > 1:
        raise BadInput(f"Give one fix, not also `{own[1]}`. The server's arguments go after `--`.")
    return next(iter(own), None), args


def _override(
    image: str | None, model: str | None, revision: str | None, args: str, env: list[str] | None
) -> dict[str, object]:
    return {"image": image, "model": model, "revision": revision, "args": args, "env": _variables(env)}


def _variables(pairs: list[str] | None) -> dict[str, str]:
    if bare := [pair for pair in pairs or [] if "=" not in pair]:
        raise BadInput(f"A variable is given as NAME=VALUE, and `{bare[0]}` has no value.")
    return dict(pair.split("=", 1) for pair in pairs or [])
