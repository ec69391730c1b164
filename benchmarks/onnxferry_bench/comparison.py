"""Compare our files with the original model: speed, size and answers, from one run."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from onnxferry.data import Dataset, load_data
from onnxferry.data.held_out import Selection, select_or_all
from onnxferry.data.store import batch_rows
from onnxferry.errors import SettingError, needs_extra
from onnxferry.image.preprocessing import LARGEST_SMALL_SIDE
from onnxferry.model.folder import INPUT, ExportedModel, read_model
from onnxferry.model.probes import probe_images
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.machine import describe_machine
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import StrPath
from onnxferry_bench.backends.ours import our_backend, verified_backends
from onnxferry_bench.harness.benchmark import run_benchmark
from onnxferry_bench.results import Comparison, Workload

if TYPE_CHECKING:
    from torch import nn

MAX_BATCH_BYTES = 2**28
_IMAGES_FOR_AGREEMENT = 1000
_PIXELS_FOR_RIVALS = 400 * 224 * 224
_CALIBRATION_IMAGES = 300  # NNCF's default.


def compare(
    module: "nn.Module | None",
    model: StrPath | ExportedModel,
    data: StrPath | Dataset | None = None,
    *,
    provider: str | Sequence[str] = "auto",
    batch_sizes: Sequence[int] = (),
    peers: bool = False,
    threads: Sequence[int] = (),
    profile: bool = False,
    data_dir: StrPath | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Time `module` in PyTorch, its stock export, and each file of `model` on each working provider.

    Without `module`, only our files are compared, and torch is not needed. Without `data`, there is no
    accuracy. The batch sizes default to 1 and 256, or 1 and 16 for images above 64x64. `peers` adds
    `torch.compile`, ONNX Runtime's quantizer and OpenVINO, which calibrate on the data's training split.
    `threads` gives the CPU's rows for each of those counts, and `profile` adds our files' times by operator.
    """
    exported = read_model(model)
    dataset = None if data is None else load_data(data, data_dir, progress, exported.info.task.is_multi_label)
    selection = _to_compare_on(dataset, exported) if dataset else None
    return compare_on(
        module,
        exported,
        dataset,
        selection,
        provider=provider,
        batch_sizes=batch_sizes,
        peers=peers,
        threads=threads,
        profile=profile,
        progress=progress,
    )


def compare_on(
    module: "nn.Module | None",
    model: ExportedModel,
    dataset: Dataset | None,
    selection: Selection | None,
    *,
    provider: str | Sequence[str] = "auto",
    batch_sizes: Sequence[int] = (),
    peers: bool = False,
    threads: Sequence[int] = (),
    profile: bool = False,
    samples_rivals: bool = False,
    progress: Progress = silent,
) -> Comparison:
    """`compare`, on images that are chosen already. Any that the model has seen rule out an accuracy.

    If it `samples_rivals`, PyTorch and the stock export, which are the slowest, answer only some of many photos.
    """
    info, preprocessing = model.info, model.info.preprocessing
    sizes = checked_batch_sizes(batch_sizes, preprocessing.shape)
    if peers and module is None:
        raise SettingError("The peers start from the PyTorch model: give its run, or name it with --source.")
    progress("Checking providers", 0, 0)
    backends, left_out = verified_backends(model.files, provider, our_backend, threads)
    left_out += _not_scored(selection)
    if module is not None:
        progress("Preparing the peers" if peers else "Making the stock export", 0, 0)
        with needs_extra("train", "Comparing with PyTorch"):
            from onnxferry_bench.backends.from_pytorch import pytorch_backends
        calibration = None
        if peers and dataset and len(dataset.train):
            count = min(_CALIBRATION_IMAGES, MAX_BATCH_BYTES // (4 * math.prod(preprocessing.shape)))
            calibration = preprocessing.normalise(dataset.train.balanced(max(1, count)).pixels(preprocessing))
        counts = sorted(set(threads), reverse=True) or [usable_cpus()]
        for count in counts:
            others, missing = pytorch_backends(module, info, count, peers, calibration)
            backends = [each for each in others if each.device == "cpu" or count == counts[0]] + backends
        left_out += missing

    samples = selection.samples if selection else None
    images = samples.take(slice(max(sizes))).pixels(preprocessing) if samples else probe_images(preprocessing.shape)
    batches = samples.batches(preprocessing, min(256, batch_rows(preprocessing.shape))) if samples else ()
    targets = selection.samples.targets if selection and not selection.seen else None
    stride = 1
    if samples_rivals and samples and module is not None:
        stride = math.ceil(len(samples) * math.prod(preprocessing.size) / _PIXELS_FOR_RIVALS)
    if stride > 1:
        left_out.append(
            f"accuracy of PyTorch and its stock export: to save time they got 1 image in {stride}, "
            "and agreement is on those. `onnxferry bench` gives them all."
        )
    results, dropped = run_benchmark(backends, images, sizes, batches, targets, progress, profile, stride)
    shapes = {size: {INPUT: [size, *preprocessing.shape]} for size in sizes}
    workload = Workload(model.files[0].name, model.files[0].digest, shapes, "images")
    return Comparison(results, sizes, len(samples or ()), left_out + dropped, describe_machine(), workload)


def _to_compare_on(dataset: Dataset, model: ExportedModel) -> Selection:
    """Seen images still show whether two files agree."""
    selection = select_or_all(dataset, model)
    return (
        replace(selection, samples=selection.samples.balanced(_IMAGES_FOR_AGREEMENT)) if selection.seen else selection
    )


def _not_scored(selection: Selection | None) -> list[str]:
    if selection is None:
        return ["accuracy and agreement: they need labelled data."]
    if selection.seen:
        return ["accuracy of each file: the model has seen these images, or may have."]
    return [f"{selection.left_out:,} images from the accuracy: the model has seen them, or may have."] * bool(
        selection.left_out
    )


def checked_batch_sizes(sizes: Sequence[int], shape: tuple[int, ...]) -> tuple[int, ...]:
    most = MAX_BATCH_BYTES // math.prod(shape)
    for size in sizes:
        if not 1 <= size <= most:
            raise SettingError(f"A batch of this model's images must hold 1 to {most:,}, not {size:,}.")
    return tuple(dict.fromkeys(sizes)) or (1, 256 if math.prod(shape) <= 3 * LARGEST_SMALL_SIDE**2 else 16)
