// The convolutions and the matrix product, each through the kernel that suits its shape.
#include <stdexcept>

#include "kernels/cuda/conv/plan.h"
#include "kernels/cuda/queue.h"

namespace simclr::cuda {
namespace {

void convolve(Queue& queue, const ConvForward& op, const Folding& folding) {
  const ConvPath path = conv_path(queue.target(), op.shape);
  if (path == ConvPath::kPlain) return enqueue_plain(queue, op, folding);
  if (path == ConvPath::kStem) return enqueue_stem(queue, op, folding);
  enqueue_tiled(queue, op, folding);
}

}  // namespace

void prepare(Queue& queue, const ConvShape& shape) {
  queue.reserve_scratch(conv_scratch_bytes(queue.target(), shape));
}

void enqueue(Queue& queue, const ConvForward& op) { convolve(queue, op, {}); }

void enqueue(Queue& queue, const FoldedConv& op) {
  convolve(queue, {op.shape, op.x, op.weights, op.out},
           {op.bias.data(), op.residual.data, op.relu});
}

void enqueue(Queue& queue, const ConvWeightGradient& op) {
  const ConvPath path = conv_path(queue.target(), op.shape);
  if (path == ConvPath::kPlain) return enqueue_plain(queue, op);
  if (path == ConvPath::kStem) return enqueue_stem(queue, op);
  enqueue_tiled(queue, op);
}

void enqueue(Queue& queue, const ConvInputGradient& op) {
  if (op.shape.input.c == kViewChannels) throw std::invalid_argument("views have no gradient");
  if (conv_path(queue.target(), op.shape) == ConvPath::kPlain) return enqueue_plain(queue, op);
  enqueue_tiled(queue, op);
}

void prepare(Queue& queue, const Gemm& op) {
  op.as_convolution([&](const auto& conv) { prepare(queue, conv.shape); });
}

void enqueue(Queue& queue, const Gemm& op) {
  op.as_convolution([&](const auto& conv) { enqueue(queue, conv); });
}

}  // namespace simclr::cuda
