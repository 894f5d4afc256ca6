"""Input that is slower than any step, and the warnings that it gets."""

from driver import BUILD, skip_under_address_sanitizer


def slow_reads(sleep_ms=0, spin_ms=0):
    """The environment in which each image takes this much longer to read."""
    skip_under_address_sanitizer("no other library may be preloaded")
    return {
        "LD_PRELOAD": str(BUILD / "tests/libslow_reads.so"),
        "SLOW_READS_SLEEP_MS": str(sleep_ms),
        "SLOW_READS_SPIN_MS": str(spin_ms),
    }


def input_warnings(stderr):
    return [line for line in stderr.splitlines() if "waited for input" in line]
