"""Charts as inline SVG that takes its colours from the page. No user's text goes through these."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

if TYPE_CHECKING:
    from onnxferry_train.checkpoint import Candidate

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
_MARKERS = {"teacher": "s", "trial": "x", "distilled": "o"}

Line = tuple[Sequence[float], Sequence[float]]


def line_chart(
    lines: Mapping[str, Line], x_label: str, y_label: str, x_is_share: bool, y_is_share: bool, kept: int | None = None
) -> Markup:
    def draw(axes: Axes) -> None:
        for (name, (x, y)), colour in zip(lines.items(), _SERIES, strict=False):
            axes.plot(
                x, y, color=colour, label=name, marker="o" if name != "perfect" and len(x) < 25 else None, markersize=4
            )
        if kept is not None:
            axes.axvline(kept, color=_INK, linestyle=":", label="kept")
        if x_is_share:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()

    return _chart(draw, x_label, y_label, y_is_share)


def candidates_chart(candidates: Sequence["Candidate"]) -> Markup:
    """Accuracy against latency. Each point has its number in the list."""

    def draw(axes: Axes) -> None:
        for role in dict.fromkeys(candidate.role for candidate in candidates):
            own = [each for each in candidates if each.role == role and each.accuracy is not None]
            x, y = [1e3 * each.seconds for each in own], [each.accuracy or 0 for each in own]
            if own:
                axes.scatter(x, y, color=_SERIES[own[0].is_chosen], marker=_MARKERS[own[0].stage], label=role)
        for number, each in enumerate(candidates, 1):
            if each.accuracy is not None:
                place, offset = (1e3 * each.seconds, each.accuracy), (9, 0)
                axes.annotate(str(number), place, offset, textcoords="offset points", ha="center", va="center")
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.set_xlim(low / 1.6, high * 1.6)
        axes.margins(y=0.15)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        # Above the plot, where its marks cannot be taken for candidates.
        axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=2, handletextpad=0.1)

    return _chart(draw, "milliseconds for one image", "validation accuracy", True)


def _chart(draw: Callable[[Axes], None], x_label: str, y_label: str, y_is_share: bool) -> Markup:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((4.2, 2.9), layout="constrained")
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        draw(axes)
        if y_is_share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        file = io.StringIO()
        figure.savefig(
            file, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = file.getvalue()
    svg = svg[svg.index("<svg") :].replace("<svg", f'<svg role="img" aria-label="{y_label} against {x_label}"', 1)
    for stand_in, colour in _PAGE_COLOURS.items():
        svg = svg.replace(stand_in, colour)
    return Markup(svg)
