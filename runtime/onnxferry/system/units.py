"""Sizes of files, for people."""


def file_size(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count / 1e3:.0f} kB" if count < 1e6 else f"{count / 1e6:.1f} MB"
