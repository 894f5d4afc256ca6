"""A communication library that returns wrong values is caught before the first step."""

import re

import pytest
from driver import only_error, rows
from emulator import machine


def failure_of(gpu, *options, ranks=2, **settings):
    job = {"ranks": ranks, "env": machine(**settings), "status": 1, "timeout": 120}
    result = gpu(*options, "--precision", "fp32", "--max-steps", 1, "--out", "run", **job)
    assert not rows("run")
    return only_error(result)


@pytest.mark.parametrize(
    ("wrong", "options", "named"),
    [
        ("all-gather direct", [], r"all-gather of \d+ fp32 values"),
        ("all-gather replayed", [], r"all-gather of \d+ fp32 values, replayed from a CUDA graph,"),
        ("broadcast direct", ["--eager"], r"all-gather of \d+ fp32 values in unequal parts"),
        ("fp32 captured", [], r"all-reduce of \d+ fp32 gradients, captured in a CUDA graph,"),
        ("fp64 direct", [], r"all-reduce of \d+ fp64 values"),
        ("bf16 direct", ["--wire", "bf16"], r"all-reduce of \d+ bf16 gradients"),
    ],
)
def test_the_collective_and_the_rank_are_named(gpu, small, per_rank, wrong, options, named):
    per_rank(f'[ "$rank" != 0 ] || export CUDA_ON_CPU_WRONG_COLLECTIVE="{wrong}"')
    message = failure_of(gpu, *small, *options)
    assert re.search(f"the {named} failed its check on rank 0 of 2: rank 0 on .* got", message)
    assert ("--eager" in message) == ("direct" not in wrong)


def test_the_sums_within_one_node(gpu, small, per_rank):
    per_rank('[ "$rank" -lt 2 ] || export CUDA_ON_CPU_WRONG_COLLECTIVE="node direct"')
    message = failure_of(gpu, *small, "--sync-bn", "node", ranks=4, ranks_per_node=2)
    assert "fp64 values within a node failed its check on ranks 2, 3 of 4" in message


def test_a_fault_of_graphs_does_not_stop_an_eager_job(gpu, small):
    options = [*small, "--eager", "--precision", "fp32", "--max-steps", 0]
    gpu(*options, ranks=2, env=machine(wrong_collective="fp32 captured"))


def test_mpi_is_checked_for_the_cpu_back_end(gpu, small):
    message = failure_of(gpu, *small, "--device", "cpu", ranks=3, wrong_collective="MPI_Allgatherv")
    assert re.search("all-gather of .* failed its check on ranks 0, 1, 2 of 3", message)
    assert "for value 0, which rank 0 sent" in message
