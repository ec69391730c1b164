"""`predict --show`: save the pixels that the model was given."""

import io
from itertools import count
from pathlib import Path

from onnxferry import Preprocessing
from onnxferry.images import from_array
from onnxferry.storage import writing_to


def save_seen(source: str, preprocessing: Preprocessing, folder: Path) -> None:
    file = io.BytesIO()
    from_array(preprocessing.apply(source)).save(file, "PNG")
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = folder / f"{Path(source).stem}{f'-{number}' if number > 1 else ''}.seen.png"
            if not path.exists():
                path.write_bytes(file.getvalue())
            if path.read_bytes() == file.getvalue():
                return
