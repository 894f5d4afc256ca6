"""Reading a tuning table and keeping it with a run, which needs no GPU."""

from pathlib import Path

import h5py
from driver import assert_same_run, checkpoints

TABLE = """\
simclr-tuning 1
gpu NVIDIA T4
architecture sm_75
multiprocessors 40
precision fp16
forward 20 16 16 8 8 3 1 mma_128x64 0
wgrad 20 16 16 8 8 3 1 mma_64x128 12
end
"""


def kept_table(run):
    with h5py.File(checkpoints(run)[-1]) as file:
        return file.attrs.get("tuning")


def test_a_bad_table_is_refused_with_its_cause_before_a_run_starts(trainer, tiny):
    for content, cause in [
        ("", "is empty"),
        (TABLE.encode("utf-16"), "line 1: this is not a tuning table, which is UTF-8"),
        (TABLE.replace("tuning 1", "tuning 2"), "reads up to 1"),
        (TABLE.removesuffix("2\nend\n"), "cut short"),
        (TABLE * 2, "line 9: there is more after"),
        (TABLE.replace("T4", "T\0"), "line 2: the table has a zero byte"),
        (TABLE.replace("precision fp16\n", ""), "has no line 'precision'"),
        (TABLE.replace("fp16", "half"), "line 5: the precision is 'half'"),
        (TABLE.replace("x128 12", "x128 -1"), "line 7: splits is '-1'"),
        (TABLE.replace("wgrad 20", "wgrad 99999999999"), "line 7: images is"),
        (TABLE.replace("x64 0", "x64"), "line 6: a row has 10 columns"),
        (TABLE.replace("wgrad", "backward"), "line 7: 'backward' is not one of"),
        (TABLE.replace("wgrad", "forward"), "has a row already"),
    ]:
        Path("t").write_bytes(content if isinstance(content, bytes) else content.encode())
        assert cause in trainer.refuses(*tiny, "--tuning", "t", "--out", "run")
    assert "No such file" in trainer.refuses(*tiny, "--tuning", "gone", "--out", "run")
    assert not Path("run").exists()


def test_the_cpu_keeps_a_table_that_it_does_not_use(trainer, tiny):
    def run(steps, *more):
        return trainer(*tiny, "--max-steps", steps, "--out", "run", *more)

    run(1)
    assert "No such file" in trainer.refuses(*tiny, "--tuning", "gone", "--out", "run")
    Path("t").write_text(TABLE)
    said = run(2, "--tuning", "t")
    assert "From here on the run uses the tuning table t" in said.stdout
    assert "is for NVIDIA T4 (sm_75, 40 multiprocessors) in fp16" in said.stderr
    assert "does not match its checksum" in said.stderr
    clean = kept_table("run")

    # As an editor may save it: none of this changes what the table says.
    *head, first, second, end = clean.splitlines()
    lines = ["\ufeff# mine", *head, second + " # a note", "", "\t".join(first.split()), end]
    Path("t").write_bytes("\r\n".join(lines).encode())
    said = run(3, "--tuning", "t")
    assert "checksum" not in said.stderr and "differs" not in said.stderr
    assert kept_table("run") == clean

    assert "uses no tuning table" in run(4, "--replace-tuning").stdout
    assert kept_table("run") is None
    trainer(*tiny, "--max-steps", 4, "--out", "plain")
    assert_same_run("run", "plain")
