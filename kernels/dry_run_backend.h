// A back end that allocates nothing and runs nothing. Building a model on it gives the memory plan,
// and running one shows each operation to `observe`. Its pointers must never be dereferenced.
#pragma once

#include "kernels/backend.h"

namespace simclr {

class DryRunBackend final : public Backend {
 public:
  explicit DryRunBackend(
      DType type, std::function<void(const Op&)> observe = [](const Op&) {})
      : type_(type), observe_(std::move(observe)) {}

  // One that prepares `real` for each operation that it is given.
  static DryRunBackend preparing(Backend& real) {
    return DryRunBackend(real.activation_type(), [&real](const Op& op) { real.prepare(op); });
  }

  std::string description() const override { return "dry run"; }
  DType activation_type() const override { return type_; }

  Buffer allocate(size_t /*bytes*/) override {
    return {&nowhere_, [](std::byte*) {}};
  }
  Buffer allocate_pinned(size_t bytes) override { return allocate(bytes); }
  void upload(std::span<std::byte>, std::span<const std::byte>) override {}
  void download(std::span<std::byte>, std::span<const std::byte>) override {}
  void start_upload(std::span<std::byte>, std::span<const std::byte>) override {}
  void start_download(std::span<std::byte>, std::span<const std::byte>) override {}
  std::unique_ptr<Event> make_event() override { return std::make_unique<FinishedEvent>(); }

  void prepare(const Op& /*op*/) override {}
  void run(const Op& op) override { observe_(op); }

 private:
  DType type_;
  std::function<void(const Op&)> observe_;
  alignas(64) std::byte nowhere_{};
};

}  // namespace simclr
