// NCCL is loaded when it is first needed, so that a CUDA build also starts on a machine without it.
// The tests' stand-in for NCCL defines these too.
#pragma once

#include <optional>
#include <string>

namespace simclr {

// No function of nccl.h may be called unless this gives nothing.
std::optional<std::string> why_no_nccl();

// Such as "NCCL 2.28.9", or "no NCCL".
std::string describe_nccl();

}  // namespace simclr
