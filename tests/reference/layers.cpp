#include <algorithm>
#include <cmath>

#include "tests/reference/reference.h"

namespace simclr::reference {
namespace {

size_t index_of(Shape shape, int n, int h, int w) {
  return ((static_cast<size_t>(n) * shape.h + h) * shape.w + w) * shape.c;
}

// Calls visit(input pixel, output pixel, tap) with the offsets of the two pixels' first channels,
// for each tap of each window that is not padding.
template <class Visit>
void for_each_tap(const ConvShape& shape, Visit visit) {
  const Shape out = shape.output();
  for (int n = 0; n < out.n; ++n) {
    for (int p = 0; p < out.h; ++p) {
      for (int q = 0; q < out.w; ++q) {
        for (int tap = 0; tap < shape.size * shape.size; ++tap) {
          const int h = p * shape.stride - shape.padding() + tap / shape.size;
          const int w = q * shape.stride - shape.padding() + tap % shape.size;
          if (h < 0 || h >= shape.input.h || w < 0 || w >= shape.input.w) continue;
          visit(index_of(shape.input, n, h, w), index_of(out, n, p, q), tap);
        }
      }
    }
  }
}

// Calls visit(x index, weight index, y index) for each product of the convolution.
template <class Visit>
void for_each_product(const ConvShape& shape, Visit visit) {
  for_each_tap(shape, [&](size_t x, size_t y, int tap) {
    for (int k = 0; k < shape.filters; ++k) {
      const size_t w = index_of(shape.weights(), k, tap / shape.size, tap % shape.size);
      for (int c = 0; c < shape.input.c; ++c) visit(x + c, w + c, y + k);
    }
  });
}

ConvShape pool_windows(Shape shape) { return {shape, shape.c, 3, 2}; }

double statistic(const Values& statistics, StatisticsRow row, size_t element) {
  const size_t channels = statistics.size() / kStatisticsRows;
  return statistics[row * channels + element % channels];
}

}  // namespace

Values conv(const ConvShape& shape, const Values& x, const Values& weights) {
  Values y(shape.output().elements());
  for_each_product(shape, [&](size_t i, size_t w, size_t o) { y[o] += x[i] * weights[w]; });
  return y;
}

Values conv_weight_gradient(const ConvShape& shape, const Values& x, const Values& dy) {
  Values dw(shape.weights().elements());
  for_each_product(shape, [&](size_t i, size_t w, size_t o) { dw[w] += x[i] * dy[o]; });
  return dw;
}

Values conv_input_gradient(const ConvShape& shape, const Values& dy, const Values& weights) {
  Values dx(shape.input.elements());
  for_each_product(shape, [&](size_t i, size_t w, size_t o) { dx[i] += weights[w] * dy[o]; });
  return dx;
}

Values gemm(GemmLayout layout, int m, int n, int k, const Values& a, const Values& b) {
  Values c;
  for (int row = 0; row < m; ++row) {
    for (int column = 0; column < n; ++column) {
      double sum = 0;
      for (int i = 0; i < k; ++i) {
        sum += a[layout == GemmLayout::kTN ? i * m + row : row * k + i] *
               b[layout == GemmLayout::kNT ? column * k + i : i * n + column];
      }
      c.push_back(sum);
    }
  }
  return c;
}

Values on_even_pixels(Shape shape, const Values& halved_values) {
  Values values(shape.elements());
  for_each_tap({shape, shape.c, 1, 2}, [&](size_t whole, size_t half, int /*tap*/) {
    std::copy_n(&halved_values[half], shape.c, &values[whole]);
  });
  return values;
}

Values channel_sums(const Values& values, int channels) {
  Values sums(channels);
  for (size_t i = 0; i < values.size(); ++i) sums[i % channels] += values[i];
  return sums;
}

Values norm_statistics(const Values& y, const Values& gamma, const Values& beta) {
  const size_t channels = gamma.size();
  const double count = static_cast<double>(y.size()) / channels;
  Values statistics(kStatisticsRows * channels);
  for (size_t c = 0; c < channels; ++c) {
    double mean = 0;
    double variance = 0;
    for (size_t i = c; i < y.size(); i += channels) mean += y[i] / count;
    for (size_t i = c; i < y.size(); i += channels) variance += std::pow(y[i] - mean, 2) / count;
    const double invstd = 1 / std::sqrt(variance + 1e-5);
    statistics[kMean * channels + c] = mean;
    statistics[kInvStd * channels + c] = invstd;
    statistics[kScale * channels + c] = gamma[c] * invstd;
    statistics[kShift * channels + c] = beta[c] - mean * gamma[c] * invstd;
  }
  return statistics;
}

Values norm(const Values& y, const Values& statistics) {
  Values out(y.size());
  for (size_t i = 0; i < y.size(); ++i) {
    out[i] = y[i] * statistic(statistics, kScale, i) + statistic(statistics, kShift, i);
  }
  return out;
}

Values centred(const Values& y, const Values& statistics) {
  Values out(y.size());
  for (size_t i = 0; i < y.size(); ++i) out[i] = y[i] - statistic(statistics, kMean, i);
  return out;
}

Values norm_input_gradient(const Values& y, const Values& statistics, const Values& gradient) {
  const size_t channels = statistics.size() / kStatisticsRows;
  const double count = static_cast<double>(y.size()) / channels;
  Values standardised = centred(y, statistics);
  Values mean_gradient(channels);
  Values mean_product(channels);
  for (size_t i = 0; i < y.size(); ++i) {
    standardised[i] *= statistic(statistics, kInvStd, i);
    mean_gradient[i % channels] += gradient[i] / count;
    mean_product[i % channels] += gradient[i] * standardised[i] / count;
  }
  Values dy(y.size());
  for (size_t i = 0; i < y.size(); ++i) {
    const size_t c = i % channels;
    dy[i] = statistic(statistics, kScale, i) *
            (gradient[i] - mean_gradient[c] - standardised[i] * mean_product[c]);
  }
  return dy;
}

Values relu(Values values) {
  for (double& value : values) value = std::max(value, 0.0);
  return values;
}

Pooled max_pool_of_relu(Shape shape, const Values& x) {
  const size_t size = max_pooled(shape).elements();
  Pooled pooled{Values(size), Values(size, kNoTap)};
  for_each_tap(pool_windows(shape), [&](size_t in, size_t out, int tap) {
    for (int c = 0; c < shape.c; ++c) {
      if (x[in + c] <= pooled.out[out + c]) continue;
      pooled.out[out + c] = x[in + c];
      pooled.taps[out + c] = tap;
    }
  });
  return pooled;
}

Values max_pool_gradient(Shape shape, const Values& taps, const Values& out_gradient) {
  Values dx(shape.elements());
  for_each_tap(pool_windows(shape), [&](size_t in, size_t out, int tap) {
    for (int c = 0; c < shape.c; ++c) {
      if (taps[out + c] == tap) dx[in + c] += out_gradient[out + c];
    }
  });
  return dx;
}

Values average_pool(Shape shape, const Values& x) {
  const size_t area = shape.h * shape.w;
  Values out(shape.n * shape.c);
  for (size_t i = 0; i < x.size(); ++i) {
    out[i / (area * shape.c) * shape.c + i % shape.c] += x[i] / area;
  }
  return out;
}

Values average_pool_gradient(Shape shape, const Values& out_gradient) {
  const size_t area = shape.h * shape.w;
  Values dx(shape.elements());
  for (size_t i = 0; i < dx.size(); ++i) {
    dx[i] = out_gradient[i / (area * shape.c) * shape.c + i % shape.c] / area;
  }
  return dx;
}

}  // namespace simclr::reference
