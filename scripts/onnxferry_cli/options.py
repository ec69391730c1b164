"""Options that several commands share."""

import math
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from onnxferry.errors import SettingError
from onnxferry.image.preprocessing import Resize, Style
from onnxferry.model.variants import MAX_DROP, PRECISIONS, TARGETS
from onnxferry.providers.registry import PROVIDERS, parse_provider
from onnxferry.providers.request import GOALS, provider_names

Command = TypeVar("Command", bound=Callable[..., Any])

_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs".casefold(): 1e-6}
_BYTES = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}

PATH = click.Path(path_type=Path)


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


class NumberRange(click.FloatRange):
    """NaN would pass every bound."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail(f"{value!r} is not a number.", param, ctx) if math.isnan(number) else number


def choice(*names: str) -> "click.Choice[str]":
    return click.Choice(names, case_sensitive=False)


def _parse_size(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([1-9][0-9]{0,4})(?:\s*[x,]\s*([1-9][0-9]{0,4}))?", text.strip().lower())
    if match is None:
        raise click.BadParameter(f"{text!r} is not a size such as 224, or 240x320 for height by width.")
    return int(match[1]), int(match[2] or match[1])


def _quantity(
    units: Mapping[str, float], example: str
) -> Callable[[click.Context, click.Parameter, str | None], float]:
    """A parser of a positive number with one of `units`. No text is no limit."""

    def parse(_context: click.Context, _option: click.Parameter, text: str | None) -> float:
        if text is None:
            return math.inf
        match = re.fullmatch(r"([0-9]{1,15}\.?[0-9]{0,15}|\.[0-9]{1,15})\s*(\w+)", text.strip().casefold())
        if match is None or match[2] not in units or not float(match[1]):
            raise click.BadParameter(f"{text!r} is not a number above zero with a unit, such as {example}.")
        return float(match[1]) * units[match[2]]

    return parse


def _parse_shapes(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        match = re.fullmatch(r"(.+)=\s*([0-9]{1,9}(?:\s*[xX,]\s*[0-9]{1,9})*)\s*", text)
        if match is None:
            raise click.BadParameter(f"{text!r} is not an input's name and shape, such as input_ids=1x128.")
        shapes[match[1].strip()] = tuple(map(int, re.findall("[0-9]+", match[2])))
    return shapes


def whole_numbers(most: int | None = None) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], list[int]]:
    """A parser of a repeatable option's lists, such as 1,2,4."""

    def parse(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[int]:
        return [click.IntRange(1, most)(part, option, context) for text in texts for part in text.split(",")]

    return parse


def _check_provider(_context: click.Context, _option: click.Parameter, text: str) -> str:
    try:
        for name in provider_names(text):
            parse_provider(name)
    except SettingError as error:
        raise click.BadParameter(str(error)) from error
    return text


def new_folder(kind: str) -> Path:
    """A name under `runs` that no other command will take."""
    return Path("runs", f"{kind}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")


model_argument = click.argument("model", type=PATH)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
data_dir_option = click.option("--data-dir", type=PATH, help="Where a named set's files are, or should go.")
multi_label_option = click.option("--multi-label", is_flag=True, help="An image has any number of tags, not one class.")
provider_option = click.option(
    "--provider",
    default="auto",
    show_default=True,
    callback=_check_provider,
    help=f"auto, or one of {', '.join(PROVIDERS)}; add :INDEX for a device, or commas for a list.",
)
probe_timeout_option = click.option(
    "--probe-timeout",
    type=NumberRange(0, 86400, min_open=True),
    metavar="SECONDS",
    help="How long an accelerator may take to prove itself.",
)
runtime_options = together(
    provider_option,
    click.option("--precision", type=choice(*PRECISIONS), default="auto", show_default=True),
    click.option("--goal", type=choice(*GOALS), default="latency", show_default=True, help="What auto chooses for."),
    click.option("--threads", type=click.IntRange(1, 1024), help="CPU threads.  [default: all that may be used]"),
    probe_timeout_option,
)
input_options = together(
    click.option(
        "--shape",
        "shapes",
        multiple=True,
        callback=_parse_shapes,
        metavar="NAME=1x128",
        help="For a plain ONNX file, the shape of an input to generate. Repeat it for others.",
    ),
    click.option("--inputs", type=PATH, metavar="FILE.npz", help="For a plain ONNX file, real inputs by name."),
)
framing_options = together(
    click.option("--size", callback=_parse_size, metavar="H[xW]", help="The model's input size."),
    click.option("--resize", type=choice(*get_args(Resize)), help="How an image is brought to that size."),
    click.option("--style", type=choice(*get_args(Style)), help="centred redraws an object as MNIST would."),
)
training_options = together(
    click.argument("data", default="fashion-sample"),
    click.option("--out", type=PATH, metavar="RUN", help="The run's folder.  [default: a new one under runs]"),
    data_dir_option,
    multi_label_option,
    click.option(
        "--model",
        help="compact, fashion-cnn, lenet, timm/NAME, torchvision/NAME or hf/OWNER/NAME.  [default: to suit DATA]",
    ),
    click.option("--recipe", type=choice("fast", "default", "best", "tutorial"), default="default", show_default=True),
    click.option(
        "--max-latency",
        callback=_quantity(_SECONDS, "2ms, 2.5ms or 500us"),
        metavar="TIME",
        help="Find the most accurate model that takes at most this for an image here, such as 2ms.",
    ),
    click.option(
        "--max-size",
        callback=_quantity(_BYTES, "5MB, 2.5MB or 1500kB"),
        metavar="SIZE",
        help="Find the most accurate model whose file is at most this, such as 5MB.",
    ),
    click.option(
        "--teacher",
        metavar="SOURCE",
        help="Distil this model: timm/NAME, torchvision/NAME, hf/OWNER/NAME, a run or a model folder.",
    ),
    click.option("--epochs", type=click.IntRange(1), help="Overrides the recipe's."),
    framing_options,
    click.option("--augment", metavar="LIST", help="none, or any of shift,rotate,flip,light,erase."),
    click.option("--weights", type=PATH, metavar="FILE", help="Start from these weights, and download none."),
    click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True),
    click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda[:INDEX], rocm or mps."),
    click.option("--resume", is_flag=True, help="Continue an interrupted run."),
    click.option("--force", is_flag=True, help="Replace the run's checkpoint."),
)
gate_options = together(
    click.option(
        "--target",
        type=choice(*TARGETS),
        default="any",
        help="ryzen-ai makes the NPU's file a requirement.",
    ),
    click.option(
        "--max-drop",
        type=NumberRange(0, 100),
        default=MAX_DROP,
        show_default=True,
        metavar="POINTS",
        help="The accuracy that a smaller file may lose.",
    ),
)


def require_two_files(**outputs: Path | None) -> None:
    first, second = outputs.values()
    if first and second and first.resolve() == second.resolve():
        raise click.UsageError(f"--{' and --'.join(outputs)} both name {first}: give each a file of its own.")
