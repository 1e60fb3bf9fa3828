"""Progress on standard error: bars on a terminal, and a line a step anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.table import Column

from twinrun.files.text import printable
from twinrun_service.cli.output import stderr


class ConsoleProgress:
    def __init__(self, bar: bars.Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("", total=None)
        self._began = time.monotonic()

    def say(self, message: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        stderr.print(f"[{minutes:02}:{seconds:02}] {printable(message)}", style="dim", soft_wrap=True)
        self._show(message, None)

    def count(self, label: str, done: int, total: int) -> None:
        if done == total:
            self.say(f"{label}: {total} asked")
        elif done == 0:
            self._show(label, total)
        else:
            self._bar.update(self._task, completed=done)

    def _show(self, label: str, total: int | None) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(printable(label), total=total)


@contextmanager
def console_progress() -> Iterator[ConsoleProgress]:
    columns = (
        bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=60)),
        bars.BarColumn(),
        bars.TaskProgressColumn("{task.completed}/{task.total}"),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(
        *columns, console=stderr, transient=True, redirect_stdout=False, disable=not stderr.is_terminal
    ) as bar:
        yield ConsoleProgress(bar)
