#include "kernels/cuda/cuda_backend.h"

#include <nvtx3/nvToolsExt.h>

#include <stdexcept>
#include <thread>
#include <utility>

#include "kernels/cuda/graph.h"

namespace simclr::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(cudaStream_t stream) : stream_(stream) {}

  void record() override { check(cudaEventRecord(event_.get(), stream_), "recording an event"); }
  bool done() override { return has_finished(cudaEventQuery(event_.get())); }

  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).event_.get(),
                               event_.get()),
          "reading a timer");
    return milliseconds / 1000.0;
  }

 private:
  cudaStream_t stream_;
  OwnedEvent event_ = create_event(cudaEventDefault);
};

Gpu made_current(const Gpu& gpu) {
  check(cudaSetDevice(gpu.index), "selecting the GPU");
  return gpu;
}

void start_copy(std::span<std::byte> to, std::span<const std::byte> from, cudaMemcpyKind kind,
                cudaStream_t stream) {
  if (to.size() < from.size()) throw std::invalid_argument("a copy is larger than its destination");
  if (from.empty()) return;
  check(cudaMemcpyAsync(to.data(), from.data(), from.size(), kind, stream), "copying memory");
}

}  // namespace

CudaBackend::CudaBackend(const Gpu& gpu, const Target& target)
    : gpu_(made_current(gpu)), queue_(target) {}

void CudaBackend::wait_for_queue() {
  while (!has_finished(cudaStreamQuery(stream()))) {
    if (watch_) watch_();
    std::this_thread::yield();
  }
}

std::string CudaBackend::description() const {
  const DType type = activation_type();
  const char* precision = type == DType::kF32 ? "fp32" : (type == DType::kF16 ? "fp16" : "bf16");
  return gpu_.name + " (sm_" + std::to_string(gpu_.capability) + ", " +
         std::to_string(gpu_.memory_bytes >> 20) + " MiB), " + precision;
}

// A copy from or to pageable memory can block inside CUDA, where nothing watches, so these two
// empty the queue first.
void CudaBackend::upload(std::span<std::byte> to, std::span<const std::byte> host) {
  wait_for_queue();
  start_copy(to, host, cudaMemcpyHostToDevice, stream());
  wait_for_queue();
}

void CudaBackend::download(std::span<std::byte> host, std::span<const std::byte> from) {
  wait_for_queue();
  start_copy(host, from, cudaMemcpyDeviceToHost, stream());
  wait_for_queue();
}

void CudaBackend::start_upload(std::span<std::byte> to, std::span<const std::byte> pinned) {
  start_copy(to, pinned, cudaMemcpyHostToDevice, upload_stream_.get());
  run_after(stream(), upload_stream_.get(), uploaded_.get());
}

void CudaBackend::start_download(std::span<std::byte> pinned, std::span<const std::byte> from) {
  start_copy(pinned, from, cudaMemcpyDeviceToHost, stream());
}

std::unique_ptr<Event> CudaBackend::make_event() { return std::make_unique<CudaEvent>(stream()); }

std::function<void()> CudaBackend::capture_graph(std::function<void()> work) {
  return [graph = std::make_shared<Graph>(stream(), std::move(work))] { graph->run(); };
}

void CudaBackend::enter_phase(const char* name) {
  if (std::exchange(is_in_phase_, name != nullptr)) nvtxRangePop();
  if (name != nullptr) nvtxRangePushA(name);
}

void CudaBackend::run(const Op& op) {
  std::visit([this](const auto& each) { enqueue(queue_, each); }, op);
}

void enqueue(Queue& queue, const Copy& op) {
  start_copy(op.to, op.from, cudaMemcpyDeviceToDevice, queue.stream());
}

void enqueue(Queue& queue, const Zero& op) {
  if (op.bytes.empty()) return;
  check(cudaMemsetAsync(op.bytes.data(), 0, op.bytes.size(), queue.stream()), "clearing memory");
}

}  // namespace simclr::cuda
