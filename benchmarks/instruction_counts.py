#!/usr/bin/env python3
"""Counts the instructions of the convolution kernels in compiled code. It needs no GPU.

The unit of work is one mma.m16n8k16, and a warp's share of a wgmma counts as the same arithmetic.
The counts are static: they include branches that a given launch does not take.
cuobjdump, nvdisasm and c++filt must be on the PATH.
"""

import argparse
import re
import subprocess
from dataclasses import dataclass

# In the order of TileKind in kernels/cuda/conv/plan.h.
TILES = ["128x128", "256x64", "128x64", "64x128", "256x128"]


@dataclass
class Instruction:
    address: int
    text: str

    def mmas(self) -> int:
        if wgmma := re.search(r"HGMMA\.64x(\d+)x16", self.text):
            return int(wgmma[1]) // 8
        return int("HMMA.16816" in self.text)


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def variant_of(kernel: str) -> str | None:
    """The pass and the variant of a bf16 convolution kernel, from its C++ name."""
    if "Bf16" not in kernel:
        return None
    if "conv_patch_weight_gradient_kernel" in kernel:
        return "wgrad | `patch_3x3`"
    if re.search(r"conv_patch_kernel.*ForwardMode", kernel):
        return "forward | `patch_3x3`"
    resident = "`patch_3x3`" if "conv_patch_kernel" in kernel else "`persistent_1x1`"
    if mode := re.search(r"ForwardMode<[^,]*, (\w+)>", kernel):
        return f"forward | `persistent_1x1`, {'training' if mode[1] == 'true' else 'inference'}"
    if mode := re.search(r"InputGradientMode<[^,]*, (\d)>", kernel):
        return f"dgrad | {resident}, batch norms read: {mode[1]}"
    tile = re.search(r"TileKind\)(\d)", kernel)
    if tile is None:
        return None
    variant = f"`{'wgmma' if 'Wgmma' in kernel else 'mma'}_{TILES[int(tile[1])]}`"
    for name, pattern in [
        ("forward", r"conv_(wgmma_)?gather_kernel.*ForwardEpilogue"),
        ("dgrad", r"conv_(wgmma_)?gather_kernel.*ReluBackwardEpilogue"),
        ("wgrad", r"conv_(wgmma_)?weight_gradient_kernel"),
        ("linear", r"linear_(wg)?mma_kernel.*LinearEpilogue"),
        ("dlinear", r"linear_(wg)?mma_kernel.*LinearGradientEpilogue"),
    ]:
        if re.search(pattern, kernel):
            return f"{name} | {variant}"
    return None


def loops_with_mmas(code: list[Instruction]) -> list[list[Instruction]]:
    loops = []
    for last in code:
        if branch := re.search(r"\bBRA\b.*0x([0-9a-f]+)", last.text):
            loop = [i for i in code if int(branch[1], 16) <= i.address <= last.address]
            # After the kernel's last exit, cold code jumps back into it.
            if any(i.mmas() for i in loop) and not any(i.text == "EXIT" for i in loop):
                loops.append(loop)
    return loops


def row(variant: str, code: list[Instruction]) -> str:
    loops = loops_with_mmas(code)
    step = min((loop for loop in loops if any("LDGSTS" in i.text for i in loop)), key=len)
    if "patch" in variant:
        # Its one loop takes a whole tile. The step is the stretch that holds the products.
        products = [i.address for i in step if i.mmas()]
        first = min(i.address for i in step if "LDSM" in i.text)
        step = [i for i in step if first <= i.address <= products[-1]]
    mmas = sum(i.mmas() for i in step)
    if "persistent" in variant or "patch" in variant:
        rest = len(max(loops, key=len)) - len(step)
    else:
        rest = len(code) - sum(map(len, loops))
    return f"| {variant} | {len(step)} | {mmas} | {len(step) / mmas:.1f} | {rest} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="such as build/trainer")
    parser.add_argument("--arch", default="sm_90a", help="default: %(default)s")
    arguments = parser.parse_args()
    rows = []
    listing = output("cuobjdump", "-sass", "-arch", arguments.arch, arguments.binary)
    for function in listing.split("Function : ")[1:]:
        variant = variant_of(output("c++filt", function.split()[0]))
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", function)
        code = [Instruction(int(address, 16), text) for address, text in lines if text != "NOP"]
        if variant and any(i.mmas() for i in code):
            rows.append(row(variant, code))
    if not rows:
        parser.error(f"{arguments.binary} has no bf16 convolution kernels for {arguments.arch}")
    print("| Pass | Variant | Instructions per step | MMAs per step | Per MMA | Others per tile |")
    print("|---|---|---|---|---|---|")
    print("\n".join(sorted(rows)))


if __name__ == "__main__":
    main()
