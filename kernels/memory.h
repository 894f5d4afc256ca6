// Owns a set of buffers, made once before the first step, and counts them by what they are for.
// Building against a DryRunBackend gives the plan without the memory.
#pragma once

#include <array>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <vector>

#include "kernels/backend.h"

namespace simclr {

enum class Use : uint8_t { kWeights, kGradients, kOptimizer, kActivations, kLoss, kInput };
inline constexpr std::array<std::string_view, 6> kUseNames = {
    "weights", "gradients", "optimizer", "activations", "loss", "input"};

class Memory {
 public:
  explicit Memory(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }
  int64_t bytes(Use use) const { return bytes_[static_cast<size_t>(use)]; }
  int64_t total_bytes() const { return std::accumulate(bytes_.begin(), bytes_.end(), int64_t{0}); }

  template <class T>
  std::span<T> array(Use use, int64_t count) {
    bytes_[static_cast<size_t>(use)] += count * sizeof(T);
    return keep<T>(backend_.allocate(count * sizeof(T)), count);
  }

  // Of the back end's activation type.
  Tensor tensor(Use use, Shape shape) { return tensor(use, shape, backend_.activation_type()); }
  Tensor tensor(Use use, Shape shape, DType type) {
    return {array<std::byte>(use, shape.elements() * size_of(type)).data(), type, shape};
  }

  // On the host, so not counted.
  template <class T>
  std::span<T> pinned(int64_t count) {
    return keep<T>(backend_.allocate_pinned(count * sizeof(T)), count);
  }

 private:
  template <class T>
  std::span<T> keep(Buffer buffer, size_t count) {
    return {reinterpret_cast<T*>(buffers_.emplace_back(std::move(buffer)).get()), count};
  }

  Backend& backend_;
  std::vector<Buffer> buffers_;
  std::array<int64_t, kUseNames.size()> bytes_{};
};

}  // namespace simclr
