"""gpu-check survives its programs' failures, and its own. The programs here are fakes."""

import os
import re
import shlex
import signal
from pathlib import Path

import pytest
from checks import Result, check, read_archive, start
from servers import eventually

PROGRAMS = """bin/matlane-server bin/matlane bin/compute-sanitizer lib/libmatlane_cuda.so
    gpu/gpu_find_device gpu/gpu_test gpu/gpu_probes gpu/gpu_bench"""


@pytest.fixture
def build(tmp_path):
    for name in PROGRAMS.split():
        path = tmp_path / "build" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(Path(__file__).with_name("fake_program.sh"))
    return tmp_path / "build"


@pytest.fixture(autouse=True)
def _matrices(tmp_path, monkeypatch):
    monkeypatch.setenv("MATLANE_DATA_DIR", str(tmp_path))
    for name in ("cora", "pubmed", "bcsstk13"):
        (tmp_path / f"{name}.mtx").touch()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "the results"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def assert_hang_was_killed(log):
    pid = re.search(r"hanging as (\d+)", log)[1]
    eventually(lambda: not is_running(pid))


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_case_that_fails_or_crashes_costs_only_itself(build, out, jobs):
    arguments = ["--build", build, "--jobs", jobs, "--steps", "suites", "probes"]
    result = check(out, *arguments, CASES="A Fails B Crashes C D E")
    assert result.exit_code == 1
    assert result.verdicts == {"suites": "FAILED", "probes": "passed"}
    assert result.steps["suites"]["detail"] == "5 of 7 cases passed"
    assert result.steps["suites"]["cases"] == {
        "Fake.Fails": "failed",
        "Fake.Crashes": "died of signal 11 (Segmentation fault)",
    }
    assert [path.name[:10] for path in out.iterdir()] == ["gpu-check-"]


def test_a_case_that_hangs_is_killed_and_the_rest_run(build, out):
    arguments = ["--build", build, "--jobs", 1, "--seconds", 9, "--steps", "suites"]
    result = check(out, *arguments, CASES="A Hangs B")
    assert result.steps["suites"]["cases"] == {"Fake.Hangs": "hung for 3 s"}
    assert_hang_was_killed(result.files["suites/shard1-process1.log"])


def test_a_step_that_hangs_leaves_time_for_the_next(build, out):
    arguments = ["--build", build, "--seconds", 6, "--steps", "probes", "bench-sparse"]
    result = check(out, *arguments, CASES="A", PROBES_HANG=1)
    assert result.verdicts == {"matrices": "passed", "probes": "FAILED", "bench-sparse": "passed"}
    assert result.steps["probes"]["detail"] == "probes ran out of time"
    assert_hang_was_killed(result.files["probes/probes.log"])


def test_running_out_of_time_keeps_the_timings_and_names_what_is_left(build, out):
    arguments = ["--build", build, "--seconds", 6, "--steps", "bench-sparse"]
    result = check(out, *arguments, CASES="Times20 Hangs1 Hangs2 Hangs3 Hangs4 Times5")
    assert result.exit_code == 1
    assert [row["peer_us"] for row in result.timings] == ["20.0"]
    assert result.steps["bench-sparse"]["cases"]["Fake.Times5"] == "was not reached"


def test_the_printed_flag_repeats_only_what_failed(build, out, tmp_path):
    steps = ["device", "server", "suites", "probes"]
    first = check(out, "--build", build, "--steps", *steps, CASES="A Fails B", CALLS_FAILED=1)
    flags = shlex.split(re.search("To repeat what did not pass: (.*)", first.output)[1])
    second = check(tmp_path / "again", "--build", build, *flags, CASES="A Fails B")
    assert second.verdicts == {"server": "passed", "suites": "FAILED"}
    assert second.steps["suites"]["detail"] == "0 of 1 cases passed"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_leaves_the_archive_and_no_process(build, out, tmp_path, number):
    arguments = ["--build", build, "--steps", "device", "probes", "bench-dense"]
    process = start(out, *arguments, PROBES_HANG=1, TMPDIR=tmp_path)
    log = eventually(lambda: next(tmp_path.glob("gpu-check-*/logs/probes/probes.log"), None))
    eventually(lambda: "hanging" in log.read_text())
    process.send_signal(number)
    result = Result(process, out)
    assert result.exit_code == 1
    assert result.verdicts == {"device": "passed", "probes": "FAILED", "bench-dense": "NOT RUN"}
    assert_hang_was_killed(result.files["probes/probes.log"])
    assert not list(tmp_path.glob("gpu-check-*"))


def test_sigkill_leaves_what_was_logged_seconds_before(build, out, tmp_path):
    arguments = ["--build", build, "--steps", "bench-sparse"]
    process = start(out, *arguments, CASES="Times20 Hangs", TMPDIR=tmp_path)
    name = "bench-sparse/shard1-process1.log"
    eventually(lambda: list(out.glob("*.gz")) and "hanging" in read_archive(out).get(name, ""))
    process.kill()
    result = Result(process, out)
    os.kill(int(re.search(r"hanging as (\d+)", result.files[name])[1]), signal.SIGKILL)
    assert result.steps["bench-sparse"]["detail"] == "the check was killed during it"
    assert len(result.timings) == 1


def test_a_flooded_log_keeps_its_ends_in_a_small_archive(build, out):
    result = check(out, "--build", build, "--jobs", 1, "--steps", "suites", CASES="Floods A")
    assert result.exit_code == 0
    assert next(out.iterdir()).stat().st_size < 1 << 20
    assert result.files["suites/shard1-process1.log"].endswith("OK ] Fake.A (1 ms)\n")


def test_the_summary_gives_the_geometric_mean_beside_the_target(build, out):
    result = check(
        out, "--build", build, "--steps", "bench-sparse", CASES="Times20 Times5 Times0 TimesX"
    )
    assert result.exit_code == 0
    assert re.search(
        r"Spmm, whole calls +1x, least 0.5x of 2; MISSES 1.3x; 1 had no peer", result.output
    )


def test_no_gpu_ends_the_check_at_once(build, out):
    result = check(out, "--build", build, CARD="no NVIDIA driver", CARD_STATUS=3)
    assert result.exit_code == 1
    assert result.steps["device"]["detail"] == "no usable GPU: no NVIDIA driver"
    assert list(result.verdicts.values()).count("NOT RUN") == len(result.steps) - 1


def test_a_backend_that_fails_to_start_ends_nothing(build, out):
    result = check(out, "--build", build, "--steps", "device", "probes", CARD_STATUS=1)
    assert result.verdicts == {"device": "FAILED", "probes": "passed"}


def test_a_missing_matrix_is_named_whichever_steps_run(build, out, tmp_path):
    (tmp_path / "pubmed.mtx").unlink()
    (tmp_path / "bcsstk13.mtx").unlink()
    steps = ["--build", build, "--steps"]
    result = check(out, *steps, "matrices", "main-job")
    assert result.exit_code == 2
    assert result.verdicts == {"matrices": "NOT RUN", "main-job": "NOT RUN"}
    assert "lacks pubmed.mtx, bcsstk13.mtx" in result.files["summary.txt"]
    result = check(tmp_path / "b", *steps, "bench-sparse", CASES="A")
    assert result.exit_code == 2
    assert "lacks pubmed.mtx, bcsstk13.mtx" in result.files["summary.txt"]


@pytest.mark.parametrize(
    ("variables", "detail"),
    [
        ({"SECONDS_TO_STOP": 1.5}, "15 concurrent calls were right"),
        ({"SERVER_STATUS": 1}, "the server, told to stop, exited with 1"),
        ({"SERVER_SAYS": "route a/b was refused (1 times)"}, "route a/b was refused"),
    ],
)
def test_the_server_may_stop_slowly_but_not_badly(build, out, variables, detail):
    result = check(out, "--build", build, "--steps", "server", **variables)
    assert result.steps["server"]["detail"] == detail
    assert result.exit_code == (0 if "right" in detail else 1)


def test_a_sanitizers_finding_fails_its_step_though_every_case_passes(build, out):
    steps = ["memcheck", "racecheck", "synccheck"]
    path = f"{build}/bin:{os.environ['PATH']}"
    result = check(out, "--build", build, "--steps", *steps, CASES="A B", PATH=path)
    assert list(result.verdicts.values()) == ["passed", "FAILED", "passed"]
    assert "To repeat what did not pass: --steps racecheck\n" in result.output


@pytest.mark.parametrize(
    ("cases", "pick", "exit_code"),
    [("", "suites", 1), ("A", "suites:B*", 1), ("Skips", "suites", 2)],
)
def test_running_nothing_is_no_pass(build, out, cases, pick, exit_code):
    assert check(out, "--build", build, "--steps", pick, CASES=cases).exit_code == exit_code


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--steps", "bench"], "there is no step 'bench'; the steps are device"),
        (["--steps", "probes:A"], "the step probes has no cases"),
        (["--seconds", "nan"], "must be positive"),
        (["--out", "/dev/null/results"], "Not a directory"),
        (["--build", "/dev/null"], "there is no /dev/null/bin/matlane-server"),
    ],
)
def test_a_bad_command_line_is_refused_before_any_step(build, out, arguments, message):
    process = start(out, "--build", build, *arguments)
    assert message in process.communicate()[0]
    assert process.returncode != 0
    assert not out.exists()
