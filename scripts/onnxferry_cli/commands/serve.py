import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from onnxferry import Classifier
from onnxferry.system.cpus import usable_cpus
from onnxferry_cli.options import model_argument, runtime_options


@click.command("serve")
@model_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--token", envvar="ONNXFERRY_TOKEN", show_envvar=True, help="The secret that clients must send.")
@runtime_options
def command(model: Path, host: str, port: int, token: str | None, **runtime: Any) -> None:
    """Serve a model over HTTP, with a page to try it on."""
    from onnxferry import serve

    if token is None and not serve.is_loopback(host):
        raise click.UsageError(f"Other machines can reach --host {host}, so it needs a secret in ONNXFERRY_TOKEN.")
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise click.UsageError("The token must be ASCII, with no spaces.")
    with Classifier(model, **runtime) as classifier, serve.listen(host, port) as listener:
        app = serve.create_app(classifier, runtime["threads"] or usable_cpus(), token)
        print(f"Running on {classifier.provider}, {classifier.precision}. Ctrl-C stops it.", file=sys.stderr)
        print(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}", flush=True)
        with suppress(KeyboardInterrupt):
            serve.run(app, listener)
