#include "kernels/cuda/cuda_backend.h"

#include <nvtx3/nvToolsExt.h>

#include <stdexcept>
#include <thread>
#include <utility>

#include "kernels/cuda/conv_plan.h"
#include "kernels/cuda/graph.h"
#include "kernels/cuda/plan.h"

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

void CudaBackend::copy(std::span<std::byte> to, std::span<const std::byte> from) {
  start_copy(to, from, cudaMemcpyDeviceToDevice, stream());
}

void CudaBackend::zero(std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  check(cudaMemsetAsync(bytes.data(), 0, bytes.size(), stream()), "clearing memory");
}

std::unique_ptr<Event> CudaBackend::make_event() { return std::make_unique<CudaEvent>(stream()); }

std::function<void()> CudaBackend::capture_graph(std::function<void()> work) {
  return [graph = std::make_shared<Graph>(stream(), std::move(work))] { graph->run(); };
}

void CudaBackend::enter_phase(const char* name) {
  if (std::exchange(is_in_phase_, name != nullptr)) nvtxRangePop();
  if (name != nullptr) nvtxRangePushA(name);
}

void CudaBackend::prepare(const ConvShape& shape) {
  queue_.reserve_scratch(conv_scratch_bytes(target(), shape));
}

void CudaBackend::prepare(const LossShape& shape) {
  queue_.reserve_scratch(plan_loss(target(), shape).scratch_bytes);
  queue_.reserve_scratch(sweep_scratch_bytes(target(), {shape.owned, 1, 1, shape.width}) +
                         sizeof(float) * shape.owned);
}

void CudaBackend::prepare_views(Shape /*images*/, Shape views) {
  queue_.reserve_scratch(sizeof(float) * views.n);
}

void CudaBackend::convolve(const ConvForward& op, const Folding& folding) {
  const ConvPath path = conv_path(target(), op.shape);
  if (path == ConvPath::kPlain) return enqueue_plain(queue_, op, folding);
  if (path == ConvPath::kStem) return enqueue_stem(queue_, op, folding);
  enqueue_tiled(queue_, op, folding);
}

void CudaBackend::run(const FoldedConv& op) {
  convolve({op.shape, op.x, op.weights, op.out}, {op.bias.data(), op.residual.data, op.relu});
}

void CudaBackend::run(const ConvWeightGradient& op) {
  const ConvPath path = conv_path(target(), op.shape);
  if (path == ConvPath::kPlain) return enqueue_plain(queue_, op);
  if (path == ConvPath::kStem) return enqueue_stem(queue_, op);
  enqueue_tiled(queue_, op);
}

void CudaBackend::run(const ConvInputGradient& op) {
  if (op.shape.input.c == kViewChannels) throw std::invalid_argument("views have no gradient");
  if (conv_path(target(), op.shape) == ConvPath::kPlain) return enqueue_plain(queue_, op);
  enqueue_tiled(queue_, op);
}

}  // namespace simclr::cuda
