"""A zip that runs a model on a Windows PC with no network and no Python. Making it needs no torch."""

from onnxferry.errors import needs_extra

with needs_extra("bundle", "Bundling"):
    from onnxferry_export.bundle.archive import bundle

__all__ = ["bundle"]
