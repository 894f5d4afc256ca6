"""--wire: the precision in which gradients travel between ranks."""

import re

from driver import ONE_RAW_STEP, assert_rounded_to_bf16, gradients


def test_bf16_rounds_the_summed_gradients(trainer, tiny):
    for wire in ("fp32", "bf16"):
        trainer(*tiny, *ONE_RAW_STEP, "--bucket-mb", 0.05, "--wire", wire, "--out", wire, ranks=2)
    assert_rounded_to_bf16(gradients("bf16"), gradients("fp32"))


def test_bf16_halves_the_planned_traffic(trainer, tiny):
    def planned_bytes(wire):
        plan = trainer(*tiny, "--wire", wire, "--dry-run", ranks=2).stdout
        return int(re.search(r"gradient all-reduce +\d+ +(\d+)", plan)[1])

    assert planned_bytes("fp32") == 2 * planned_bytes("bf16")
