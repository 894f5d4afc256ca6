// out = relu(norm(x W') + residual) and its mask; fused/product.cuh is the kernel. A fused shortcut
// is its first term.
#include "kernels/cuda/fused/product.cuh"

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

ProductTerm term_of(const FusedBnInput& input) {
  const int filters = input.shape.filters;
  return {PixelRows(input.shape), input.x.data, input.weights.data,
          &input.statistics[kScale * filters], &input.statistics[kShift * filters]};
}

}  // namespace

void prepare(Queue& /*queue*/, const FusedNormRelu& /*op*/) {}

void enqueue(Queue& queue, const FusedNormRelu& op) {
  Product product{plan_product(queue.target(), op.out.shape,
                               op.main.shape.input.c + op.shortcut.shape.input.c)};
  if (op.shortcut.x) product.terms[product.term_count++] = term_of(op.shortcut);
  product.terms[product.term_count++] = term_of(op.main);
  with_element(op.out.type, [&](auto element) {
    using Element = decltype(element);
    launch_product<NormReluEpilogue, Element>(
        queue, product,
        {op.out.as<Element>(), op.mask.data(), op.residual.y.as<const Element>(),
         data_or_null(op.residual.statistics), op.out.shape.c});
  });
}

}  // namespace simclr::cuda
