// dW = dy' x. A task owns a block of dW, and adds to it the products of a few hundred rows at a
// time. The bias gradient is one more row of the product: ones times the packed dy.
#include <array>
#include <bit>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/element.h"

namespace simclr::cpu {
namespace {

constexpr int kMostOutputs = 192;  // of a block
constexpr int kMostInputs = 192;   // likewise
constexpr int kMostWords = 128;    // of rows, in one product
constexpr int kLeastRowsAPart = 2048;
constexpr int64_t kDyStride = padded_stride(kMostOutputs);
constexpr int64_t kSumsStride = padded_stride(kMostInputs);

// A thread's scratch memory.
struct Buffers {
  float x[kMostWords * kMostInputs];
  float dy[kMostWords * kDyStride];
  float weight_sums[kMostOutputs * kSumsStride];
  float bias_sums[kMostOutputs];
  float ones[kMostWords];
};

// A gradient with few blocks is also split along the rows, into `parts` whole copies.
struct Partition {
  explicit Partition(const LinearWeightGradient& op)
      : rows(op.x.shape.pixels()),
        outputs(op.dy.shape.c, kMostOutputs, 8 * kTileRows),
        inputs(op.x.shape.c, kMostInputs, kWidestPanel),
        parts(weight_gradient_parts(blocks(), rows / kLeastRowsAPart)) {}

  int64_t blocks() const { return outputs.count * inputs.count; }
  int64_t first_row(int64_t part) const { return rows * part / parts; }

  int64_t rows;
  Blocks outputs;
  Blocks inputs;
  int64_t parts;
};

// Some of a tensor's columns, in `count` rows from `first` on.
Rows block_of(const Tensor& tensor, int64_t first, int count, const Blocks& columns,
              int64_t block) {
  return {address_of(tensor, first * tensor.shape.c + columns.first(block)), tensor.type, count,
          columns.length(block), tensor.shape.c};
}

void sum_block(const LinearWeightGradient& op, const Partition& partition, int64_t part,
               int64_t block, float* weight_gradient, float* bias_gradient, Buffers& buffers) {
  const DType type = op.x.type;
  const int64_t output_block = block / partition.inputs.count;
  const int64_t input_block = block % partition.inputs.count;
  const int outputs = partition.outputs.length(output_block);
  const int inputs = partition.inputs.length(input_block);
  const int64_t first_output = partition.outputs.first(output_block);
  const int64_t out_stride = partition.inputs.total;
  float* const out =
      weight_gradient + first_output * out_stride + partition.inputs.first(input_block);
  const bool with_bias = input_block == 0;
  std::ranges::fill(buffers.ones, type == DType::kBF16 ? std::bit_cast<float>(0x3F803F80) : 1);

  const int64_t first = partition.first_row(part);
  const Blocks rows(partition.first_row(part + 1) - first, kMostWords * values_a_word(type), 2);
  const auto x = [&](int64_t i) {
    return block_of(op.x, first + rows.first(i), rows.length(i), partition.inputs, input_block);
  };
  const auto dy = [&](int64_t i) {
    return block_of(op.dy, first + rows.first(i), rows.length(i), partition.outputs, output_block);
  };
  for (int64_t i = 0; i < rows.count; ++i) {
    const int words = divide_up(rows.length(i), values_a_word(type));
    const Panels panels{buffers.x, words};
    pack_rows(dy(i), buffers.dy, kDyStride, panels.width);
    pack_rows(x(i), panels.data, panels.width, panels.panel_stride());
    Lookahead lookahead;
    if (i + 1 < rows.count) {
      dy(i + 1).add_to(lookahead);
      x(i + 1).add_to(lookahead);
    } else {
      Rows{reinterpret_cast<std::byte*>(out), DType::kF32, outputs, inputs, out_stride}.add_to(
          lookahead);
    }
    lookahead.pace(lookahead_steps(outputs, inputs, words));
    gemm({.m = outputs,
          .n = inputs,
          .k = words,
          .type = type,
          .a = buffers.dy,
          .a_stride_k = kDyStride,
          .b = panels.data,
          .b_stride_k = panels.width,
          .b_stride_panel = panels.panel_stride(),
          .c = buffers.weight_sums,
          .c_stride_m = kSumsStride,
          .accumulate = i > 0,
          .lookahead = &lookahead});
    if (!with_bias) continue;
    gemm({.m = 1,
          .n = outputs,
          .k = words,
          .type = type,
          .a = buffers.ones,
          .b = buffers.dy,
          .b_stride_k = kDyStride,
          .b_stride_panel = panels.width,
          .c = buffers.bias_sums,
          .accumulate = i > 0});
  }
  for (int row = 0; row < outputs; ++row)
    std::copy_n(buffers.weight_sums + row * kSumsStride, inputs, out + row * out_stride);
  if (with_bias) std::copy_n(buffers.bias_sums, outputs, bias_gradient + first_output);
}

}  // namespace

void prepare(Workers& workers, const LinearWeightGradient& op) {
  const int64_t parts = Partition(op).parts;
  workers.reserve(parts > 1 ? parts * op.dy.shape.c * (op.x.shape.c + 1) : 0,
                  sizeof(Buffers) / sizeof(float));
}

void run(Workers& workers, const LinearWeightGradient& op) {
  const Partition partition(op);
  const int64_t parts = partition.parts;
  const size_t weights = op.weight_gradient.size();
  float* const weight_parts = parts > 1 ? workers.shared() : op.weight_gradient.data();
  float* const bias_parts = parts > 1 ? weight_parts + parts * weights : op.bias_gradient.data();
  workers.for_each(parts * partition.blocks(), [&](int64_t task, float* scratch) {
    const int64_t part = task / partition.blocks();
    sum_block(op, partition, part, task % partition.blocks(), weight_parts + part * weights,
              bias_parts + part * op.bias_gradient.size(), *reinterpret_cast<Buffers*>(scratch));
  });
  if (parts == 1) return;
  add_parts(workers, weight_parts, parts, op.weight_gradient);
  add_parts(workers, bias_parts, parts, op.bias_gradient);
}

}  // namespace simclr::cpu
