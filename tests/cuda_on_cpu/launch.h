// Kernels as the run time knows them. launch.cpp has its functions that take a kernel.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <tuple>
#include <utility>

namespace cuda_on_cpu {

// The host compiler has no attribute that carries numbers to run time, except for the count of
// no-ops at a function's entry. So __launch_bounds__ becomes this many of those.
inline constexpr int kNoOpsPerBlock = 33;  // more than a block has warps
constexpr int no_ops_for_launch_bounds(int threads, int blocks = 0) {
  return threads / 32 + kNoOpsPerBlock * blocks;
}

// Copies a launch's arguments, and returns the call of the kernel with them.
using Binder = std::function<void()> (*)(const void* kernel, void** arguments);

void register_kernel(const void* kernel, const char* description, Binder bind);

template <class... Parameters, size_t... kIndex>
std::tuple<Parameters...> copy_arguments(void** arguments, std::index_sequence<kIndex...>) {
  return {*static_cast<Parameters*>(arguments[kIndex])...};
}

template <class... Parameters>
Binder binder_for(void (*)(Parameters...)) {
  return [](const void* address, void** arguments) -> std::function<void()> {
    const auto kernel = reinterpret_cast<void (*)(Parameters...)>(const_cast<void*>(address));
    const auto values =
        copy_arguments<Parameters...>(arguments, std::index_sequence_for<Parameters...>{});
    return [kernel, values] { std::apply(kernel, values); };
  };
}

template <auto kKernel>
auto registered() {
  register_kernel(reinterpret_cast<const void*>(kKernel), __PRETTY_FUNCTION__, binder_for(kKernel));
  return kKernel;
}

// Initialised before main() for each kernel that some code can launch, whether or not it does.
template <auto kKernel>
inline const auto kRegistered = registered<kKernel>();

}  // namespace cuda_on_cpu
