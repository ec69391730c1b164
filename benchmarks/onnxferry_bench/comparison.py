"""Compare our files with the original model: speed, size and answers, from one run."""

import importlib.metadata
import math
import platform
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxferry.arrays import Indices
from onnxferry.cpus import usable_cpus
from onnxferry.data import Dataset, Samples, load_data
from onnxferry.data.held_out import NothingHeldOutError, select
from onnxferry.data.store import batch_rows
from onnxferry.errors import ProviderError, SettingError, needs_extra
from onnxferry.model_files import Model, read_model
from onnxferry.ort import installed_builds, onnxruntime
from onnxferry.probes import probe_images
from onnxferry.progress import Progress, silent
from onnxferry.providers import hardware
from onnxferry.providers.preference import ranked
from onnxferry.providers.registry import PROVIDERS
from onnxferry.providers.selection import Request, provider_names, refusal, survey
from onnxferry.storage import StrPath, cache_folder
from onnxferry_bench.contenders import Contender, open_ours
from onnxferry_bench.race import race
from onnxferry_bench.results import Comparison

if TYPE_CHECKING:
    from torch import nn

MAX_BATCH_BYTES = 2**28
_SMALL_IMAGE_PIXELS = 64 * 64
_IMAGES_FOR_AGREEMENT = 1000
_CALIBRATION_IMAGES = 300  # NNCF's default.


def compare(
    module: "nn.Module | None",
    model: StrPath,
    data: StrPath | Dataset | None = None,
    *,
    provider: str | Sequence[str] = "auto",
    batch_sizes: Sequence[int] = (),
    peers: bool = False,
    data_dir: StrPath | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Time `module` in PyTorch, its stock export, and each file of `model` on each working provider.

    Without `module`, only our files are compared, and torch is not needed. Without `data`, there is no
    accuracy. The batch sizes default to 1 and 256, or 1 and 16 for images above 64x64. `peers` adds
    `torch.compile`, ONNX Runtime's quantiser and OpenVINO, which calibrate on the data's training split.
    """
    exported, threads = read_model(model), usable_cpus()
    info, preprocessing = exported.info, exported.info.preprocessing
    sizes = checked_batch_sizes(batch_sizes, preprocessing.shape)
    if peers and module is None:
        raise SettingError("The peers start from the PyTorch model: give its run, or name it with --source.")
    dataset = None if data is None else load_data(data, data_dir, progress)
    samples, targets, remarks = _to_score(dataset, exported)
    progress("Checking providers", 0, 0)
    contenders, left_out = _our_contenders(exported, provider, threads)
    left_out += remarks
    if module is not None:
        progress("Preparing the peers" if peers else "Making the stock export", 0, 0)
        with needs_extra("train", "Comparing with PyTorch"):
            from onnxferry_bench.torch_contenders import torch_contenders
        calibration = None
        if peers and dataset and len(dataset.train):
            count = min(_CALIBRATION_IMAGES, MAX_BATCH_BYTES // (4 * math.prod(preprocessing.shape)))
            calibration = preprocessing.normalise(dataset.train.balanced(max(1, count)).pixels(preprocessing))
        others, missing = torch_contenders(module, info, threads, peers, calibration)
        contenders, left_out = others + contenders, left_out + missing

    images = samples.take(slice(max(sizes))).pixels(preprocessing) if samples else probe_images(preprocessing.shape)
    batches = samples.batches(preprocessing, min(256, batch_rows(preprocessing.shape))) if samples else ()
    results, dropped = race(contenders, images, sizes, batches, targets, progress)
    return Comparison(results, sizes, len(samples or ()), left_out + dropped, describe_machine())


def _to_score(dataset: Dataset | None, model: Model) -> tuple[Samples | None, Indices | None, list[str]]:
    """The images to compare answers on, their classes if they are held out, and what is left out."""
    if dataset is None:
        return None, None, ["accuracy and agreement: they need labelled data."]
    try:
        chosen = select(dataset, model)
        if not chosen.seen:
            left_out = [f"{chosen.left_out:,} images from the accuracy: the model has seen them, or may have."]
            return chosen.samples, chosen.samples.targets, left_out * bool(chosen.left_out)
    except NothingHeldOutError:
        pass
    samples = dataset.relabelled(model.info.labels).split("all").balanced(_IMAGES_FOR_AGREEMENT)
    return samples, None, [f"accuracy: the model has seen every image in {dataset.name}, or may have."]


def checked_batch_sizes(sizes: Sequence[int], shape: tuple[int, ...]) -> tuple[int, ...]:
    most = MAX_BATCH_BYTES // math.prod(shape)
    for size in sizes:
        if not 1 <= size <= most:
            raise SettingError(f"A batch of this model's images must hold 1 to {most:,}, not {size:,}.")
    return tuple(dict.fromkeys(sizes)) or (1, 256 if math.prod(shape) <= 3 * _SMALL_IMAGE_PIXELS else 16)


def describe_machine() -> dict[str, Any]:
    versions = {"python": platform.python_version(), "onnxruntime": onnxruntime().__version__}
    for name in ("onnxferry", "torch", "openvino", "nncf"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return {
        "cpu": hardware.cpu_name(),
        "threads": usable_cpus(),
        "drivers": hardware.drivers(),
        "build": " ".join(installed_builds(Path(onnxruntime().__path__[0]).parent)) or "onnxruntime",
        "available_providers": onnxruntime().get_available_providers(),
        "versions": versions,
    }


def _our_contenders(model: Model, provider: str | Sequence[str], threads: int) -> tuple[list[Contender], list[str]]:
    """Each file on each device where it works, and why the rest are not there."""
    request = Request(provider_names(provider), "auto", "latency", threads, cache_folder())
    verdicts = []
    for name in request.providers or PROVIDERS:
        judged = survey(model, request, [name])
        if request.providers and not any(verdict.works for verdict in judged):
            raise ProviderError(refusal(judged))
        verdicts += judged
    best = ranked(verdicts, request.goal, bool(request.providers))[:1]
    contenders: dict[tuple[str, str], Contender] = {}
    failures: dict[tuple[str, str], str] = {}
    for verdict in verdicts:
        if (candidate := verdict.candidate) is None:
            continue
        file, device = candidate.file, candidate.device
        key = device.name, file.name
        if not verdict.works:
            failures[key] = f"{file.name} on {device.name}: {verdict.outcome.problem}."
        elif key not in contenders or verdict in best:
            # With its index, so that the row cannot run on a sibling device.
            opener = partial(open_ours, file, f"{device.provider}:{device.index}", threads)
            contenders[key] = Contender(
                file.name, device.name, candidate.precision, opener, len(file.content), True, verdict in best
            )
    left_out = [reason for key, reason in failures.items() if key not in contenders]
    if idle := [file.name for file in model.files if all(file.name != name for _, name in {*contenders, *failures})]:
        left_out.append(f"{' and '.join(idle)}: made for a kind of device that is not in use here.")
    return list(contenders.values()), left_out + absent([each.provider for each in verdicts if not each.candidate])


def absent(providers: Sequence[str]) -> list[str]:
    return [f"{', '.join(providers)}: not available here; `onnxferry providers` says why."] * bool(providers)
