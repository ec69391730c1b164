"""Run an exported image classifier, without torch."""

import logging

from onnxferry.classifier import Classifier
from onnxferry.errors import OnnxFerryError
from onnxferry.prediction import Failure, Prediction
from onnxferry.preprocessing import Preprocessing

__all__ = ["Classifier", "Failure", "OnnxFerryError", "Prediction", "Preprocessing"]

logging.getLogger(__name__).addHandler(logging.NullHandler())
