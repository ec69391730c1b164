"""How a data set looks in a terminal, and as JSON."""

from typing import Any

from onnxferry.data import Dataset
from onnxferry.data.dataset import SPLITS
from onnxferry_cli.output.console import print_table

_MOST_ROWS = 100


def describe_data(data: Dataset) -> dict[str, Any]:
    counts = {name: data.task.counts(data.split(name).targets, len(data.labels)).tolist() for name in SPLITS}
    names = data.names_of(data.copies)
    return {
        **{name: getattr(data, name) for name in ("name", "layout", "labels", "image_size", "channels")},
        "splits": {name: len(data.split(name)) for name in SPLITS},
        **{name: getattr(data, name) for name in ("validation_is_given", "test_is_given")},
        "classes": [
            {"label": label} | {name: counts[name][at] for name in SPLITS} for at, label in enumerate(data.labels)
        ],
        "near_copies": list(zip(names[::2], names[1::2], strict=True)),
        "conflicts": data.conflicts,
        "leaks": data.names_of(data.leaks),
        "unreadable": data.unreadable,
    }


def show_data(data: Dataset) -> None:
    found = describe_data(data)
    given = {"train": True, "validation": data.validation_is_given, "test": data.test_is_given}
    facts = [
        ("Layout", data.layout),
        (
            "Images",
            "{} high and {} wide at the median, ".format(*data.image_size) + ("grey" if data.channels == 1 else "RGB"),
        ),
        *(
            (name.capitalize(), f"{count:,}" + ", cut from the rest" * (not given[name]))
            for name, count in found["splits"].items()
        ),
    ]
    problems = {
        "Copies and near copies": found["near_copies"],
        "Pictures with two labels, left out": [(each,) for each in data.conflicts],
        "With a copy or group mate in a later split, left out": [(each,) for each in found["leaks"]],
        "Unreadable files, left out": [(each,) for each in data.unreadable],
    }
    print_table(
        data.name, ("", ""), facts + [(title, f"{len(rows):,}") for title, rows in problems.items()], left=(0, 1)
    )
    classes = [(each["label"], *(f"{each[name]:,}" for name in SPLITS)) for each in found["classes"]]
    print_table(_counted("Classes", classes), ("", *map(str.capitalize, SPLITS)), classes[:_MOST_ROWS])
    for title, rows in problems.items():
        if rows:
            print_table(_counted(title, rows), [""] * len(rows[0]), rows[:_MOST_ROWS], left=(0, 1))


def _counted(title: str, rows: list[Any]) -> str:
    return title + f": {_MOST_ROWS} of {len(rows):,}; --json has them all" * (len(rows) > _MOST_ROWS)
