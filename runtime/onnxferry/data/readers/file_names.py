"""Images with their class in their name, such as `cat.12.jpg` and `great_pyrenees_7.jpg`."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from onnxferry.data.readers.split_names import is_generic_name

_NAMED = re.compile(r"([^\W\d_](?:\D*[^\W\d_])?)[._\- ]*\(?\d+\)?|\d+[._\- ]+([^\W\d_]\D*)")
_FROM_A_DEVICE = re.compile(r"dsc[fn]?|dcim|pxl|pic|p|gopr|dji|frame|scan|screenshot|capture|download|untitled", re.I)
_LEAST_IN_A_CLASS = 3


def classes_in_names(paths: Sequence[Path]) -> list[str] | None:
    """None unless every name has one, and there are several."""
    matches = [match for path in paths if (match := _NAMED.fullmatch(path.stem))]
    labels = [match[1] or match[2] for match in matches]
    counts = Counter(labels)
    is_plausible = not any(is_generic_name(label) or _FROM_A_DEVICE.fullmatch(label) for label in counts)
    is_whole = len(matches) == len(paths) >= _LEAST_IN_A_CLASS * len(counts)
    return labels if is_whole and is_plausible and len(counts) > 1 else None
