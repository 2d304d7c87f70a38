"""The model that Triton serves: the products of a dynamic batch, in one call of NumPy."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        pairs = np.concatenate([request.inputs()[0].as_numpy() for request in requests])
        products = pairs[:, :1] @ pairs[:, 1:]
        return [triton.InferenceResponse([triton.Tensor("y", y)]) for y in products]
