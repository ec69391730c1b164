import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from onnxferry.errors import ProviderError
from onnxferry.model.examples import GivenInputs, examples
from onnxferry.model.external_file import VettedOnnx
from onnxferry.model.folder import read_model
from onnxferry.model.onnx_file import OnnxFile
from onnxferry.model.plain_onnx import is_plain_onnx
from onnxferry.model.self_test import self_test_model
from onnxferry.providers.base import Verdict
from onnxferry.providers.request import Request
from onnxferry.providers.selection import install_providers, survey_afresh
from onnxferry.system.timing import readable
from onnxferry_cli.options import PATH, input_options, json_option, runtime_options
from onnxferry_cli.output.text import percent, print_json


@click.command("providers")
@click.argument("model", type=PATH, required=False)
@runtime_options
@input_options
@click.option("--cache-dir", type=PATH, help="The cache to fill, if the app names its own.")
@click.option("--install", is_flag=True, help="First download the providers that Windows ML offers for this PC.")
@json_option
def command(
    model: Path | None,
    provider: str,
    precision: str,
    goal: str,
    threads: int | None,
    probe_timeout: float | None,
    shapes: dict[str, tuple[int, ...]],
    inputs: Path | None,
    cache_dir: Path | None,
    install: bool,
    as_json: bool,
) -> None:
    """Show what works on this machine, and why the rest does not.

    Each device is tried afresh on MODEL, which may be any ONNX file, or on a small built-in network.
    The verdicts are cached, so an
    installer can run this to make an app's first start quick. With --provider, it fails unless one works.
    """
    from onnxferry.system.machine import describe_machine
    from onnxferry_cli.output.console import showing_progress

    request = Request.of(provider, precision, goal, threads, cache_dir, probe_timeout)
    files, failures = _files(model, GivenInputs(shapes, inputs), request.threads), list[str]()
    with showing_progress() as progress:
        if install:
            progress("Downloading providers", 0, 0)
            names, failures = install_providers()
            nothing = "none" if failures else "none; Windows ML offers no provider for this PC"
            print(f"Ready: {', '.join(names) or nothing}.", file=sys.stderr)
        verdicts, best = survey_afresh(files, request, progress)
    if as_json:
        print_json({"machine": describe_machine(), "candidates": [_as_data(each, each is best) for each in verdicts]})
    else:
        _show(describe_machine(), verdicts, best, str(model or "a small built-in network"))
    if failures:
        raise ProviderError("\n".join(f"{failure}." for failure in failures))
    if best is None:
        raise ProviderError(f"No provider{'' if provider == 'auto' else f' among {provider}'} works here.")


def _files(model: Path | None, given: GivenInputs, threads: int) -> Sequence[OnnxFile]:
    if model and is_plain_onnx(model):
        return list(examples(VettedOnnx.read(model), given, (), threads).values())
    exported = read_model(model) if model else self_test_model()
    if given:
        raise click.UsageError("--shape and --inputs are for a plain ONNX file. An export knows its own input.")
    return exported.files


def _as_data(verdict: Verdict, chosen: bool) -> dict[str, Any]:
    candidate = verdict.candidate
    return {
        "provider": verdict.provider,
        "works": verdict.works,
        "chosen": chosen,
        "device": candidate and candidate.device.description,
        "file": candidate and candidate.file.name,
        "precision": candidate and candidate.precision,
        "mode": candidate and candidate.mode,
        **asdict(verdict.outcome),
        "remedy": verdict.remedy,
    }


def _show(machine: dict[str, Any], verdicts: list[Verdict], best: Verdict | None, subject: str) -> None:
    from onnxferry_cli.output.console import print_table

    devices = {each.provider: each.candidate.device.description for each in verdicts if each.candidate}
    facts = [
        ("CPU", f"{machine['cpu']}, {machine['threads']} usable"),
        ("System and drivers", "; ".join(machine["drivers"])),
        *((f"Device {name}", description) for name, description in devices.items() if name != "cpu"),
        ("ONNX Runtime", f"{machine['build']}: {', '.join(machine['available_providers'])}"),
        ("Versions", ", ".join(f"{name} {version}" for name, version in machine["versions"].items())),
    ]
    print_table("This machine", ("", ""), facts, left=(0, 1))
    rows = [
        (
            f"{'*' if each is best else ' '} {each.title}",
            percent(each.outcome.node_share, 0),
            f"{each.outcome.probe_error:.1e}",
            readable(each.outcome.startup_seconds or 0),
            readable(each.outcome.latency_seconds or 0),
            f"{each.outcome.images_per_second:,.0f}",
        )
        for each in verdicts
        if each.works
    ]
    if rows:
        takes_images = any(each.candidate and each.candidate.file.signature.batch_axis for each in verdicts)
        headers = (
            "",
            "Nodes",
            "Probe error",
            "Start-up",
            *(("One image", "Images/s") if takes_images else ("One call", "Calls/s")),
        )
        print_table(f"Working, on {subject} (* is the best)", headers, rows)
    if failures := [(each.title, f"{each.outcome.problem}.", each.remedy or "") for each in verdicts if not each.works]:
        print_table("Not working", ("", "Cause", "Fix"), failures, left=(0, 1, 2))
