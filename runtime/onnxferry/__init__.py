"""Run an exported image classifier, without torch."""

import logging

from onnxferry.classifier import Classifier
from onnxferry.errors import OnnxFerryError
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.prediction import Failure, Prediction

__all__ = ["Classifier", "Failure", "OnnxFerryError", "Prediction", "Preprocessing"]

logging.getLogger(__name__).addHandler(logging.NullHandler())
