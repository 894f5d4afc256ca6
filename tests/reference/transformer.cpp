#include "tests/reference/transformer.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace simclr::reference {
namespace {

double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

double normal_density(double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }

// Calls visit(matrix index, index in the query's row, index in the key's row) for each channel of
// each pair of tokens in a head.
template <class Visit>
void for_each_pair(const AttentionShape& shape, Visit visit) {
  size_t entry = 0;
  for (int view = 0; view < shape.views; ++view) {
    for (int head = 0; head < shape.heads; ++head) {
      const auto row = [&](int token) {
        return (view * shape.tokens + token) * shape.width() + head * shape.head_size;
      };
      for (int query = 0; query < shape.tokens; ++query) {
        for (int key = 0; key < shape.tokens; ++key, ++entry) {
          for (int c = 0; c < shape.head_size; ++c) visit(entry, row(query) + c, row(key) + c);
        }
      }
    }
  }
}

// Calls visit(index in the tokens, index in the pooled rows) for each value in the range.
template <class Visit>
void for_each_in_range(Shape shape, TokenRange range, Visit visit) {
  for (int view = 0; view < shape.n; ++view) {
    for (int token = range.first; token < range.first + range.count; ++token) {
      for (int c = 0; c < shape.c; ++c) {
        visit((view * shape.h + token) * shape.c + c, view * shape.c + c);
      }
    }
  }
}

uint64_t next_split_mix(uint64_t& state) {
  state += 0x9E3779B97F4A7C15;
  uint64_t z = state;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

}  // namespace

Values linear(const Values& x, const Values& weights, const Values& bias) {
  const int outputs = bias.size();
  const int inputs = weights.size() / outputs;
  return bias_add(gemm(GemmLayout::kNT, x.size() / inputs, outputs, inputs, x, weights), bias);
}

Values gelu(Values values) {
  for (double& value : values) value *= normal_cdf(value);
  return values;
}

Values gelu_derivative(Values values) {
  for (double& value : values) value = normal_cdf(value) + value * normal_density(value);
  return values;
}

Values scaled_branch(Shape shape, Values values, const Values& layer_scale,
                     const Values& drop_path) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (!layer_scale.empty()) values[i] *= layer_scale[i % shape.c];
    if (!drop_path.empty()) values[i] *= drop_path[i / shape.c / shape.h];
  }
  return values;
}

RowMoments row_moments(const Values& x, int width, double epsilon) {
  RowMoments moments;
  for (size_t row = 0; row < x.size(); row += width) {
    double mean = 0;
    double variance = 0;
    for (int c = 0; c < width; ++c) mean += x[row + c] / width;
    for (int c = 0; c < width; ++c) variance += std::pow(x[row + c] - mean, 2) / width;
    moments.means.push_back(mean);
    moments.inverse_stddevs.push_back(1 / std::sqrt(variance + epsilon));
  }
  return moments;
}

Values standardized(Values x, const RowMoments& moments) {
  const size_t width = x.size() / moments.means.size();
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] = (x[i] - moments.means[i / width]) * moments.inverse_stddevs[i / width];
  }
  return x;
}

Values layer_norm(const Values& x, const RowMoments& moments, const Values& weight,
                  const Values& bias) {
  Values y = standardized(x, moments);
  for (size_t i = 0; i < y.size(); ++i) y[i] *= weight[i % weight.size()];
  return bias_add(y, bias);
}

Values layer_norm_input_gradient(const Values& x, const RowMoments& moments, const Values& weight,
                                 const Values& dy) {
  const size_t width = weight.size();
  const Values z = standardized(x, moments);
  Values dx(x.size());
  for (size_t row = 0; row < x.size(); row += width) {
    double through_mean = 0;
    double through_variance = 0;
    for (size_t c = 0; c < width; ++c) {
      through_mean += dy[row + c] * weight[c] / width;
      through_variance += dy[row + c] * weight[c] * z[row + c] / width;
    }
    for (size_t c = 0; c < width; ++c) {
      dx[row + c] = (dy[row + c] * weight[c] - through_mean - z[row + c] * through_variance) *
                    moments.inverse_stddevs[row / width];
    }
  }
  return dx;
}

Qkv split_qkv(const AttentionShape& shape, const Values& qkv) {
  Values parts[3];
  for (size_t i = 0; i < qkv.size(); ++i) parts[i / shape.width() % 3].push_back(qkv[i]);
  return {parts[0], parts[1], parts[2]};
}

Values row_products(const AttentionShape& shape, const Values& a, const Values& b) {
  Values matrix(shape.views * shape.heads * shape.tokens * shape.tokens);
  for_each_pair(shape, [&](size_t entry, int i, int j) { matrix[entry] += a[i] * b[j]; });
  return matrix;
}

Values mix_rows(const AttentionShape& shape, const Values& matrix, const Values& rows) {
  Values out(rows.size());
  for_each_pair(shape, [&](size_t entry, int i, int j) { out[i] += matrix[entry] * rows[j]; });
  return out;
}

Values mix_rows_transposed(const AttentionShape& shape, const Values& matrix, const Values& rows) {
  Values out(rows.size());
  for_each_pair(shape, [&](size_t entry, int i, int j) { out[j] += matrix[entry] * rows[i]; });
  return out;
}

Attended attention(const AttentionShape& shape, const Qkv& qkv) {
  Values matrix = row_products(shape, qkv.q, qkv.k);
  for (double& score : matrix) score /= std::sqrt(shape.head_size);
  Values log_sums;
  for (size_t first = 0; first < matrix.size(); first += shape.tokens) {
    const std::span<double> row = std::span(matrix).subspan(first, shape.tokens);
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (const double score : row) sum += std::exp(score - largest);
    log_sums.push_back(largest + std::log(sum));
    for (double& score : row) score = std::exp(score - log_sums.back());
  }
  return {matrix, log_sums, mix_rows(shape, matrix, qkv.v)};
}

Values score_gradient(const AttentionShape& shape, const Qkv& qkv, const Values& out_gradient) {
  const Values p = attention(shape, qkv).probabilities;
  const Values dp = row_products(shape, out_gradient, qkv.v);
  Values gradient(p.size());
  for (size_t row = 0; row < p.size(); row += shape.tokens) {
    double expected = 0;
    for (size_t i = row; i < row + shape.tokens; ++i) expected += p[i] * dp[i];
    for (size_t i = row; i < row + shape.tokens; ++i) {
      gradient[i] = p[i] * (dp[i] - expected) / std::sqrt(shape.head_size);
    }
  }
  return gradient;
}

Qkv attention_gradient(const AttentionShape& shape, const Qkv& qkv, const Values& out_gradient) {
  const Values scores = score_gradient(shape, qkv, out_gradient);
  return {mix_rows(shape, scores, qkv.k), mix_rows_transposed(shape, scores, qkv.q),
          mix_rows_transposed(shape, attention(shape, qkv).probabilities, out_gradient)};
}

Values patchify(Shape shape, const Values& views, int channels, int patch_size) {
  Values patches;
  for (int view = 0; view < shape.n; ++view) {
    for (int top = 0; top < shape.h; top += patch_size) {
      for (int left = 0; left < shape.w; left += patch_size) {
        for (int c = 0; c < channels; ++c) {
          for (int h = top; h < top + patch_size; ++h) {
            for (int w = left; w < left + patch_size; ++w) {
              patches.push_back(views[((view * shape.h + h) * shape.w + w) * shape.c + c]);
            }
          }
        }
        while (patches.size() % kChannelMultiple != 0) patches.push_back(0);
      }
    }
  }
  return patches;
}

Values embed_tokens(Shape patches_shape, const Values& patches, const Values& prefix,
                    const Values& positions) {
  const int per_view = patches_shape.h * patches_shape.c;
  Values tokens;
  for (int view = 0; view < patches_shape.n; ++view) {
    for (const double value : prefix) tokens.push_back(value);
    for (int i = 0; i < per_view; ++i) tokens.push_back(patches[view * per_view + i]);
  }
  return bias_add(tokens, positions);
}

Values select_tokens(Shape shape, const Values& tokens, TokenRange range) {
  Values selected;
  for_each_in_range(shape, range, [&](int i, int /*pooled*/) { selected.push_back(tokens[i]); });
  return selected;
}

Values resize_axis(Shape shape, const Values& in, const Values& weights) {
  const int to = weights.size() / shape.h;
  Values out(shape.n * to * shape.c);
  for (int n = 0; n < shape.n; ++n) {
    for (int i = 0; i < to; ++i) {
      for (int j = 0; j < shape.h; ++j) {
        for (int c = 0; c < shape.c; ++c) {
          out[(n * to + i) * shape.c + c] +=
              weights[i * shape.h + j] * in[(n * shape.h + j) * shape.c + c];
        }
      }
    }
  }
  return out;
}

Values pool_tokens(Shape shape, const Values& tokens, TokenRange range) {
  Values pooled(shape.n * shape.c);
  for_each_in_range(shape, range, [&](int i, int o) { pooled[o] += tokens[i] / range.count; });
  return pooled;
}

Values pool_tokens_gradient(Shape shape, const Values& pooled_gradient, TokenRange range) {
  Values gradient(shape.elements());
  for_each_in_range(shape, range,
                    [&](int i, int o) { gradient[i] = pooled_gradient[o] / range.count; });
  return gradient;
}

Values drop_path_scales(const std::vector<uint64_t>& keys, const Values& rates) {
  std::vector<uint64_t> states = keys;
  Values scales;
  for (const double rate : rates) {
    for (uint64_t& state : states) {
      const double draw = std::ldexp(next_split_mix(state) >> 40, -24);
      scales.push_back(draw < rate ? 0 : 1 / (1 - rate));
    }
  }
  return scales;
}

}  // namespace simclr::reference
