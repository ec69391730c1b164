"""The entry point: finds the command, and turns errors into one sentence and an exit code."""

import atexit
import gc
import importlib
import io
import logging
import os
import sys

import click

COMMANDS = (
    *("ship", "train", "export", "predict", "evaluate", "bench", "results"),
    *("providers", "inspect", "bundle", "serve"),
)
_LOGGERS = ("onnxferry", "onnxferry_train", "onnxferry_export", "onnxferry_bench")
_NOTICES = "onnxferry.notices"


def _printable(text: object) -> str:
    from onnxferry.system.terminal import printable  # It brings NumPy, which must load after `main`'s settings.

    return printable(text)


def _remember_debug(context: click.Context, _option: click.Parameter, debug: bool) -> None:
    if debug:
        context.meta["debug"] = True
        for name in _LOGGERS:
            logging.getLogger(name).setLevel(logging.INFO)


_debug_option = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_remember_debug,
    help="Show tracebacks and more of the log.",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"onnxferry_cli.commands.{cmd_name}").command
        return command if any(option.name == "debug" for option in command.params) else _debug_option(command)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            from onnxferry.errors import OnnxFerryError, first_line

            if ctx.meta.get("debug"):
                raise
            if isinstance(error, OnnxFerryError):
                raise click.ClickException("\n".join(map(_printable, str(error).split("\n")))) from error
            raise click.ClickException(
                _printable(f"Unexpected {type(error).__name__}: {first_line(error)}. --debug shows where.")
            ) from error


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress display takes over stderr while it runs.
        lines = record.getMessage().split("\n") if getattr(record, "is_quoting", False) else [record.getMessage()]
        level = f"{record.levelname.capitalize()}: " * (record.name != _NOTICES)
        print(level + "\n    ".join(map(_printable, lines)), file=sys.stderr)


_WARNINGS = _Warnings()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="onnxferry", prog_name="onnxferry")
@_debug_option
def cli() -> None:
    """Train image classifiers, export them to verified ONNX, and run them without torch.

    Start with `onnxferry ship`.
    """
    for name in _LOGGERS:
        logging.getLogger(name).addHandler(_WARNINGS)
    logging.getLogger(_NOTICES).setLevel(logging.INFO)


def main() -> None:
    # Imports make many objects and no garbage, and at exit there is no point in looking for any.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    if sys.argv[1:2] in (["predict"], ["serve"]):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's pool would only spin while they start.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A cp1252 console cannot show every class name.
    # predict expands wildcards itself, the same way on every system.
    cli(prog_name="onnxferry", windows_expand_args=False)
