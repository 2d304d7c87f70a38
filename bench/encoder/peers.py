"""all-MiniLM-L6-v2 in the caller's process. Each peer maps token ids to the last hidden state."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
import torch.utils.mkldnn
import transformers
from inductor import require_vector_code
from numpy.typing import NDArray
from sentence_encoder import MODEL

Ids: TypeAlias = NDArray[np.int64]
Peer: TypeAlias = Callable[[Ids], Any]

TOLERANCE = 1e-5
# A peer's own rounding is not what is being judged. This shows that it runs the same model.
PEER_TOLERANCE = 1e-4

# What the compilers make, kept between runs.
CACHE = Path(__file__).resolve().parents[2] / "build/encoder"


def sentence(random: np.random.Generator, length: int) -> Ids:
    """[1, length]: random words between [CLS] and [SEP]."""
    return np.array([[101, *random.integers(2000, 30000, length - 2), 102]])


def check(name: str, actual: Any, expected: Any, tolerance: float) -> float:
    if actual.shape != expected.shape:
        raise SystemExit(f"{name} is wrong: its shape is {actual.shape}, not {expected.shape}")
    if not (error := float(np.abs(actual - expected).max())) <= tolerance:
        raise SystemExit(f"{name} is wrong: it is {error:.2g} from PyTorch, past {tolerance:g}")
    return error


class Bert(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        transformers.logging.disable_progress_bar()
        self.model = transformers.AutoModel.from_pretrained(MODEL)
        # It comes after the last hidden state.
        self.model.pooler = None
        self.eval().requires_grad_(False)

    def forward(self, ids: Any, mask: Any = None) -> Any:
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state


def inferring(model: Any) -> Callable[..., Any]:
    def call(*arrays: Ids) -> Any:
        with torch.inference_mode():
            return model(*map(torch.from_numpy, arrays)).numpy()

    return call


def eager() -> Callable[..., Any]:
    """It also takes a mask of the tokens that are not padding."""
    return inferring(Bert())


def eager_with_onednn() -> Callable[..., Any]:
    """The linear layers use oneDNN, which is far faster than MKL on AMD's with AVX-512."""
    bert = Bert()
    for module in list(bert.modules()):
        for name, child in module.named_children():
            if isinstance(child, torch.nn.Linear):
                setattr(module, name, torch.utils.mkldnn.to_mkldnn(child))
    return inferring(bert)


def inductor() -> Peer:
    """Compiled for each exact shape, with the weights frozen so that they are packed once."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(CACHE / "inductor")
    import torch._inductor.config as config

    require_vector_code()
    compiled = inferring(torch.compile(Bert(), dynamic=False, fullgraph=True))
    shapes = set()

    def call(*arrays: Ids) -> Any:
        if (key := (arrays[0].shape, len(arrays))) in shapes:
            return compiled(*arrays)
        shapes.add(key)
        # Dynamo reads this too, so it is no option of compile(), and must not reach other models.
        with config.patch(freezing=True, compile_threads=1):
            return compiled(*arrays)

    return call


def onnx_files() -> tuple[str, str]:
    """The published export, as it is and after ONNX Runtime's optimizer for BERT."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.optimizer import optimize_model

    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimized = CACHE / f"optimized-{onnxruntime.__version__}.onnx"
    if not optimized.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = optimized.with_suffix(".partial.onnx")
        optimize_model(published, "bert").save_model_to_file(str(partial))
        partial.replace(optimized)
    return published, str(optimized)


def onnx_runtime(threads: int) -> dict[str, Peer]:
    import onnxruntime

    published, optimized = onnx_files()

    def load(path: str) -> Peer:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

        def call(ids: Ids) -> Any:
            feed = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            return session.run(["last_hidden_state"], feed)[0]

        return call

    return {"ONNX Runtime": load(published), "ONNX Runtime, optimizer": load(optimized)}
