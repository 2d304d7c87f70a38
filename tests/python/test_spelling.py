"""A misspelt name, or a wrong kind of operand, gets an error that names the right one."""

import asyncio
import inspect

import numpy as np
import pytest
import scipy.sparse

import matlane
from matlane._calls.operators import Operators
from matlane._spelling import keywords_of

X = np.eye(2)
SPARSE = scipy.sparse.csr_array(X)


def run(ml, **arguments):
    p = ml.program()
    return p.run(outputs=p.relu(p.input("features")), **arguments)


@pytest.mark.parametrize(
    ("call", "error", "meant"),
    [
        (lambda ml: ml.sum(X, dim=0), TypeError, "axis"),
        (lambda ml: ml.sum(X, keepdim=True), TypeError, "keepdims"),
        (lambda ml: ml.layer_norm(X, eps=1e-5), TypeError, "epsilon"),
        (lambda ml: ml.attention(X, X, X, is_causal=True), TypeError, "causal"),
        (lambda ml: ml.attention(X, X, X, attn_mask=X), TypeError, "bias"),
        (lambda ml: ml.gemm(X, X, transB=True), TypeError, "trans_b"),
        (lambda ml: ml.gemm(X, X, dtype="float32"), TypeError, "dst_dtype"),
        (lambda ml: ml.relu(X, timout=1), TypeError, "timeout"),
        (lambda ml: ml.program().softmax(X, dim=0), TypeError, "axis"),
        (lambda ml: ml.put(X, dtpye="float32"), TypeError, "dtype"),
        (lambda ml: ml.info(deadline=1), TypeError, "timeout"),
        (lambda ml: matlane.connect(server="x:1"), TypeError, "address"),
        (lambda ml: matlane.connect(tokenfile="t"), TypeError, "token_file"),
        (lambda ml: ml.matmul, AttributeError, "gemm"),
        (lambda ml: ml.sparse_atention, AttributeError, "sparse_attention"),
        (lambda ml: ml.program().topk, AttributeError, "top_k"),
        (lambda ml: ml.program().inputs, AttributeError, "input"),
        (lambda ml: ml.sparse_matmul(SPARSE, X, reduce="add"), ValueError, "sum"),
        (lambda ml: ml.gemm(X, X, activation="ReLU"), ValueError, "relu"),
        (lambda ml: ml.convert(X, "crs"), ValueError, "csr"),
        (lambda ml: ml.convert(X, dtype="bf16"), ValueError, "bfloat16"),
        (lambda ml: matlane.packed("bmm1_grad", [1], 1, 1), ValueError, "bmm1_grad."),
        (lambda ml: run(ml, feature=X), ValueError, "features"),
        (lambda ml: run(ml, features=X, priorty=1), ValueError, "priority"),
    ],
)
def test_the_name_that_was_meant(ml, call, error, meant):
    with pytest.raises(error, match=f"did you mean '{meant}'"):
        call(ml)


def test_every_keyword_of_every_operator_is_found_with_a_letter_doubled(ml):
    methods = [name for name in vars(Operators) if not name.startswith("_")]
    assert len(methods) > 60
    for name in methods:
        method = getattr(ml, name)
        parameters = inspect.signature(method).parameters
        required = [x for x in keywords_of(method) if parameters[x].default is inspect._empty]
        for keyword in keywords_of(method):
            wrong = keyword + keyword[-1]
            with pytest.raises(TypeError, match=f"{name}.*'{wrong}'; did you mean '{keyword}'"):
                method(**dict.fromkeys(required, 1), **{wrong: 1})


def test_with_nothing_near_it_all_the_names_are_given(ml):
    with pytest.raises(TypeError, match="the names are x, axis, keep, timeout"):
        ml.softmax(X, zzz=1)
    assert not hasattr(ml, "zzz") and not hasattr(ml, "__array__")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ml: ml.gemm(SPARSE, X), "a is csr.*use sparse_matmul"),
        (lambda ml: ml.gemm(X, ml.put(SPARSE)), "b is csr.*use sparse_matmul"),
        (lambda ml: ml.sparse_matmul(X, X), "a is dense.*use gemm"),
        (lambda ml: ml.sparse_attention(X, X, X, X), "mask is dense.*attention's bias"),
        (lambda ml: ml.attention(X, X, X, bias=SPARSE), "bias is csr.*sparse_attention's mask"),
        (lambda ml: ml.masked_matmul(X, X, X), "mask is dense, but must be sparse; convert"),
        (lambda ml: ml.layer_norm(SPARSE), "x is csr, but must be dense; convert"),
        (lambda ml: ml.gemm(X, {"w": X}), "b is a dict, but must be a tensor"),
        (lambda ml: ml.program().run(outputs=ml.put(X)), "outputs must come from this program"),
    ],
)
def test_the_kind_of_operand_that_is_wanted(ml, call, message):
    with pytest.raises(matlane.InvalidArgument, match=message):
        call(ml)


def test_under_asyncio(address):
    async def main():
        with pytest.raises(TypeError, match="did you mean 'retry_for'"):
            await matlane.aio.connect(address, retryfor=1)
        async with matlane.aio.connect(address) as ml:
            with pytest.raises(TypeError, match="did you mean 'axis'"):
                await ml.sum(X, dim=0)
            with pytest.raises(AttributeError, match="did you mean 'get'"):
                await ml.fetch(X)
            pending = ml.put(X)
            with pytest.raises(matlane.InvalidArgument, match="a coroutine.*await it first"):
                await ml.relu(pending)
            await pending

    asyncio.run(main())
