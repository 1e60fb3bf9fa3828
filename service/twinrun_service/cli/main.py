"""The entry point: lists the commands, and turns an explained error into one message and an exit code."""

import errno
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from twinrun.errors import BadInput, TwinrunError
from twinrun.files.text import printable
from twinrun.runtimes.interrupts import interrupt_on_signals
from twinrun_service.cli import fix
from twinrun_service.cli.bisect import bisect
from twinrun_service.cli.compare import compare
from twinrun_service.cli.demo import demo
from twinrun_service.cli.diagnose import diagnose
from twinrun_service.cli.doctor import doctor
from twinrun_service.cli.history import runs, show
from twinrun_service.cli.importing import import_targets
from twinrun_service.cli.inspect import inspect
from twinrun_service.cli.listen import listen
from twinrun_service.cli.output import print_text, stderr
from twinrun_service.cli.prune import prune
from twinrun_service.cli.run import run
from twinrun_service.cli.serve import migrate, serve, worker
from twinrun_service.cli.suites import suites

_BAD_PATH = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.ELOOP)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print_text(f"twinrun {version('twinrun')}")
        raise typer.Exit


@app.callback()
def _twinrun(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Say what a change to vLLM did to a checkpoint, with evidence."""


for command in (run, bisect, demo, runs, show, serve, worker, migrate, prune):
    app.command()(command)
app.add_typer(fix.app, name="fix")

app.command()(compare)
app.command()(diagnose)
app.command()(doctor)
app.command("import")(import_targets)
app.command()(inspect)
app.command()(listen)
app.command()(suites)


def main() -> None:
    interrupt_on_signals()
    try:
        app()
    except TwinrunError as error:
        stderr.print(printable(f"error: {error}"), soft_wrap=True)
        sys.exit(error.exit_code)
    except OSError as error:
        stderr.print(printable(f"error: {error}"), soft_wrap=True)
        sys.exit(BadInput.exit_code if error.errno in _BAD_PATH else TwinrunError.exit_code)
    except Exception:
        # Python's own exit code would be 1, which callers read as a verdict against the patch.
        stderr.print_exception()
        sys.exit(TwinrunError.exit_code)
