"""A model that Triton serves: a dynamic batch of sentences, in one call of ONNX Runtime."""

import json
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        parameters = json.loads(arguments["model_config"])["parameters"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(parameters["threads"]["string_value"])
        self._session = onnxruntime.InferenceSession(
            parameters["path"]["string_value"], options, ["CPUExecutionProvider"]
        )

    def execute(self, requests: list[Any]) -> list[Any]:
        sentences = [request.inputs()[0].as_numpy()[0] for request in requests]
        ids = np.zeros((len(sentences), max(map(len, sentences))), np.int64)
        mask, types = ids.copy(), ids.copy()
        for i, sentence in enumerate(sentences):
            ids[i, : len(sentence)], mask[i, : len(sentence)] = sentence, 1
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        [states] = self._session.run(["last_hidden_state"], feed)
        return [
            triton.InferenceResponse([triton.Tensor("output", states[i : i + 1, : len(sentence)])])
            for i, sentence in enumerate(sentences)
        ]
