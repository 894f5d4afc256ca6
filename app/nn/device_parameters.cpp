#include "app/nn/device_parameters.h"

namespace simclr {

DeviceParameters::DeviceParameters(Memory& memory, const ParameterStore& store, bool for_training)
    : trained(memory.array<float>(Use::kWeights, store.trained_count())),
      backend_(memory.backend()) {
  if (for_training) gradients = memory.array<float>(Use::kGradients, store.trained_count());
  if (const int64_t count = store.running_count(); count > 0) {
    running = memory.array<float>(Use::kWeights, count);
    if (for_training) discarded_running = memory.array<float>(Use::kWeights, count);
  }
  if (backend_.activation_type() == DType::kF32) return;
  // In rows, because a tensor's dimensions are int.
  const auto rows = static_cast<int>(store.trained_count() / kChannelMultiple);
  low_precision = memory.tensor(Use::kWeights, {rows, 1, 1, kChannelMultiple});
}

void DeviceParameters::upload(const Weights& weights) {
  backend_.upload(std::as_writable_bytes(trained), std::as_bytes(std::span(weights.trained)));
  if (low_precision) backend_.run(Convert{trained, low_precision});
  batches_tracked = weights.batches_tracked;
  if (running.empty()) return;
  backend_.upload(std::as_writable_bytes(running), std::as_bytes(std::span(weights.running)));
  if (!discarded_running.empty()) backend_.run(Zero{std::as_writable_bytes(discarded_running)});
}

Weights DeviceParameters::download(Weights reused) const {
  reused.trained.resize(trained.size());
  reused.running.resize(running.size());
  backend_.download(std::as_writable_bytes(std::span(reused.trained)), std::as_bytes(trained));
  if (!running.empty())
    backend_.download(std::as_writable_bytes(std::span(reused.running)), std::as_bytes(running));
  reused.batches_tracked = batches_tracked;
  return reused;
}

Tensor DeviceParameters::operand(const Slice& slice) const {
  const Tensor flat = low_precision ? low_precision : Tensor{trained.data(), DType::kF32};
  return {flat.as<std::byte>() + slice.offset * size_of(flat.type), flat.type, slice.shape};
}

}  // namespace simclr
