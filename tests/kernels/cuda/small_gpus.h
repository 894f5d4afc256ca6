#pragma once

#include "tests/kernels/cases.h"

namespace simclr::test {

// CUDA back ends with 16-bit activations that plan for at most two multiprocessors, so that a grid
// of a few blocks gets the tiles and the loops of large layers. Each test program defines this.
std::vector<BackendUnderTest> small_gpus_under_test();

// One CUDA back end for each instruction set and type, on which every listed variant is run.
std::vector<BackendUnderTest> variant_gpus_under_test();

}  // namespace simclr::test
