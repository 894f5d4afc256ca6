#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/reference/reference.h"

namespace simclr::reference {
namespace {

double dot(const Values& a, size_t a_row, const Values& b, size_t b_row, size_t width) {
  return std::inner_product(&a[a_row * width], &a[a_row * width] + width, &b[b_row * width], 0.0);
}

bool same_class(const Contrast& rule, size_t i, size_t j) {
  if (i / 2 == j / 2) return true;
  return !rule.labels.empty() && rule.labels[i / 2] >= 0 &&
         rule.labels[i / 2] == rule.labels[j / 2];
}

}  // namespace

Values bias_add(Values projection, const Values& bias) {
  for (size_t i = 0; i < projection.size(); ++i) projection[i] += bias[i % bias.size()];
  return projection;
}

Normalized l2_normalize(const Values& projection, const Values& bias, bool with_relu) {
  const size_t width = bias.size();
  Values u = bias_add(projection, bias);
  if (with_relu) u = relu(u);
  Normalized normalized{u, {}};
  for (size_t row = 0; row < u.size() / width; ++row) {
    const double length = std::max(std::sqrt(dot(u, row, u, row, width)), 1e-12);
    normalized.inverse_norms.push_back(1 / length);
    for (size_t d = 0; d < width; ++d) normalized.z[row * width + d] /= length;
  }
  return normalized;
}

Values l2_normalize_gradient(const Normalized& normalized, const Values& dz, bool with_relu) {
  const size_t width = dz.size() / normalized.inverse_norms.size();
  Values du(dz.size());
  for (size_t i = 0; i < du.size(); ++i) {
    if (with_relu && normalized.z[i] <= 0) continue;
    const size_t row = i / width;
    du[i] = (dz[i] - normalized.z[i] * dot(normalized.z, row, dz, row, width)) *
            normalized.inverse_norms[row];
  }
  return du;
}

// Double holds exp(1 / 0.01), so no maximum needs subtracting.
Loss contrastive_loss(const Values& z, int width, const Contrast& rule) {
  const size_t rows = z.size() / width;
  Loss loss;
  for (size_t i = 0; i < rows; ++i) {
    Values positives;
    double best_negative = -HUGE_VAL;
    double sum = 0;
    for (size_t j = 0; j < rows; ++j) {
      if (j == i) continue;
      const double score = dot(z, i, z, j, width) / rule.temperature;
      if (same_class(rule, i, j)) {
        positives.push_back(score);
      } else {
        best_negative = std::max(best_negative, score);
      }
      if (rule.positives_in_denominator || !same_class(rule, i, j)) sum += std::exp(score);
    }
    const double mean = std::accumulate(positives.begin(), positives.end(), 0.0) / positives.size();
    loss.logsumexp.push_back(std::log(sum));
    loss.losses.push_back(std::log(sum) - mean);
    loss.correct.push_back(std::ranges::max(positives) > best_negative ? 1 : 0);
    loss.positive_counts.push_back(positives.size());
  }
  return loss;
}

Values contrastive_gradient(const Values& z, int width, const Contrast& rule) {
  const size_t rows = z.size() / width;
  const Loss loss = contrastive_loss(z, width, rule);
  Values dz(z.size());
  for (size_t i = 0; i < rows; ++i) {
    for (size_t j = 0; j < rows; ++j) {
      if (j == i) continue;
      double slope = same_class(rule, i, j) ? -1 / loss.positive_counts[i] : 0;
      if (rule.positives_in_denominator || !same_class(rule, i, j)) {
        slope += std::exp(dot(z, i, z, j, width) / rule.temperature - loss.logsumexp[i]);
      }
      const double weight = slope / (rule.temperature * rows);
      for (int d = 0; d < width; ++d) {
        dz[i * width + d] += weight * z[j * width + d];
        dz[j * width + d] += weight * z[i * width + d];
      }
    }
  }
  return dz;
}

Loss cross_entropy(const Values& logits, int classes, const std::vector<int32_t>& labels) {
  const size_t rows = labels.size();
  Loss loss{.losses = Values(rows), .correct = Values(rows)};
  for (size_t row = 0; row < rows; ++row) {
    if (labels[row] < 0) continue;
    const double* own = &logits[row * (logits.size() / rows)];
    double sum = 0;
    int at_least_as_high = 0;
    for (int i = 0; i < classes; ++i) {
      sum += std::exp(own[i]);
      at_least_as_high += own[i] >= own[labels[row]] ? 1 : 0;
    }
    loss.losses[row] = std::log(sum) - own[labels[row]];
    loss.correct[row] = at_least_as_high == 1 ? 1 : 0;
  }
  return loss;
}

Values cross_entropy_gradient(const Values& logits, int classes,
                              const std::vector<int32_t>& labels) {
  const size_t width = logits.size() / labels.size();
  Values gradient(logits.size());
  for (size_t row = 0; row < labels.size(); ++row) {
    if (labels[row] < 0) continue;
    double sum = 0;
    for (int i = 0; i < classes; ++i) sum += std::exp(logits[row * width + i]);
    for (int i = 0; i < classes; ++i) {
      gradient[row * width + i] =
          std::exp(logits[row * width + i]) / sum - (i == labels[row] ? 1 : 0);
    }
  }
  return gradient;
}

}  // namespace simclr::reference
