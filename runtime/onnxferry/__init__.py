"""Run an exported image classifier, or any ONNX file, without torch."""

import logging

from onnxferry.classifier import Classifier
from onnxferry.errors import OnnxFerryError
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.prediction import Failure, Prediction
from onnxferry.session import Session
from onnxferry.system.progress import print_progress

__all__ = ["Classifier", "Failure", "OnnxFerryError", "Prediction", "Preprocessing", "Session", "print_progress"]

logging.getLogger(__name__).addHandler(logging.NullHandler())
