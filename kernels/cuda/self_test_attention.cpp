// The self-test of attention and layer normalisation.
#include <cmath>
#include <numbers>

#include "kernels/cuda/self_test.h"
#include "kernels/math/bfloat.h"

namespace simclr::cuda {
namespace {

// Each is -1, 0 or 1.
std::vector<float> random_signs(Trial& trial, size_t count) {
  std::vector<float> values = trial.random(count);
  for (float& value : values) value = std::round(value);
  return values;
}

// Tensor cores take the probabilities and the scores' gradients in 16 bits, which would lose more
// than the comparison allows. So every score is a small multiple of log 2, and every probability a
// power of two: a key's values come in equal pairs, and three pairs of a query each add up to
// sqrt(head_size) log 2. The other tensors hold small integers.
Tensor exact_qkv(Trial& trial, const AttentionShape& shape) {
  const auto rounded = [](double value) { return from_bf16(to_bf16(static_cast<float>(value))); };
  const double unit = std::sqrt(shape.head_size) * std::numbers::ln2;
  const float high = rounded(unit);
  const float low = rounded(unit - high);
  const Shape rows{shape.views, shape.tokens, 1, 3 * shape.width()};
  std::vector<float> qkv = random_signs(trial, rows.elements());
  for (int64_t row = 0; row < rows.pixels(); ++row) {
    for (int head = 0; head < shape.heads; ++head) {
      float* query = &qkv[row * rows.c + head * shape.head_size];
      float* key = query + shape.width();
      for (int i = 0; i < shape.head_size; i += 2) {
        const float sign = (row + i / 2) % (shape.head_size / 2) < 3 ? query[i] : 0;
        query[i + row % 2] = sign * high;
        query[i + 1 - row % 2] = sign * low;
        key[i + 1] = key[i];
      }
    }
  }
  return trial.tensor(rows, qkv);
}

void try_attention(Trial& trial, const AttentionShape& shape) {
  Backend& backend = trial.backend();
  const Shape rows{shape.views, shape.tokens, 1, shape.width()};
  const size_t queries = rows.pixels() * shape.heads;
  const Attention forward{shape, exact_qkv(trial, shape), trial.output("out", rows),
                          trial.output<float>("log sums", queries)};
  trial.run(forward);

  // The true `out` and log sums would not keep the scores' gradients exact.
  std::vector<float> log_sums = random_signs(trial, queries);
  for (float& value : log_sums) value = (value + 4) * std::numbers::ln2_v<float>;
  backend.run(AttentionBackward{
      shape, forward.qkv, trial.tensor(rows, random_signs(trial, rows.elements())),
      trial.input(log_sums), trial.tensor(rows, random_signs(trial, rows.elements())),
      trial.output("qkv gradient", forward.qkv.shape)});
}

void try_layer_norm(Trial& trial, Shape shape, bool has_skip) {
  Backend& backend = trial.backend();
  const auto in_fp32 = [&](std::span<float> values) {
    return Tensor{values.data(), DType::kF32, shape};
  };
  const std::span<float> statistics = trial.output<float>("statistics", 2 * shape.pixels());
  const LayerNorm forward{
      in_fp32(trial.random_floats(shape.elements())),
      trial.random_floats(shape.c),
      trial.random_floats(shape.c),
      1e-2F,
      trial.output("y", shape),
      {reinterpret_cast<RowStatistics*>(statistics.data()), statistics.size() / 2}};
  backend.run(forward);

  const std::span<float> dx = trial.random_floats(shape.elements());
  trial.compare("dx", dx);
  const LayerNormBackward backward{forward.x,
                                   forward.weight,
                                   forward.statistics,
                                   trial.random_tensor(shape),
                                   has_skip ? in_fp32(dx) : Tensor{},
                                   in_fp32(dx),
                                   trial.output<float>("weight gradient", shape.c),
                                   trial.output<float>("bias gradient", shape.c)};
  trial.run(backward);
}

}  // namespace

std::vector<Check> attention_checks(int multiprocessors) {
  std::vector<Check> checks;
  // One for each compiled head size. The last has more tiles than the pipeline has stages.
  for (const AttentionShape& shape :
       {AttentionShape{1 + multiprocessors / 4, 21, 3, 24}, {1, 69, 1, 64}, {1, 97, 1, 120}}) {
    checks.push_back({"attention with heads of " + std::to_string(shape.head_size),
                      [=](Trial& trial) { try_attention(trial, shape); }});
  }
  checks.push_back({"narrow layer norm", [=](Trial& trial) {
                      try_layer_norm(trial, {multiprocessors, 37, 1, 72}, false);
                    }});
  // A row takes two warps, and a block of the backward pass more than one turn.
  checks.push_back({"wide layer norm", [=](Trial& trial) {
                      try_layer_norm(trial, {multiprocessors, 9, 1, 776}, true);
                    }});
  return checks;
}

}  // namespace simclr::cuda
