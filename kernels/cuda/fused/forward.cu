// out = relu(norm(x W') + residual) and its mask; fused/product.cuh is the kernel. A fused shortcut
// is its first term.
#include <optional>
#include <vector>

#include "kernels/cuda/fused/product.cuh"
#include "kernels/cuda/hopper/conv.cuh"
#include "kernels/cuda/hopper/variants.h"

namespace simclr::cuda {
namespace {

// Adds the residual, through its own norm if it has one, and stores the ReLU's output and mask.
template <class Element>
struct NormReluEpilogue {
  static constexpr int kKinds = 0;

  struct Arguments {
    Element* out;
    uint8_t* mask;
    const Element* residual;
    const float* residual_statistics;
    int channels;
  };
  using Fetched = Packed<Element>;  // the residual

  SIMCLR_DEVICE NormReluEpilogue(const Arguments& arguments, int channel) : given(arguments) {
    if (given.residual_statistics == nullptr) return;
    scale = load_group(given.residual_statistics + (kScale * given.channels + channel));
    shift = load_group(given.residual_statistics + (kShift * given.channels + channel));
  }

  static SIMCLR_DEVICE void prefetch(const Arguments& given, int /*pixel*/, int64_t offset) {
    if (given.residual != nullptr) ptx::prefetch_to_l2(given.residual + offset);
  }

  SIMCLR_DEVICE Fetched fetch(int /*pixel*/, int64_t offset) const {
    return given.residual != nullptr ? fetch_group(given.residual + offset) : Fetched{};
  }

  SIMCLR_DEVICE void store(int64_t offset, Group values, const Fetched& fetched) const {
    const Group residual = fetched.unpacked();
    uint32_t positive = 0;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const float value = values[i] + (residual[i] * scale[i] + shift[i]);
      positive |= value > 0.0F ? 1U << i : 0;
      values[i] = relu(value);
    }
    store_group(given.out + offset, values);
    given.mask[offset >> 3] = static_cast<uint8_t>(positive);
  }

  const Arguments& given;
  Group scale = {{1, 1, 1, 1, 1, 1, 1, 1}};
  Group shift = {};
};

std::vector<const FusedBnInput*> terms_of(const FusedNormRelu& op) {
  return op.shortcut.x ? std::vector{&op.shortcut, &op.main} : std::vector{&op.main};
}

std::optional<WgmmaGatherPlan> wgmma_plan(const Target& target, const FusedNormRelu& op) {
  if (!prefers_wgmma(target, op.out.shape)) return std::nullopt;
  std::vector<ConvShape> shapes;
  for (const FusedBnInput* term : terms_of(op)) shapes.push_back(term->shape);
  return plan_wgmma_gather(target, shapes);
}

}  // namespace

void prepare(Queue& queue, const FusedNormRelu& op) {
  if (const auto plan = wgmma_plan(queue.target(), op))
    queue.reserve_scratch(plan->scratch_bytes());
}

void enqueue(Queue& queue, const FusedNormRelu& op) {
  const int filters = op.out.shape.c;
  Product product{plan_product(queue.target(), op.out.shape,
                               op.main.shape.input.c + op.shortcut.shape.input.c)};
  for (const FusedBnInput* term : terms_of(op)) {
    const int index = product.term_count++;
    product.terms[index] = {PixelRows(term->shape), term->x.data, term->weights.data};
    product.affines.scales[index] = &term->statistics[kScale * filters];
    product.affines.shifts[index] = &term->statistics[kShift * filters];
  }
  const float* statistics = data_or_null(op.residual.statistics);
  if (const auto plan = wgmma_plan(queue.target(), op)) {
    const auto row = [&](int index) { return statistics ? statistics + index * filters : nullptr; };
    const auto& [first, second] = product.terms;
    const ResidualRelu ending{op.out.data,        /*as_float=*/false, op.mask.data(),
                              op.residual.y.data, row(kScale),        row(kShift)};
    return enqueue_wgmma(queue, *plan, {first.source, second.source},
                         {{first.matrix, second.matrix}, /*transposed=*/false, product.affines},
                         ending);
  }
  with_element(op.out.type, [&](auto element) {
    using Element = decltype(element);
    launch_product<NormReluEpilogue, Element>(
        queue, product,
        {op.out.as<Element>(), op.mask.data(), op.residual.y.as<const Element>(), statistics,
         filters});
  });
}

}  // namespace simclr::cuda
