"""Export whatever a user names in a shell."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxferry.data import load_data
from onnxferry.data.readers.named import NAMED_SETS
from onnxferry.model.labels import read_labels
from onnxferry.model.runs import CHECKPOINT_NAME, CheckpointHeader
from onnxferry.system.progress import Progress
from onnxferry_export.pipeline import ExportResult, export
from onnxferry_export.provenance import is_multi_label
from onnxferry_export.sources import load_source
from onnxferry_export.sources.source_model import SourceOptions


def export_source(
    source: str,
    out: Path,
    options: SourceOptions,
    labels: str | None,
    data: str | None,
    data_dir: Path | None,
    progress: Progress,
    **export_options: Any,
) -> ExportResult:
    """`labels` is a file, a list with commas or a named set. `export_options` go to `export`."""
    checkpoint = CheckpointHeader.read(Path(source, CHECKPOINT_NAME)) or CheckpointHeader.read(Path(source))
    options = replace(options, multi_label=is_multi_label(options.multi_label, checkpoint))
    dataset = load_data(data, data_dir, progress, options.multi_label) if data else None
    named_set = labels if labels in NAMED_SETS else dataset.named_set if dataset else None
    original = load_source(source, replace(options, labels=_parse_labels(labels), named_set=named_set))
    return export(
        original.module,
        out,
        labels=original.labels,
        preprocessing=original.preprocessing,
        data=dataset,
        multi_label=options.multi_label,
        checkpoint=original.checkpoint,
        progress=progress,
        **export_options,
    )


def _parse_labels(text: str | None) -> Sequence[str] | None:
    if text is None:
        return None
    if text in NAMED_SETS:
        return NAMED_SETS[text].labels
    if "," in text and not (len(text) < 255 and Path(text).is_file()):
        return [name.strip() for name in text.split(",")]
    return read_labels(Path(text))
