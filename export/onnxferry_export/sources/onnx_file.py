"""An ONNX classifier from elsewhere, with any config that its exporter left beside it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxferry.errors import ModelError, SettingError
from onnxferry.model.external_file import VettedOnnx
from onnxferry.model.labels import read_labels
from onnxferry.model.plain_onnx import PlainOnnx, is_plain_onnx
from onnxferry.system.progress import notices
from onnxferry_export.conversion.self_description import (
    require_same_order,
    stated_framing,
    stated_labels,
    stated_normalisation,
)
from onnxferry_export.conversion.standalone import standalone
from onnxferry_export.sources.source_model import SourceModel, SourceOptions, labels_from, preprocessing_from
from onnxferry_train.models.image_processor import PROCESSOR_NAME, ImageProcessor

_FROM_A_PROCESSOR = ("size", "mean", "std", "resize", "interpolation", "crop_fraction")


def names_onnx(source: str) -> bool:
    return (source.lower().endswith(".onnx") and Path(source).exists()) or _is_from_optimum(Path(source))


def _is_from_optimum(folder: Path) -> bool:
    return (folder / "config.json").is_file() and (folder / "model.onnx").is_file()


def load_onnx(source: str, options: SourceOptions) -> SourceModel:
    path = Path(source, "model.onnx") if _is_from_optimum(Path(source)) else Path(source)
    if not is_plain_onnx(path):
        raise ModelError(f"{path} is already an onnxferry export: export its original instead.")
    # On the Hugging Face Hub, the file is in a folder called onnx, and its config is above that.
    folder = path.absolute().parents[
        path.absolute().parent.name == "onnx" and not (path.parent / "config.json").exists()
    ]
    given = _with_processor(folder, dict(options.preprocessing))
    plain = PlainOnnx.parse(standalone(VettedOnnx.read(path)), str(path), given.get("size"), given.get("channels"))
    fixed: dict[str, Any] = {"channels": plain.channels} | ({"size": plain.size} if plain.size else {})
    if plain.dtype == "uint8":
        fixed |= {"mean": [0], "std": [1 / 255]}
    for name in ("channels", "size"):
        if name in fixed and given.get(name, fixed[name]) != fixed[name]:
            raise SettingError(f"{path} fixes its {name} at {fixed[name]}, not {given[name]}.")
    stated = stated_framing(plain) | ({} if given.keys() & {"mean", "std"} else stated_normalisation(plain))
    labels = stated_labels(plain) or _labels_beside(plain, folder)
    if labels and options.labels:
        require_same_order(str(path), labels, options.labels)
    options = replace(options, labels=options.labels or labels, preprocessing={**stated, **given, **fixed})
    return SourceModel(plain, labels_from(options, path), preprocessing_from(None, options, path))


def _with_processor(folder: Path, given: dict[str, Any]) -> dict[str, Any]:
    """Someone who gives all that is required has described the images themselves."""
    if not (folder / PROCESSOR_NAME).is_file() or given.keys() >= {"size", "mean", "std"}:
        return given
    native = ImageProcessor(str(folder)).native()
    notices.info("Took the preprocessing from %s.", folder / PROCESSOR_NAME)
    return {name: getattr(native, name) for name in _FROM_A_PROCESSOR} | given


def _labels_beside(plain: PlainOnnx, folder: Path) -> tuple[str, ...] | None:
    """Only where an exporter is known to put them, since any other list may be another model's."""
    is_from_custom_vision = (folder / "cvexport.manifest").exists() or any(
        "CustomVision" in key for key in plain.metadata
    )
    path = folder / ("labels.txt" if is_from_custom_vision else "config.json")
    if not (path.is_file() and (is_from_custom_vision or b'"id2label"' in path.read_bytes())):
        return None
    notices.info("Found labels in %s.", path)
    return read_labels(path)
