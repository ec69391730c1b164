"""Saved results as one offline HTML page. It needs no library, so that the lean install can write it."""

from collections.abc import Sequence
from html import escape
from importlib import resources

from onnxferry.system.terminal import printable
from onnxferry_bench.saved.tables import HEADERS, TEXT_COLUMNS, Table

_HEAD = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Benchmark results</title>"""
_INTRODUCTION = """<h1>Benchmark results</h1>
<p>Each section is one model on one input, so only rows within a section did the same work. Shorter bars are faster.
Nodes is the share of the graph that ran on the device, and the error is against the CPU's answer.</p>"""


def as_html(found: Sequence[Table]) -> str:
    style = resources.files("onnxferry_bench").joinpath("report", "page.css").read_text("utf-8")
    body = "\n".join(map(_section, found))
    page = f"{_HEAD}\n<style>{style}</style>\n</head>\n<body>\n{_INTRODUCTION}\n{body}\n</body>\n</html>\n"
    return page.encode("ascii", "xmlcharrefreplace").decode()  # Whatever encoding a shell gives it, it stays right.


def _section(table: Table) -> str:
    timed = [entry for entry in table.entries if not entry.row.failure]
    slowest = max((entry.row.percentiles[0] for entry in timed), default=1)
    bars = "\n".join(
        f"<div>{_text(entry.backend)}, {entry.row.threads} thread(s) <small>{_text(entry.source)}</small></div>"
        f'<div class="bar"><span class="{"ours" * (entry.row.device_description is not None)}" '
        f'style="width: {entry.row.percentiles[0] / slowest:.1%}"></span></div><div>{entry.cells[3]}</div>'
        for entry in timed
    )
    rows = "\n".join([_row("th", HEADERS), *(_row("td", entry.cells) for entry in table.entries)])
    chart = f'<div class="chart">\n{bars}\n</div>'
    return f'<section>\n<h2>{_text(table.title)}</h2>\n{chart}\n<table class="wide">\n{rows}\n</table>\n</section>'


def _row(tag: str, cells: Sequence[str]) -> str:
    parts = (
        f'<{tag} class="{"text" * (column in TEXT_COLUMNS)}" data-name="{name}">{_text(cell)}</{tag}>'
        for column, (name, cell) in enumerate(zip(HEADERS, cells, strict=True))
    )
    return f"<tr>{''.join(parts)}</tr>"


def _text(text: str) -> str:
    return escape(printable(text))
