"""The pixels that the model was given, as a picture."""

import io
from itertools import count
from pathlib import Path

from onnxferry import Preprocessing
from onnxferry.images import ImageSource, from_array
from onnxferry.storage import writing_to


def seen_png(source: ImageSource, preprocessing: Preprocessing) -> bytes:
    file = io.BytesIO()
    from_array(preprocessing.apply(source)).save(file, "PNG")
    return file.getvalue()


def save_seen(source: str, preprocessing: Preprocessing, folder: Path) -> None:
    content = seen_png(source, preprocessing)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = folder / f"{Path(source).stem}{f'-{number}' if number > 1 else ''}.seen.png"
            if not path.exists():
                path.write_bytes(content)
            if path.read_bytes() == content:
                return
