"""Calls of the Open Inference Protocol, by Triton's own client."""

import threading
from concurrent.futures import ThreadPoolExecutor

import tritonclient.grpc as triton
from servers import eventually
from tritonclient.utils import np_to_triton_dtype


def inputs(**arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def call_through_replacements(address, model, arrays, replacements, check, callers=4):
    """Calls without a pause, while each of `replacements` in turn writes the model's file anew.

    `check` gets each result, and how many replacements its version has behind it.
    """
    versions, lock, done = [], threading.Lock(), threading.Event()

    def caller():
        with triton.InferenceServerClient(address) as client:
            while not done.is_set():
                result = client.infer(model, inputs(**arrays), client_timeout=120)
                version = result.get_response().model_version
                with lock:
                    if version not in versions:
                        versions.append(version)
                check(result, versions.index(version))

    with ThreadPoolExecutor(callers) as pool:
        calls = [pool.submit(caller) for _ in range(callers)]

        def wait_for(count):
            eventually(lambda: len(versions) == count or any(call.done() for call in calls), 120)

        try:
            wait_for(1)
            for count, replace in enumerate(replacements, 2):
                replace()
                wait_for(count)
        finally:
            done.set()
        for call in calls:
            call.result()
    assert len(versions) == 1 + len(replacements)
