// The back end for one NVIDIA GPU. Operations go to one stream, and start_upload to another.
#pragma once

#include <functional>

#include "kernels/backend.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/queue.h"

namespace simclr::cuda {

// The queue can be waiting for another rank, which may have died. While the back end waits for
// it, it calls a watch again and again, and the watch ends the wait by throwing.
using Watch = std::function<void()>;

class CudaBackend final : public Backend {
 public:
  // Makes `gpu` the calling thread's device.
  CudaBackend(const Gpu& gpu, const Target& target);

  cudaStream_t stream() const { return queue_.stream(); }
  const Target& target() const { return queue_.target(); }
  void set_target(const Target& target) { queue_.set_target(target); }
  // Choose before prepare(), since a choice decides how much scratch memory is needed.
  ConvPlans& conv_plans() { return queue_.conv_plans(); }
  // The first bytes of the operations' scratch memory, for a test to spoil.
  std::span<std::byte> scratch(size_t bytes) { return {queue_.scratch(bytes), bytes}; }

  void set_watch(Watch watch) { watch_ = std::move(watch); }
  void wait_for_queue();

  std::string description() const override;
  DType activation_type() const override { return target().type; }

  Buffer allocate(size_t bytes) override { return allocate_on_device(bytes); }
  Buffer allocate_pinned(size_t bytes) override { return allocate_pinned_on_host(bytes); }

  void upload(std::span<std::byte> to, std::span<const std::byte> host) override;
  void download(std::span<std::byte> host, std::span<const std::byte> from) override;
  void start_upload(std::span<std::byte> to, std::span<const std::byte> pinned) override;
  void start_download(std::span<std::byte> pinned, std::span<const std::byte> from) override;
  std::unique_ptr<Event> make_event() override;
  std::function<void()> capture_graph(std::function<void()> work) override;
  void enter_phase(const char* name) override;

  void prepare(const Op& op) override { prepare_scratch(queue_, op); }
  void run(const Op& op) override;

 private:
  Gpu gpu_;
  Queue queue_;
  OwnedStream upload_stream_ = create_stream();
  OwnedEvent uploaded_ = create_event();
  Watch watch_;
  bool is_in_phase_ = false;
};

}  // namespace simclr::cuda
