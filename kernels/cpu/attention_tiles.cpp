#include "kernels/cpu/attention_tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_tiles.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors.h"
// After vectors.h.
#include "kernels/cpu/flushed_exp.h"

HWY_BEFORE_NAMESPACE();
namespace simclr::cpu::HWY_NAMESPACE {
namespace {

using Vector = hn::Vec<Floats>;

template <class T>
constexpr int kValuesAWord = std::is_same_v<T, Bf16> ? 2 : 1;

// Stores the words of one k. value(key) returns a row's vector, already rounded to T.
template <class T, class Value>
HWY_INLINE void store_words(int key, int keys, float* out, const Value& value) {
  const Floats d;
  Vector words = value(key);
  if constexpr (std::is_same_v<T, Bf16>) {
    words = hn::BitCast(d, hn::ShiftRight<16>(hn::BitCast(hn::RebindToUnsigned<Floats>(), words)));
    if (key + 1 < keys) words = hn::Or(words, value(key + 1));
  }
  hn::StoreU(words, d, out);
}

HWY_INLINE Vector column_maxima(const float* scores, int keys, int64_t stride, Vector largest) {
  const Floats d;
  Vector other = load(d, scores + (keys - 1) * stride);
  for (int key = 0; key + 1 < keys; key += 2) {
    largest = hn::Max(largest, load(d, scores + key * stride));
    other = hn::Max(other, load(d, scores + (key + 1) * stride));
  }
  return hn::Max(largest, other);
}

template <class T>
HWY_INLINE void exponentiate_of(const ScoreTile tile, float* scores, OnlineSoftmax& softmax) {
  const Floats d;
  const Vector scale = hn::Set(d, tile.scale);
  for (int query = 0; query < tile.queries; query += kLanes) {
    float* const column = scores + query;
    const Vector before = load(d, softmax.largest + query);
    const Vector largest = column_maxima(column, tile.keys, tile.stride, before);
    Vector sum = hn::Zero(d);
    float* out = column;
    for (int first = 0; first < tile.keys; first += kValuesAWord<T>, out += tile.stride) {
      store_words<T>(first, tile.keys, out, [&](int key) HWY_ATTR {
        const Vector score = load(d, column + key * tile.stride);
        const Vector term = flushed_exp(hn::Mul(hn::Sub(score, largest), scale));
        sum = hn::Add(sum, term);
        T rounded[kLanes];
        return store(term, d, rounded);
      });
    }
    const Vector correction = flushed_exp(hn::Mul(hn::Sub(before, largest), scale));
    store(largest, d, softmax.largest + query);
    store(correction, d, softmax.corrections + query);
    store(hn::MulAdd(load(d, softmax.sums + query), correction, sum), d, softmax.sums + query);
  }
}

// In bf16 a row shrinks in place, which overwrites only columns that have been read.
template <class T>
HWY_INLINE void backpropagate_of(const ScoreTile tile, const SoftmaxGradient pass) {
  const Floats d;
  const Vector scale = hn::Set(d, tile.scale);
  for (int query = 0; query < tile.queries; query += kLanes) {
    const Vector log_sum = load(d, pass.log_sums + query);
    const Vector delta = load(d, pass.deltas + query);
    float* out = pass.gradient_by_key + query;
    for (int first = 0; first < tile.keys; first += kValuesAWord<T>, out += tile.stride) {
      store_words<T>(first, tile.keys, out, [&](int key) HWY_ATTR {
        float* const scores = pass.scores + key * tile.stride;
        float* const gradient = pass.gradient + key * tile.stride;
        const Vector p = flushed_exp(hn::MulSub(load(d, scores + query), scale, log_sum));
        const Vector centred = hn::Mul(hn::Sub(load(d, gradient + query), delta), scale);
        store(p, d, reinterpret_cast<T*>(scores) + query);
        return store(hn::Mul(p, centred), d, reinterpret_cast<T*>(gradient) + query);
      });
    }
  }
  // Wider vectors have filled the second half of a row's last word.
  if (kLanes > 1 || tile.queries % kValuesAWord<T> == 0) return;
  for (int key = 0; key < tile.keys; ++key) {
    for (float* const values : {pass.scores, pass.gradient})
      std::memset(reinterpret_cast<T*>(values + key * tile.stride) + tile.queries, 0, sizeof(T));
  }
}

template <class T>
HWY_INLINE void dot_rows_of(const Rows a, const Rows b, float* out) {
  const Channels d;
  for (int row = 0; row < a.count; ++row) {
    const T* const left = reinterpret_cast<const T*>(a.data) + row * a.stride;
    const T* const right = reinterpret_cast<const T*>(b.data) + row * b.stride;
    auto sum = hn::Zero(d);
    for (int c = 0; c < a.length; c += hn::Lanes(d))
      sum = hn::MulAdd(load(d, left + c), load(d, right + c), sum);
    out[row] = hn::GetLane(hn::SumOfLanes(d, sum));
  }
}

template <class T>
HWY_INLINE void store_rows_of(const Rows rows, const float* factors, T* out, int64_t stride) {
  const auto* values = reinterpret_cast<const float*>(rows.data);
  for (int row = 0; row < rows.count; ++row, values += rows.stride, out += stride) {
    const float factor = factors != nullptr ? factors[row] : 1;
    for_each_vector(rows.length, [&](auto d, int64_t c) HWY_ATTR {
      store(hn::Mul(load(d, values + c), hn::Set(d, factor)), d, out + c);
    });
  }
}

HWY_FLATTEN void exponentiate_scores(const ScoreTile& tile, float* scores, OnlineSoftmax& softmax) {
  if (tile.type == DType::kBF16) return exponentiate_of<Bf16>(tile, scores, softmax);
  exponentiate_of<float>(tile, scores, softmax);
}

HWY_FLATTEN void backpropagate_softmax(const ScoreTile& tile, const SoftmaxGradient& pass) {
  if (tile.type == DType::kBF16) return backpropagate_of<Bf16>(tile, pass);
  backpropagate_of<float>(tile, pass);
}

void dot_rows(const Rows& a, const Rows& b, float* out) {
  if (a.type == DType::kBF16) return dot_rows_of<Bf16>(a, b, out);
  dot_rows_of<float>(a, b, out);
}

HWY_FLATTEN void store_rows(const Rows& rows, const float* factors, const Tensor& out) {
  if (out.type == DType::kBF16) return store_rows_of(rows, factors, out.as<Bf16>(), out.shape.c);
  store_rows_of(rows, factors, out.as<float>(), out.shape.c);
}

}  // namespace
}  // namespace simclr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace simclr::cpu {

HWY_EXPORT(exponentiate_scores);
HWY_EXPORT(backpropagate_softmax);
HWY_EXPORT(dot_rows);
HWY_EXPORT(store_rows);

void exponentiate_scores(const ScoreTile& tile, float* scores, OnlineSoftmax& softmax) {
  HWY_DYNAMIC_DISPATCH(exponentiate_scores)(tile, scores, softmax);
}

void backpropagate_softmax(const ScoreTile& tile, const SoftmaxGradient& pass) {
  HWY_DYNAMIC_DISPATCH(backpropagate_softmax)(tile, pass);
}

void dot_rows(const Rows& a, const Rows& b, float* out) {
  HWY_DYNAMIC_DISPATCH(dot_rows)(a, b, out);
}

void store_rows(const Rows& rows, const float* factors, const Tensor& out) {
  HWY_DYNAMIC_DISPATCH(store_rows)(rows, factors, out);
}

}  // namespace simclr::cpu
#endif
