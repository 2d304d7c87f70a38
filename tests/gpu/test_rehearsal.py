"""gpu-check's real programs on the emulation, with faults planted in it."""

import re

from checks import needs_cuda_build, rehearse

pytestmark = needs_cuda_build

SUM = "Gpu/BackendTest.Sum/own"
GATHER = "Gpu/BackendTest.Gather/own"


def test_each_kind_of_step_passes(tmp_path):
    steps = ["device", f"suites:{SUM}", "probes", "bench-dense:*Gemm_float32*"]
    result = rehearse(tmp_path / "out", *steps, "bench-pytorch:*_float32_window")
    assert {step for step, verdict in result.verdicts.items() if verdict != "passed"} <= {
        "matrices"
    }
    assert "Emulated GPU" in result.steps["device"]["detail"]
    assert {row["way"] for row in result.timings} == {
        "whole calls",
        "kernels",
        "resident",
        "sent and fetched",
    }
    assert all(row["peer"] for row in result.timings)


def test_the_rows_beside_fused_attention_pyg_and_many_processes_have_their_targets(tmp_path):
    picks = [f"bench-attention:*.{name}" for name in ("window*_float16", "graph*_gat")]
    result = rehearse(tmp_path / "out", "bench-clients", *picks)
    assert set(result.verdicts.values()) == {"passed"}
    assert {(row["group"], row["way"], row["target"]) for row in result.timings if row["peer"]} == {
        ("16 clients of one encoder", "a sentence", "3"),
        ("16 clients of one encoder", "the card's MiB", "4"),
        ("window attention beside PyTorch", "resident", "0.7"),
        ("graph attention beside PyTorch", "resident", "3"),
        ("graph attention beside PyTorch", "sent and fetched", "0"),
    }
    log = result.files["bench-attention/shard1-process1.log"]
    for peer in ("scaled_dot_product_attention", "FlexAttention", "PyG", "compiled PyG"):
        assert f"peer {peer} takes" in log


def test_the_libraries_are_found_in_pytorchs_wheels(tmp_path):
    log = rehearse(tmp_path / "first", "device").files["device/libraries.log"]
    wheels = tmp_path / "site/nvidia/cu13/lib"
    wheels.mkdir(parents=True)
    for name, path in re.findall(r"(lib(?:cu|nv)\S+) => (\S+)", log):
        (wheels / name).symlink_to(path)
    places = {"CUDA_HOME": tmp_path, "PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": ""}
    result = rehearse(tmp_path / "second", "device", PYTHONPATH=tmp_path / "site", **places)
    assert result.exit_code == 0
    for name in ("libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcusparse.so.12"):
        assert f"=> {wheels / name} " in result.files["device/libraries.log"]


def test_a_poisoned_card_costs_one_contest(tmp_path):
    picks = [f"bench-sparse:*.{name}_float32_window_width_8" for name in ("Sddmm", "Spmm")]
    result = rehearse(tmp_path / "out", *picks, faults="cusparseSDDMM=poison")
    assert list(result.steps["bench-sparse"]["cases"]) == ["Sparse.Sddmm_float32_window_width_8"]
    assert {row["group"] for row in result.timings} == {"Spmm float32"}


def test_a_wrong_result_is_not_timed_and_the_benchmark_goes_on(tmp_path):
    picks = ["bench-bandwidth:*.Map_float32_relu", "bench-dense:*.Gemm_float32_*"]
    result = rehearse(
        tmp_path / "out",
        *picks,
        "bench-dense:*.Reproducible_Gemm_float32_*",
        "bench-dense:*.Gemm_float16_*",
        faults="launch=drop",
    )
    assert result.verdicts == {"bench-dense": "FAILED", "bench-bandwidth": "FAILED"}
    assert "but the CPU backend gives" in result.files["bench-dense/shard1-process1.log"]
    assert [row["case"][:7] for row in result.timings] == ["float32", "float16"]


def test_a_refusal_fails_the_suites_and_the_server_though_results_are_right(tmp_path):
    test = "Gpu/BackendTest.HalfSumsAreKeptInFloat32/own"
    picks = ["server", f"suites:{test}", f"suites:{GATHER}"]
    result = rehearse(tmp_path / "out", *picks, faults="cublasGemmStridedBatchedEx=15")
    assert result.steps["suites"]["cases"] == {test: "failed"}
    assert re.match(r"route cublas_strided/\w+ was refused", result.steps["server"]["detail"])
