#include "kernels/cuda/attention/launches.h"

namespace simclr::cuda {

void prepare(Queue& queue, const AttentionShape& shape) {
  queue.reserve_scratch(attention_scratch_bytes(shape));
}

void enqueue(Queue& queue, const Attention& op) {
  if (op.qkv.type == DType::kF32) return launch_plain_attention(queue, op);
  launch_mma_attention(queue, op);
}

void enqueue(Queue& queue, const AttentionBackward& op) {
  auto* terms = queue.scratch<QueryTerms>(attention_scratch_bytes(op.shape));
  if (op.qkv.type == DType::kF32) return launch_plain_attention(queue, op, terms);
  launch_mma_attention(queue, op, terms);
}

}  // namespace simclr::cuda
