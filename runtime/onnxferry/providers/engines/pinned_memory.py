"""Page-locked host memory, which a GPU reads directly. ONNX Runtime has no Python call for it."""

import ctypes
import logging
import sys
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_VISIBLE_TO_ALL_CONTEXTS = 1

_log = logging.getLogger(__name__)


def pinned_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A zeroed array, pinned if the driver agrees. Call it once this thread has opened a CUDA session."""
    array = np.zeros(shape, dtype)
    address = ctypes.c_void_p(array.ctypes.data)
    try:
        driver = ctypes.CDLL(_DRIVER)
        status = driver.cuMemHostRegister_v2(address, ctypes.c_size_t(array.nbytes), _VISIBLE_TO_ALL_CONTEXTS)
    except OSError as error:
        status = error
    if status:
        _log.info("Uploads will be slower, since memory could not be pinned: %s", status)
    else:
        weakref.finalize(array, driver.cuMemHostUnregister, address)
    return array
