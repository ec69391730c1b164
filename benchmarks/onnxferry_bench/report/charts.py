"""Line charts as inline SVG that takes its colours from the page. No user's text goes through these."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

# Stand-ins that the SVG's text swaps for the page's own colours, which change in dark mode.
_INK, _GRID, _SERIES = "#010101", "#020202", ("#030303", "#040404")
_PAGE_COLOURS = {_INK: "var(--muted)", _GRID: "var(--line)", _SERIES[0]: "var(--other)", _SERIES[1]: "var(--accent)"}
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
    **dict.fromkeys(("axes.edgecolor", "grid.color"), _GRID),
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "legend.frameon": False,
    "svg.fonttype": "none",
}

Line = tuple[Sequence[float], Sequence[float]]


def line_chart(lines: Mapping[str, Line], x_label: str, y_label: str, x_is_share: bool, y_is_share: bool) -> Markup:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((4.2, 2.9), layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        for (name, (x, y)), colour in zip(lines.items(), _SERIES, strict=False):
            axes.plot(
                x, y, color=colour, label=name, marker="o" if name != "perfect" and len(x) < 25 else None, markersize=4
            )
        if x_is_share:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if y_is_share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend()
        file = io.StringIO()
        figure.savefig(
            file, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = file.getvalue()
    svg = svg[svg.index("<svg") :].replace("<svg", f'<svg role="img" aria-label="{y_label} against {x_label}"', 1)
    for stand_in, colour in _PAGE_COLOURS.items():
        svg = svg.replace(stand_in, colour)
    return Markup(svg)
