#pragma once

#include <cstdlib>
#include <string>

namespace cuda_on_cpu {

// The variable CUDA_ON_CPU_<name>, through which a test sets up the program that it starts.
inline std::string from_environment(const std::string& name, const std::string& otherwise = "") {
  const char* value = std::getenv(("CUDA_ON_CPU_" + name).c_str());
  return value != nullptr ? value : otherwise;
}

}  // namespace cuda_on_cpu
