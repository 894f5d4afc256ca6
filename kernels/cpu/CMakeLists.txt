simclr_add_layer(simclr_cpu USES simclr_kernels PRIVATE hwy::hwy Threads::Threads fmt::fmt)

# Built for AVX-512, AVX2, NEON and plain scalars. The kernels keep vectors in arrays, which the
# sizeless ones of SVE and RISC-V cannot be.
target_compile_definitions(simclr_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

# These let loops with selects and square roots vectorise. NaN and infinity keep their meaning.
target_compile_options(simclr_cpu PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math)
set_source_files_properties(augment.cpp PROPERTIES COMPILE_OPTIONS -O3)

# Highway compiles a source by including it again, and each kernel names its own block sizes.
set_target_properties(simclr_cpu PROPERTIES UNITY_BUILD OFF)
