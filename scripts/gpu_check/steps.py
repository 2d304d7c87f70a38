"""The steps, in the order in which they run."""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import platform
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from . import layout
from .cases import CaseRun, parse_listing
from .context import Context, Outcome, Verdict
from .machine import find_tool
from .process import Failure, Process

# gpu_find_device's exit code on a machine that has no card to use.
NO_CARD = 3


class NoGpu(Failure):
    """No later step could run either."""


class Lacking(Exception):
    """The step cannot run without what this names."""


def need_modules(*names: str) -> None:
    for name in names:
        try:
            found = importlib.util.find_spec(name) is not None
        except ModuleNotFoundError:
            found = False
        if not found:
            raise Lacking(f"{sys.executable} lacks {name}; PYTHON names another interpreter")


def device(context: Context) -> Outcome:
    machine = context.machine
    (context.logs / "machine.log").write_text(f"{platform.platform()}\nPython {sys.version}\n")
    if smi := find_tool("nvidia-smi"):
        with context.start("nvidia-smi", [smi]) as process:
            process.wait(context.deadline.within(15))
    libraries = context.run("libraries", machine.list_libraries(layout.BENCH))
    if missing := [line.split()[0] for line in libraries.splitlines() if "=> not found" in line]:
        places = "LD_LIBRARY_PATH, CUDA_HOME or PyTorch's wheels"
        raise NoGpu(f"no usable GPU: {', '.join(missing)} not found in {places}")
    # The first load of the libraries comes from a cold disk.
    with context.start("backend", machine.command(layout.FIND_DEVICE)) as process:
        problem = process.wait(context.deadline)
        answer = process.output().strip().rpartition("\n")[2]
        if process.exit_code == NO_CARD:
            raise NoGpu(f"no usable GPU: {answer}")
    if problem:
        raise Failure(f"the backend {problem}: {answer}")
    return Outcome(Verdict.PASSED, answer)


def matrices(context: Context) -> Outcome:
    if notice := layout.missing_matrices(context.data):
        raise Lacking(notice)
    return Outcome(Verdict.PASSED, ", ".join(layout.MATRICES))


def main_job(context: Context) -> Outcome:
    graph = context.data / "pubmed.mtx"
    if not graph.is_file():
        raise Lacking(f"there is no {graph}")
    need_modules("scipy")
    with context.server("server") as address:
        cli = context.machine.command(layout.CLI, "--server", address)
        context.run("job", [sys.executable, str(layout.SOURCE / layout.MAIN_JOB), str(graph), *cli])
    return Outcome(Verdict.PASSED, "three operators on pubmed agree with SciPy")


def server(context: Context) -> Outcome:
    loads = {
        "gemm": ["--streamed", "--callers", "64"],
        "resident-gemm": ["--resident", "--dtype", "float16", "--callers", "8"],
        "sparse-matmul": ["--density", "0.1", "--callers", "8"],
    }
    calls = 0
    with context.server("server") as address:
        for name, flags in loads.items():
            load = ["--server", address, "load-test", "--duration", "1s", "--timeout", "60s"]
            output = context.run(name, context.machine.command(layout.CLI, *load, "--json", *flags))
            report = json.loads(output.splitlines()[-1])
            if report["failed"]:
                raise Failure(f"{name} had errors: {report['errors']}")
            calls += report["succeeded"]
    return Outcome(Verdict.PASSED, f"{calls} concurrent calls were right")


def run_googletest(
    context: Context, command: list[str], only: str, jobs: int, tool: tuple[str, ...] = ()
) -> Outcome:
    listing = context.run("listing", [*command, "--gtest_list_tests", f"--gtest_filter={only}"])

    def launch(log: str, names: list[str]) -> Process:
        flags = ["--gtest_fail_fast", f"--gtest_filter={':'.join(names)}"]
        return context.start(log, [*tool, *command, *flags])

    return CaseRun(context, launch).run(parse_listing(listing), jobs)


def suites(context: Context) -> Outcome:
    return run_googletest(context, context.machine.command(layout.TESTS), "*", context.jobs)


def probes(context: Context) -> Outcome:
    context.run("probes", context.machine.command(layout.PROBES))
    return Outcome(Verdict.PASSED, "the answers are in probes/probes.log")


def bench_arguments(context: Context) -> list[str | Path]:
    return [context.data, "--tiny"] if context.machine.rehearsal else [context.data]


def bench(suite: str, context: Context) -> Outcome:
    command = context.machine.command(layout.BENCH, *bench_arguments(context))
    return run_googletest(context, command, f"{suite}.*", jobs=1)


def torch_device(context: Context) -> list[str]:
    return ["--device", "cpu" if context.machine.rehearsal else "cuda"]


def bench_pytorch(context: Context, flags: tuple[str, ...] = ()) -> Outcome:
    need_modules("torch", "scipy", "grpc", "google.protobuf")
    command = [sys.executable, str(layout.SOURCE / layout.PYTORCH_BENCH)]
    command += map(str, bench_arguments(context))
    command += [*torch_device(context), *flags]

    @contextlib.contextmanager
    def launch(log: str, names: list[str]) -> Iterator[Process]:
        with (
            context.server(f"{log}-server") as address,
            context.start(log, [*command, "--server", address, "--cases", *names]) as process,
        ):
            yield process

    names = parse_listing(context.run("listing", [*command, "--list"]))
    return CaseRun(context, launch).run(names, jobs=1)


def bench_clients(context: Context) -> Outcome:
    need_modules("torch", "grpc", "google.protobuf")
    command = [sys.executable, str(layout.SOURCE / layout.CLIENTS_BENCH), *torch_device(context)]
    command += ["--tiny"] if context.machine.rehearsal else []
    free_bytes = context.run("idle-card", command).split()[-1]
    with context.server("server") as address:
        context.run("clients", [*command, "--server", address, "--free-bytes", free_bytes])
    return Outcome(Verdict.PASSED, "every process's result agrees with float64")


def sanitize(tool: str, context: Context) -> Outcome:
    sanitizer = find_tool("compute-sanitizer")
    if sanitizer is None:
        raise Lacking("compute-sanitizer is not installed")
    # Matlane's kernels are all named Entry. The libraries' run unchecked.
    flags = ("--error-exitcode", "1", "--target-processes", "all", "--kernel-name", "kns=Entry")
    command = context.machine.command(layout.TESTS)
    only = "*BackendTest*/own:-*Large*:*Than*:*KeepsLongSums*:*OverManyBlocks*:*SeveralSlices*"
    return run_googletest(context, command, only, context.jobs, (sanitizer, "--tool", tool, *flags))


@dataclasses.dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[Context], Outcome]
    # Its claim on the time, against the other steps'.
    share: int
    has_cases: bool = False
    uses_matrices: bool = False
    # Whether the emulation can stand in for the card.
    rehearsed: bool = True


STEPS = [
    Step("device", device, 50),
    Step("matrices", matrices, 1),
    Step("main-job", main_job, 25),
    Step("server", server, 25),
    Step("suites", suites, 90, has_cases=True),
    Step("probes", probes, 25),
    Step(
        "bench-sparse", functools.partial(bench, "Sparse"), 60, has_cases=True, uses_matrices=True
    ),
    Step("bench-dense", functools.partial(bench, "Dense"), 25, has_cases=True),
    Step("bench-bandwidth", functools.partial(bench, "Bandwidth"), 25, has_cases=True),
    Step("bench-clients", bench_clients, 60),
    Step(
        "bench-attention",
        functools.partial(bench_pytorch, flags=("--attention",)),
        70,
        has_cases=True,
    ),
    Step("bench-pytorch", bench_pytorch, 60, has_cases=True, uses_matrices=True),
    *(
        Step(tool, functools.partial(sanitize, tool), 30, has_cases=True, rehearsed=False)
        for tool in ("memcheck", "racecheck", "synccheck")
    ),
]
