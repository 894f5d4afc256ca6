// The optimizer step over all tensors at once, in three launches: each chunk's norms, the step's
// state, and the new weights. kernels/math/update_rules.h has the formulas. A block has one chunk,
// and its threads take four elements at a time.
#include "kernels/cuda/low_precision.cuh"
#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {
namespace {

constexpr int kThreads = 256;

struct Buffers {
  const UpdateScalars* scalars;
  const UpdateChunk* chunks;
  ChunkNorms* norms;
  const float* gradients;
  float* weights;
  float* first_moments;
  float* second_moments;
  LowPrecision low_precision;
};

__global__ void __launch_bounds__(kThreads)
    convert_kernel(const float* values, int64_t count, const LowPrecision low_precision) {
  const int64_t index = (int64_t{blockIdx.x} * kThreads + thread_index()) * 4;
  if (index < count) low_precision.store(index, load_four(values + index));
}

__global__ void __launch_bounds__(kThreads)
    accumulate_kernel(const float* values, int64_t count, float* sums) {
  const int64_t index = (int64_t{blockIdx.x} * kThreads + thread_index()) * 4;
  if (index >= count) return;
  float4 sum = load_four(sums + index);
  add_to(sum, load_four(values + index));
  store_four(sums + index, sum);
}

__global__ void __launch_bounds__(kThreads)
    widen_values_kernel(const LowPrecision low_precision, int64_t count, float* values) {
  const int64_t index = (int64_t{blockIdx.x} * kThreads + thread_index()) * 4;
  if (index < count) store_four(values + index, low_precision.load(index));
}

__global__ void __launch_bounds__(kThreads)
    moving_average_kernel(const float* student, int64_t count, const float* rate, float* teacher,
                          const LowPrecision low_precision) {
  const int64_t index = (int64_t{blockIdx.x} * kThreads + thread_index()) * 4;
  if (index >= count) return;
  const auto moved = [share = *rate](float from, float to) { return from + share * (to - from); };
  const float4 from = load_four(teacher + index);
  const float4 to = load_four(student + index);
  const float4 average{moved(from.x, to.x), moved(from.y, to.y), moved(from.z, to.z),
                       moved(from.w, to.w)};
  store_four(teacher + index, average);
  if (low_precision.data != nullptr) low_precision.store(index, average);
}

SIMCLR_DEVICE float squares(float a, float b, float c, float d) {
  return a * a + b * b + c * c + d * d;
}

__global__ void __launch_bounds__(kThreads)
    chunk_norms_kernel(const Buffers buffers, const UpdateState* state, bool clipped) {
  const UpdateChunk chunk = buffers.chunks[blockIdx.x];
  // The clipped norms are taken after `advance` has counted this update.
  if (is_frozen(*buffers.scalars, chunk, state->updates + (clipped ? 0 : 1))) {
    if (thread_index() == 0) buffers.norms[blockIdx.x] = {};
    return;
  }
  const float unscale = clipped ? state->unscale : 1.0F / state->loss_scale;
  const float decay = decay_of(*buffers.scalars, chunk);
  float own[3] = {};  // of a few dozen elements, so float will do
#pragma unroll 4
  for (int i = thread_index() * 4; i < chunk.count; i += kThreads * 4) {
    const float4 w = load_four(buffers.weights + chunk.offset + i);
    const float4 scaled = load_four(buffers.gradients + chunk.offset + i);
    const float4 g{scaled.x * unscale, scaled.y * unscale, scaled.z * unscale, scaled.w * unscale};
    own[0] += squares(w.x, w.y, w.z, w.w);
    own[1] += squares(g.x, g.y, g.z, g.w);
    own[2] += squares(g.x + decay * w.x, g.y + decay * w.y, g.z + decay * w.z, g.w + decay * w.w);
  }
  double sums[3] = {own[0], own[1], own[2]};
  sum_over_block(sums);
  if (thread_index() == 0) buffers.norms[blockIdx.x] = {sums[0], sums[1], sums[2]};
}

__global__ void __launch_bounds__(kThreads)
    advance_kernel(const UpdateRule rule, const ChunkNorms* norms, int chunks, UpdateState* state) {
  double sum[1] = {};
  for (int chunk = thread_index(); chunk < chunks; chunk += kThreads) {
    sum[0] += norms[chunk].gradient;
  }
  sum_over_block(sum);
  if (thread_index() == 0) advance(*state, rule, sum[0]);
}

template <OptimizerKind kOptimizer>
__global__ void __launch_bounds__(kThreads)
    update_kernel(const UpdateRule rule, const Buffers buffers, const UpdateState* state) {
  if (skipped(*state)) return;
  const UpdateChunk chunk = buffers.chunks[blockIdx.x];
  if (is_frozen(*buffers.scalars, chunk, state->updates)) return;
  if (thread_index() == 0) {
    ptx::store_shared(0, chunk_step(rule, *state, chunk, buffers.norms, *buffers.scalars));
  }
  __syncthreads();
  const auto step = ptx::load_shared<ChunkStep>(0);
  const bool has_second = has_second_moment(kOptimizer);
  for (int i = thread_index() * 4; i < chunk.count; i += kThreads * 4) {
    const int64_t index = chunk.offset + i;
    const float4 old = load_four(buffers.weights + index);
    const float4 gradient = load_four(buffers.gradients + index);
    float4 first = load_four(buffers.first_moments + index);
    float4 second = has_second ? load_four(buffers.second_moments + index) : float4{};
    const float4 weights{update_element<kOptimizer>(step, old.x, gradient.x, first.x, second.x),
                         update_element<kOptimizer>(step, old.y, gradient.y, first.y, second.y),
                         update_element<kOptimizer>(step, old.z, gradient.z, first.z, second.z),
                         update_element<kOptimizer>(step, old.w, gradient.w, first.w, second.w)};
    store_four(buffers.weights + index, weights);
    store_four(buffers.first_moments + index, first);
    if (has_second) store_four(buffers.second_moments + index, second);
    if (buffers.low_precision.data != nullptr) buffers.low_precision.store(index, weights);
  }
}

template <OptimizerKind kOptimizer>
void launch_update(const Queue& queue, const Update& op, const Buffers& buffers) {
  launch<update_kernel<kOptimizer>>(queue, {dim3(op.chunks.size()), kThreads, sizeof(ChunkStep)},
                                    op.rule, buffers, op.state);
}

}  // namespace

const void* any_kernel() { return reinterpret_cast<const void*>(accumulate_kernel); }

void enqueue(Queue& queue, const Convert& op) {
  const auto count = static_cast<int64_t>(op.values.size());
  if (count % 4 != 0) throw std::invalid_argument("weights are converted four at a time");
  const auto blocks = static_cast<unsigned>(divide_up(count, 4 * kThreads));
  launch<convert_kernel>(queue, {blocks, kThreads}, op.values.data(), count,
                         LowPrecision::of(op.low_precision));
}

void enqueue(Queue& queue, const Widen& op) {
  const auto count = static_cast<int64_t>(op.values.size());
  const auto blocks = static_cast<unsigned>(divide_up(count, 4 * kThreads));
  launch<widen_values_kernel>(queue, {blocks, kThreads}, LowPrecision::of(op.low_precision), count,
                              op.values.data());
}

void enqueue(Queue& queue, const MovingAverage& op) {
  const auto count = static_cast<int64_t>(op.teacher.size());
  const auto blocks = static_cast<unsigned>(divide_up(count, 4 * kThreads));
  launch<moving_average_kernel>(queue, {blocks, kThreads}, op.student.data(), count, op.rate,
                                op.teacher.data(), LowPrecision::of(op.low_precision));
}

void enqueue(Queue& queue, const Accumulate& op) {
  const auto count = static_cast<int64_t>(op.values.size());
  const auto blocks = static_cast<unsigned>(divide_up(count, 4 * kThreads));
  launch<accumulate_kernel>(queue, {blocks, kThreads}, op.values.data(), count, op.sums.data());
}

void enqueue(Queue& queue, const Update& op) {
  const auto chunks = static_cast<int>(op.chunks.size());
  const Buffers buffers{op.scalars,
                        op.chunks.data(),
                        op.norms.data(),
                        op.gradients.data(),
                        op.weights.data(),
                        op.first_moments.data(),
                        op.second_moments.data(),
                        LowPrecision::of(op.low_precision)};
  const Launch per_chunk{dim3(chunks), kThreads, kBlockSumBytes<double, 3>};
  launch<chunk_norms_kernel>(queue, per_chunk, buffers, op.state, false);
  launch<advance_kernel>(queue, {1, kThreads, kBlockSumBytes<double, 1>}, op.rule, op.norms.data(),
                         chunks, op.state);
  if (needs_clipped_norms(op.rule))
    launch<chunk_norms_kernel>(queue, per_chunk, buffers, op.state, true);
  switch (op.rule.optimizer) {
    case OptimizerKind::kAdamW:
      return launch_update<OptimizerKind::kAdamW>(queue, op, buffers);
    case OptimizerKind::kAdam:
      return launch_update<OptimizerKind::kAdam>(queue, op, buffers);
    case OptimizerKind::kLars:
      return launch_update<OptimizerKind::kLars>(queue, op, buffers);
    case OptimizerKind::kSgd:
      return launch_update<OptimizerKind::kSgd>(queue, op, buffers);
  }
}

}  // namespace simclr::cuda
