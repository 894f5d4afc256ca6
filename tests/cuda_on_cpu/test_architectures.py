"""A build for one architecture, started on a GPU of another."""

from emulator import machine


def test_a_build_for_turing_is_refused_on_ampere_with_the_cure(gpu, tiny):
    env = machine(capability=80, built_for=75)
    error = gpu.refuses(*tiny, env=env)
    assert "rebuild with -DCMAKE_CUDA_ARCHITECTURES=80, or use --precision fp16" in error
    assert "fp16" in gpu("doctor", "--precision", "fp16", env=env).stdout
