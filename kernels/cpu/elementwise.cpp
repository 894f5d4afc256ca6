#include "kernels/cpu/element.h"
#include "kernels/cpu/workers.h"

namespace simclr::cpu {

void run(Workers& /*workers*/, const Copy& op) {
  std::copy(op.from.begin(), op.from.end(), op.to.begin());
}

void run(Workers& /*workers*/, const Zero& op) {
  std::fill(op.bytes.begin(), op.bytes.end(), std::byte{});
}

void run(Workers& workers, const Convert& op) {
  const Blocks blocks(op.values.size(), 1 << 16, 32);
  workers.for_each(blocks.count, [&](int64_t block, float*) {
    const int64_t first = blocks.first(block);
    narrow(op.values.subspan(first, blocks.length(block)), op.low_precision, first);
  });
}

void run(Workers& workers, const Widen& op) {
  const Blocks blocks(op.values.size(), 1 << 16, 32);
  workers.for_each(blocks.count, [&](int64_t block, float*) {
    const int64_t first = blocks.first(block);
    widen(op.low_precision, first, op.values.subspan(first, blocks.length(block)));
  });
}

void run(Workers& workers, const Accumulate& op) {
  const Blocks blocks(op.sums.size(), 1 << 16, 16);
  workers.for_each(blocks.count, [&](int64_t block, float*) {
    const int64_t end = blocks.first(block) + blocks.length(block);
#pragma omp simd
    for (int64_t i = blocks.first(block); i < end; ++i) op.sums[i] += op.values[i];
  });
}

void run(Workers& workers, const MovingAverage& op) {
  const Blocks blocks(op.teacher.size(), 1 << 14, 32);
  workers.for_each(blocks.count, [&](int64_t block, float*) {
    const int64_t first = blocks.first(block);
    const std::span<float> teacher = op.teacher.subspan(first, blocks.length(block));
    const float* student = &op.student[first];
    const float rate = *op.rate;
#pragma omp simd
    for (size_t i = 0; i < teacher.size(); ++i) teacher[i] += rate * (student[i] - teacher[i]);
    if (op.low_precision) narrow(teacher, op.low_precision, first);
  });
}

}  // namespace simclr::cpu
