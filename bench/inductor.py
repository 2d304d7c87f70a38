"""Makes sure that PyTorch's compiler, as a peer, uses the processor's vectors."""

import ctypes
import ctypes.util

import torch
from torch._inductor import cpu_vec_isa


def require_vector_code() -> None:
    """To be called before anything is compiled.

    conda-forge's PyTorch leaves SLEEF out when it links generated code. Its trial of vector code
    then fails to load, and it quietly falls back to scalar code.
    """
    if sleef := ctypes.util.find_library("sleef"):
        ctypes.CDLL(sleef, ctypes.RTLD_GLOBAL)
        torch._inductor.config.cpp.vec_isa_ok = True
    if not cpu_vec_isa.pick_vec_isa():
        raise SystemExit("Inductor would compile scalar code, and so be no fair peer")
