"""`twinrun run`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from twinrun.errors import BadInput
from twinrun_service.cli.forms import Files, JsonFile, JunitFile, MarkdownFile
from twinrun_service.cli.history import print_run, require_one_format
from twinrun_service.cli.options import (
    WHAT,
    BeforePatchOption,
    MaxLoss,
    MinRecovery,
    PatchOption,
    Shared,
    SkipOption,
    option,
    split_at_dashes,
    variables,
    with_shared_options,
)
from twinrun_service.cli.output import CardFlag, JsonFlag, MarkdownFlag

if TYPE_CHECKING:
    from twinrun.records.results import RunResult

_ARM = "One arm"


@with_shared_options
def run(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FIX] [-- SERVER ARGS]", help="A shipped fix or a fix folder.", show_default=False
        ),
    ] = None,
    image: Annotated[str | None, option(WHAT, "The stock image.")] = None,
    patch: PatchOption = None,
    before_patch: BeforePatchOption = None,
    skip: SkipOption = None,
    pr: Annotated[str | None, option(WHAT, "A pull request.", metavar="OWNER/REPO#N")] = None,
    before: Annotated[str | None, option(WHAT, "An image, or a running server's URL.")] = None,
    after: Annotated[str | None, option(WHAT, "An image, or a running server's URL.")] = None,
    target: Annotated[list[str] | None, option(WHAT, "Only this target of the fix.")] = None,
    local: Annotated[bool, option(WHAT, "The fix's small targets, which need no GPU.", "--local")] = False,
    null: Annotated[bool, option(WHAT, "Stock against stock, to measure the noise.", "--null")] = False,
    require_all: Annotated[bool, option(WHAT, "Every changed function must run.", "--require-all")] = False,
    accept_change: Annotated[
        bool, option(WHAT, "The patch is meant to compute something else.", "--accept-change")
    ] = False,
    before_model: Annotated[str | None, option(_ARM, "Another checkpoint.")] = None,
    after_model: Annotated[str | None, option(_ARM, "Another checkpoint.")] = None,
    before_revision: Annotated[str | None, option(_ARM, "Another revision.")] = None,
    after_revision: Annotated[str | None, option(_ARM, "Another revision.")] = None,
    before_args: Annotated[str, option(_ARM, "More server arguments, in one string.")] = "",
    after_args: Annotated[str, option(_ARM, "More server arguments, in one string.")] = "",
    before_env: Annotated[list[str] | None, option(_ARM, "A variable.", metavar="NAME=VALUE")] = None,
    after_env: Annotated[list[str] | None, option(_ARM, "A variable.", metavar="NAME=VALUE")] = None,
    candidate: Annotated[list[str] | None, option(_ARM, "A checkpoint to hold against --model.")] = None,
    max_loss: MaxLoss = None,
    min_recovery: MinRecovery = None,
    as_card: CardFlag = False,
    as_json: JsonFlag = False,
    as_markdown: MarkdownFlag = False,
    json_file: JsonFile = None,
    markdown_file: MarkdownFile = None,
    junit: JunitFile = None,
    comment: Annotated[
        bool, typer.Option("--comment", help="Keep a comment on the pull request, and set a status.")
    ] = False,
    comment_link: Annotated[
        str | None, typer.Option(metavar="URL", help="Where those lead, such as the CI job.")
    ] = None,
    **options: Any,
) -> None:
    """Ask a stock and a changed vLLM the same questions, and store the verdict."""
    from twinrun.records.documents import validate
    from twinrun.runs.request import Protocol, Request
    from twinrun_service.orders import Order, RuleOptions, Submission
    from twinrun_service.settings import load_settings

    require_one_format(as_json, as_markdown, as_card)
    files = Files(json_file, markdown_file, junit).emptied()
    shared, (own, args) = Shared(**options), split_at_dashes(words or [])
    if len(own) > 1:
        raise BadInput(f"Give one fix, not also `{own[1]}`. The server's arguments go after `--`.")
    fields = shared.fields()
    protocol, limits = (
        {key: fields.pop(key) for key in part.model_fields} for part in (Protocol, RuleOptions)
    )
    fields |= {
        **dict(fix=next(iter(own), None), image=image, patch=patch or [], pr=pr, targets=target or []),
        **dict(before_patch=before_patch or [], skip=skip or []),
        **dict(local=local, null=null, args=args, protocol=protocol),
        **dict(require_all=require_all, accept_change=accept_change),
        **dict(candidates=candidate or [], max_loss=max_loss, min_recovery=min_recovery),
        "before": _override(before, before_model, before_revision, before_args, before_env),
        "after": _override(after, after_model, after_revision, after_args, after_env),
    }
    request = validate(fields, Request, "the command line")
    rule = validate(limits, RuleOptions, "the command line")
    settings = load_settings().with_options(runtime=shared.runtime)

    def carry_out(request: Request) -> "RunResult":
        if shared.server:
            from twinrun_service.cli.remote import run_on

            submission = Submission.of(request, rule)
            return run_on(
                shared.server,
                submission,
                settings,
                as_json=as_json,
                as_markdown=as_markdown,
                files=files,
                as_card=as_card,
            )
        from twinrun_service.cli.progress import console_progress
        from twinrun_service.jobs import execute_order

        with console_progress() as progress:
            result = execute_order(Order(request=request, rule=rule), settings, progress)
        print_run(result, settings, as_json=as_json, as_markdown=as_markdown, files=files, as_card=as_card)
        return result

    if comment:
        from twinrun_service.cli.commenting import run_and_comment

        raise typer.Exit(run_and_comment(request, carry_out, settings, shared.server, comment_link))
    if comment_link:
        raise BadInput("--comment-link needs --comment.")
    raise typer.Exit(carry_out(request).exit_code)


def _override(
    image: str | None, model: str | None, revision: str | None, args: str, env: list[str] | None
) -> dict[str, object]:
    return {"image": image, "model": model, "revision": revision, "args": args, "env": variables(env)}
