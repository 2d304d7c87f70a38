"""Errors for a name that is misspelt, or is another library's. They give the right one."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import ParamSpec, TypeVar

from ._errors import InvalidArgument

P = ParamSpec("P")
T = TypeVar("T")

# Each line has names for one thing, here and in NumPy, SciPy, PyTorch and PyG.
_SYNONYMS = [
    line.split()
    for line in """
    axis axes dim dims
    keepdims keepdim
    epsilon eps
    shape size newshape dim_size num_segments
    x a input tensor src
    b other mat2 exponent
    index indices
    stop end
    min a_min
    max a_max amax
    min amin
    dtype dst_dtype out_dtype
    layout format
    q query
    k key
    v value
    heads head_num num_heads n_heads nhead
    causal is_causal
    mask bias attn_mask attention_mask
    key_keep key_padding_mask
    attn_keep attn_mask
    p dropout dropout_p rate
    weight gamma
    edges edge_index
    reduce aggr reduction
    top_k topk k
    timeout deadline
    address server host target url
    threads num_threads
    outputs output
    sum add
    mean avg average
    silu swish
    float16 half fp16
    bfloat16 bf16
    float32 float single fp32
    float64 double fp64
    int64 long int
    gemm matmul mm bmm dot linear addmm
    sparse_matmul spmm spmv spgemm
    masked_matmul sddmm sampled_addmm
    attention scaled_dot_product_attention sdpa
    permute_dims transpose permute swapaxes
    concat cat concatenate
    take index_select embedding gather
    segment_reduce scatter scatter_add scatter_reduce
    convert astype cast to to_dense to_sparse
    broadcast_to expand
    reshape view flatten squeeze unsqueeze
    slice narrow
    clip clamp
    relu leaky_relu
    subtract sub
    multiply mul
    divide div true_divide
    negative neg
    pow power
    put upload
    get download fetch
    """.strip().splitlines()
]
# More names than this are not listed.
_MOST_LISTED = 40


def closest(wrong: object, known: Collection[str]) -> str | None:
    """The known name that was probably meant."""
    word = str(wrong).lower().replace("-", "_")
    synonyms = [name for group in _SYNONYMS if word in group for name in group]
    by_word = {name.lower(): name for name in known}
    guesses = [word, *synonyms, *difflib.get_close_matches(word, by_word, 1, 0.65)]
    return next((by_word[guess] for guess in guesses if guess in by_word), None)


def suggestion(wrong: object, known: Collection[str]) -> str:
    """The end of a message about `wrong`: the name that was probably meant, or else all of them."""
    if meant := closest(wrong, known):
        return f"; did you mean {meant!r}?"
    return f"; the names are {', '.join(known)}" if 0 < len(known) <= _MOST_LISTED else ""


def check_keywords(where: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raises TypeError, as Python does. `where` is such as "connect()"."""
    for name in given:
        if name not in known:
            raise TypeError(
                f"{where} got an unexpected keyword argument {name!r}{suggestion(name, known)}"
            )


def check_choice(what: str, value: object, known: Collection[str]) -> None:
    if not (isinstance(value, str) and value in known):
        hint = f"; did you mean {meant!r}?" if (meant := closest(value, known)) else ""
        raise InvalidArgument(f"{what} is {value!r}, but must be one of {', '.join(known)}{hint}")


def keywords_of(function: Callable[..., object]) -> list[str]:
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]


def suggests_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Applies `check_keywords` to the calls of a function that has no `**keywords`."""
    known = keywords_of(function)

    @functools.wraps(function)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        check_keywords(f"{function.__name__}()", keywords, known)
        return function(*arguments, **keywords)

    # Python 3.12 and later can be told that it still gives a coroutine.
    if inspect.iscoroutinefunction(function) and hasattr(inspect, "markcoroutinefunction"):
        inspect.markcoroutinefunction(wrapper)
    return wrapper


def missing_attribute(owner: object, name: str) -> AttributeError:
    """For a `__getattr__` to raise."""
    public = [] if name.startswith("_") else [n for n in dir(owner) if not n.startswith("_")]
    hint = f"; did you mean {meant!r}?" if (meant := closest(name, public)) else ""
    # Given the name, Python adds no guess of its own.
    return AttributeError(f"{type(owner).__name__} has no attribute {name!r}{hint}", name=name)
