import glob
import sys
from pathlib import Path

import click

from onnxferry_cli.options import choice


@click.command("results")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--format", "layout", type=choice("table", "markdown", "csv", "html"), default="table", show_default=True)
def command(files: tuple[str, ...], layout: str) -> None:
    """Merge the results that `bench --save` kept, from any PCs and models, and print them."""
    from onnxferry_bench.saved import tables
    from onnxferry_bench.saved.file import SavedRun
    from onnxferry_bench.saved.page import as_html

    # A Windows shell leaves wildcards as they are.
    names = (name for text in files for name in ([text] if Path(text).exists() else sorted(glob.glob(text)) or [text]))  # noqa: PTH207
    paths = list(dict.fromkeys(map(Path, names)))
    stems = [path.stem for path in paths]
    sources = [path.stem if stems.count(path.stem) == 1 else f"{path.parent.name}/{path.stem}" for path in paths]
    found = tables.tables(list(zip(sources, map(SavedRun.read, paths), strict=True)))
    if layout == "table":
        from onnxferry_cli.output.console import print_table

        for table in found:
            print_table(table.title, tables.HEADERS, [entry.cells for entry in table.entries], tables.TEXT_COLUMNS)
        return
    text = {"markdown": tables.as_markdown, "csv": tables.as_csv, "html": as_html}[layout](found)
    sys.stdout.buffer.write(text.encode(errors="replace"))
