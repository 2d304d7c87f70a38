"""Times a top-10 search of resident TF-IDF documents, beside sparse_dot_topn in this process.

The server must be on this machine, with as many threads as --threads.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import corpus
import figures
import numpy as np
import scipy.sparse
import sparse_dot_topn
import turns

import matlane

QUERIES = 64
TOP = 10
TARGET = 1.5
TOLERANCE = 1e-5
PEER = "sparse_dot_topn"
LENGTHS = {"short": corpus.QUERY_WORDS, "long": corpus.DOCUMENT_WORDS}
STOP_WORDS = {"kept": True, "dropped": False}


def check(name: str, found: Any, scores: Any) -> None:
    """Each row has the best scores, and at their own documents. Ties may go either way."""
    for query, (ours, exact) in enumerate(zip(found.tocsr(), scores, strict=True)):
        best = np.sort(exact.data)[-TOP:]
        if not (
            np.unique(ours.indices).size == ours.nnz == best.size
            and np.allclose(np.sort(ours.data), best, rtol=0, atol=TOLERANCE)
            and np.allclose(ours.data, exact.toarray()[0, ours.indices], rtol=0, atol=TOLERANCE)
        ):
            raise SystemExit(f"{name} is wrong: query {query} differs from SciPy's product")


def peer_calls(queries: Any, by_word: Any, threads: int) -> dict[str, Callable[[], Any]]:
    """Its function, on documents that are transposed already, and the compiled kernel behind that.

    The function copies the documents' indices on every call. The kernel is not public.
    """
    kernel = partial(sparse_dot_topn.api._core.sp_matmul_topn, density=1.0)
    if threads > 1:
        kernel = partial(sparse_dot_topn.api._core.sp_matmul_topn_mt, n_threads=threads)
    arrays = {
        f"{operand}_{array}": getattr(matrix, array)
        for operand, matrix in (("A", queries), ("B", by_word))
        for array in ("data", "indptr", "indices")
    }
    rows, cols = queries.shape[0], by_word.shape[1]
    return {
        PEER: partial(sparse_dot_topn.sp_matmul_topn, queries, by_word, TOP, n_threads=threads),
        "its kernel alone": lambda: scipy.sparse.csr_matrix(
            kernel(top_n=TOP, nrows=rows, ncols=cols, threshold=None, **arrays), shape=(rows, cols)
        ),
    }


def compare(
    ml: matlane.Client, title: str, queries: Any, by_word: Any, resident: Any, arguments: Any
) -> None:
    def search() -> Any:
        return ml.sparse_matmul(queries, resident, top_k=TOP).to_scipy()

    def note_computing() -> None:
        stats = matlane.last_stats()
        assert stats
        computing.append(stats.compute_seconds)

    scores = queries.astype(np.float64) @ by_word.astype(np.float64)
    peers = peer_calls(queries, by_word, arguments.threads)
    for name, call in {"Matlane": search, **peers}.items():
        check(name, call(), scores)
    computing: list[float] = []
    contenders = {name: turns.back_to_back(call) for name, call in peers.items()}
    ours = turns.back_to_back(search, between=note_computing)
    seconds = turns.medians({"Matlane": ours, **contenders}, arguments.rounds)
    terms = np.diff(by_word.indptr)[queries.indices].sum()
    print(
        f"  {terms / 1e6:.2f} million products; "
        f"the server computes for {statistics.median(computing) * 1e3:.2f} ms"
    )
    work = f"{title}, {queries.nnz / QUERIES:.0f} words a query"
    for name in peers:
        figures.print_comparison(
            work, seconds["Matlane"], name, seconds[name], TARGET if name == PEER else None
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server")
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--queries", nargs="+", choices=LENGTHS, default=LENGTHS)
    parser.add_argument("--stop-words", nargs="+", choices=STOP_WORDS, default=STOP_WORDS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(
        f"The top {TOP} of {arguments.documents:,} documents for {QUERIES} queries, "
        f"in float32, on {arguments.threads} threads"
    )
    figures.print_comparison_heading()
    with matlane.connect(arguments.server) as ml:
        for choice in arguments.stop_words:
            texts = corpus.Corpus(
                arguments.documents, stop_words=STOP_WORDS[choice], seed=arguments.seed
            )
            start = time.perf_counter()
            by_word = texts.documents.T.tocsr()
            transposing = time.perf_counter() - start
            with ml.put(texts.documents.T) as resident:
                start = time.perf_counter()
                ml.sparse_matmul(texts.documents[:1], resident, top_k=TOP)
                print(
                    f"\nStop words {choice}: {by_word.nnz / 1e6:.1f} million entries. Matlane's "
                    f"first call took {(time.perf_counter() - start) * 1e3:.0f} ms, and SciPy's "
                    f"transposition for the peer {transposing * 1e3:.0f} ms."
                )
                for length in arguments.queries:
                    queries = texts.queries(QUERIES, LENGTHS[length])
                    compare(ml, f"Stop words {choice}", queries, by_word, resident, arguments)


if __name__ == "__main__":
    main()
