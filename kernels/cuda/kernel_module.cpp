// Apart from gpu.cpp, because the emulator replaces it.
#include <unistd.h>

#include "kernels/cuda/gpu.h"

namespace simclr::cuda {

bool is_kernel_module_loaded() { return ::access("/proc/driver/nvidia", F_OK) == 0; }

}  // namespace simclr::cuda
