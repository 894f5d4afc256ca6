// What happens to a group of results on its way to memory. A thread keeps one epilogue for its
// eight channels, calls fetch() and then store() for each of its pixels, and hands over `sums`.
// Offsets are those of the group in the output; a pixel is its number there, in NHW order.
#pragma once

#include <type_traits>

#include "kernels/cuda/reduce.cuh"

namespace simclr::cuda {

// Stores y, and either sums y and y^2 or applies a Folding first.
template <class Element>
struct ForwardEpilogue {
  static constexpr int kKinds = 2;

  struct Arguments {
    void* y;
    bool as_float;
    Folding folding;
    ChannelParts parts;
  };
  using Fetched = Packed<Element>;  // the residual

  static Arguments arguments(Queue& queue, const ConvForward& op, const Folding& folding,
                             int parts) {
    return {op.y.data, op.y.type == DType::kF32, folding,
            channel_parts(queue, op.sums.empty() ? 0 : kKinds, op.shape.filters, parts)};
  }
  static void finish(const Queue& queue, const ConvForward& op, const Arguments& arguments) {
    finish_channel_sums(queue, arguments.parts, op.sums.data());
  }

  SIMCLR_DEVICE ForwardEpilogue(const Arguments& arguments, int channel) : given(arguments) {
    if (given.folding.bias != nullptr) bias = load_group(given.folding.bias + channel);
  }

  static SIMCLR_DEVICE void prefetch(const Arguments& given, int /*pixel*/, int64_t offset) {
    const auto* residual = static_cast<const Element*>(given.folding.residual);
    if (residual != nullptr) ptx::prefetch_to_l2(residual + offset);
  }

  SIMCLR_DEVICE Fetched fetch(int /*pixel*/, int64_t offset) const {
    const auto* residual = static_cast<const Element*>(given.folding.residual);
    return residual != nullptr ? fetch_group(residual + offset) : Fetched{};
  }

  SIMCLR_DEVICE void store(int64_t offset, Group y, const Fetched& fetched) {
    if (given.folding.bias == nullptr) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        sums[0][i] += y[i];
        sums[1][i] += y[i] * y[i];
      }
    } else {
      const Group residual = fetched.unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        y[i] += bias[i] + residual[i];
        if (given.folding.relu) y[i] = relu(y[i]);
      }
    }
    if (given.as_float) {
      store_group(static_cast<float*>(given.y) + offset, y);
    } else {
      store_group(static_cast<Element*>(given.y) + offset, y);
    }
  }

  const Arguments& given;
  Group bias = {};
  Group sums[kKinds] = {};
};

// A ConvInputGradient's `skip`: absent, whole, or only at the pixels of even row and column.
template <class Element>
class SkipGradient {
 public:
  SkipGradient(const Tensor& skip, Shape out)
      : data_(skip.as<Element>()),
        is_halved_(skip && skip.shape != out),
        channels_(out.c),
        whole_(out.h, out.w),
        halved_(halved(out).h, halved(out).w) {}

  bool is_halved() const { return is_halved_; }
  // For a kernel that is launched only if it is not: the compiler then drops that case.
  SIMCLR_DEVICE void assume_not_halved() { is_halved_ = false; }

  SIMCLR_DEVICE const Element* data() const { return data_; }

  // Its number for a pixel of the output, or -1 for one that it lacks and for -1.
  SIMCLR_DEVICE int own_pixel(int pixel) const {
    const Pixel place = whole_.pixel(pixel < 0 ? 0 : pixel);
    const int own = halved_.index(place.image, place.row >> 1, place.column >> 1);
    const int if_halved = ((place.row | place.column) & 1) != 0 ? -1 : own;
    return is_halved_ && pixel >= 0 ? if_halved : pixel;
  }

  // Null where there is nothing to add.
  SIMCLR_DEVICE const Element* at(int pixel, int64_t offset) const {
    if (!is_halved_) return data_ != nullptr ? data_ + offset : nullptr;
    const Pixel place = whole_.pixel(pixel);
    if (((place.row | place.column) & 1) != 0) return nullptr;
    const int own = halved_.index(place.image, place.row >> 1, place.column >> 1);
    return data_ + (offset + int64_t{own - pixel} * channels_);
  }

 private:
  const Element* data_;
  bool is_halved_;
  int channels_;
  PixelGrid whole_;
  PixelGrid halved_;
};

// Adds the skip gradient, applies a ReluBackward, stores g, and sums g and each norm's g * (y -
// mean).
template <class Element>
struct ReluBackwardEpilogue {
  static constexpr int kNorms = 2;
  static constexpr int kKinds = 1 + kNorms;

  struct Arguments {
    Element* out;
    SkipGradient<Element> skip;
    const uint8_t* mask;
    const Element* y[kNorms];
    const float* statistics[kNorms];
    ChannelParts parts;
  };
  struct Fetched {
    Packed<Element> skip;
    Packed<Element> y[kNorms];
    uint32_t mask;
  };

  static Arguments arguments(Queue& queue, const Tensor& out, const Tensor& skip,
                             const ReluBackward& relu_backward, int parts) {
    const BnInput& main = relu_backward.main.input;
    const BnInput& residual = relu_backward.residual.input;
    const int kinds =
        relu_backward.main.sums.empty() ? 0 : (relu_backward.residual.sums.empty() ? 2 : 3);
    return {out.as<Element>(),
            {skip, out.shape},
            relu_backward.mask.empty() ? nullptr : relu_backward.mask.data(),
            {main.y.as<Element>(), residual.y.as<Element>()},
            {main.statistics.data(), residual.statistics.data()},
            channel_parts(queue, kinds, out.shape.c, parts)};
  }
  static void finish(const Queue& queue, const ReluBackward& relu_backward,
                     const Arguments& arguments) {
    finish_channel_sums(queue, arguments.parts, relu_backward.main.sums.data(),
                        data_or_null(relu_backward.residual.sums));
  }

  SIMCLR_DEVICE ReluBackwardEpilogue(const Arguments& arguments, int channel) : given(arguments) {
    static_assert(kMean == 0);
#pragma unroll
    for (int norm = 0; norm < kNorms; ++norm) {
      if (given.y[norm] != nullptr) means[norm] = load_group(given.statistics[norm] + channel);
    }
  }

  static SIMCLR_DEVICE void prefetch(const Arguments& given, int pixel, int64_t offset) {
    const Element* skip = given.skip.at(pixel, offset);
    if (skip != nullptr) ptx::prefetch_to_l2(skip);
    if (given.mask != nullptr) ptx::prefetch_to_l2(given.mask + (offset >> 3));
#pragma unroll
    for (int norm = 0; norm < kNorms; ++norm) {
      if (given.y[norm] != nullptr) ptx::prefetch_to_l2(given.y[norm] + offset);
    }
  }

  SIMCLR_DEVICE Fetched fetch(int pixel, int64_t offset) const {
    Fetched fetched{};
    const Element* skip = given.skip.at(pixel, offset);
    if (skip != nullptr) fetched.skip = fetch_group(skip);
    fetched.mask = given.mask != nullptr ? given.mask[offset >> 3] : 0xFF;
#pragma unroll
    for (int norm = 0; norm < kNorms; ++norm) {
      if (given.y[norm] != nullptr) fetched.y[norm] = fetch_group(given.y[norm] + offset);
    }
    return fetched;
  }

  SIMCLR_DEVICE void store(int64_t offset, const Group& gradient, const Fetched& fetched) {
    Group masked = fetched.skip.unpacked();
#pragma unroll
    for (int i = 0; i < kGroup; ++i)
      masked[i] = (fetched.mask >> i & 1) != 0 ? gradient[i] + masked[i] : 0.0F;
    store_group(given.out + offset, masked);
    // A fused norm subtracts a multiple of this sum from a product of the stored g.
    if constexpr (!std::is_same_v<Element, float>) {
      if (given.y[0] == nullptr) masked = Packed<Element>{packed<Element>(masked)}.unpacked();
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) sums[0][i] += masked[i];
#pragma unroll
    for (int norm = 0; norm < kNorms; ++norm) {
      if (given.y[norm] == nullptr) continue;
      const Group y = fetched.y[norm].unpacked();
#pragma unroll
      for (int i = 0; i < kGroup; ++i) sums[1 + norm][i] += masked[i] * (y[i] - means[norm][i]);
    }
  }

  const Arguments& given;
  Group means[kNorms] = {};
  Group sums[kKinds] = {};
};

}  // namespace simclr::cuda
