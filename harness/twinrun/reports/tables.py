"""A table for a terminal that splits no word. Where the columns cannot have that, each row is a paragraph."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from twinrun.files.text import printable

# The table's two edges, and what lies between two columns.
_EDGES, _GAP = 2, 3


class Columns:
    def __init__(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        self._headings, self._rows = headings, [[printable(cell) for cell in row] for row in rows]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        columns = ["\n".join(cells) for cells in zip(self._headings, *self._rows, strict=True)]
        widths = [max(map(cell_len, column.split()), default=1) for column in columns]
        wanted = [max(map(cell_len, column.splitlines()), default=1) for column in columns]
        room = options.max_width - _EDGES - _GAP * (len(columns) - 1) - sum(widths)
        if room < 0:
            yield from self._paragraphs()
            return
        for _ in range(room):
            tightest = min(range(len(columns)), key=lambda at: widths[at] / max(wanted[at], 1))
            widths[tightest] += widths[tightest] < wanted[tightest]
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for heading, width in zip(self._headings, widths, strict=True):
            table.add_column(heading, width=width)
        for row in self._rows:
            table.add_row(*map(Text, row))
        yield table

    def _paragraphs(self) -> Iterable[Text]:
        yield Text()
        for first, *rest in self._rows:
            yield Text(" ".join(first.split("\n")), "bold")
            for heading, cell in zip(self._headings[1:], rest, strict=True):
                if cell:
                    yield Text(f"  {heading}: {', '.join(cell.splitlines())}")
        yield Text()
