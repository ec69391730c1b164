"""How a result shows in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape


def html_table(caption: str, titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<p>{escape(caption)}</p><table>{line('th', titles)}{''.join(line('td', row) for row in rows)}</table>"
