"""A tiny exported network, so that providers can be tried on a machine that has no model yet."""

from pathlib import Path

from onnxferry.model.folder import ExportedModel, read_model

SELF_TEST_FOLDER = Path(__file__).with_name("self_test_model")


def self_test_model() -> ExportedModel:
    return read_model(SELF_TEST_FOLDER)
