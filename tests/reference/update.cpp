#include <cmath>
#include <numeric>

#include "tests/reference/reference.h"

namespace simclr::reference {
namespace {

double length(const Values& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

}  // namespace

Values clip_norm(Values gradient, double limit) {
  const double factor = limit / (length(gradient) + 1e-6);
  for (double& value : gradient) value *= limit > 0 && factor < 1 ? factor : 1;
  return gradient;
}

void update(const UpdateRule& rule, const UpdateScalars& scalars, int step, const Values& gradient,
            Parameter& parameter) {
  auto& [w, first, second, decays] = parameter;
  const double decay = decays ? scalars.weight_decay : 0;
  const double lr = scalars.lr;
  Values g = gradient;
  for (size_t i = 0; i < w.size(); ++i) {
    if (rule.optimizer == OptimizerKind::kAdamW) {
      w[i] *= 1 - lr * decay;
    } else {
      g[i] += decay * w[i];
    }
  }
  const bool adapts = decays && length(w) > 0 && length(g) > 0;
  const double trust = adapts ? 0.001 * length(w) / length(g) : 1;
  for (size_t i = 0; i < w.size(); ++i) {
    if (rule.optimizer == OptimizerKind::kLars) {
      first[i] = rule.momentum * first[i] + lr * trust * g[i];
      w[i] -= first[i];
    } else if (rule.optimizer == OptimizerKind::kSgd) {
      first[i] = rule.momentum * first[i] + g[i];
      w[i] -= lr * first[i];
    } else {
      first[i] = 0.9 * first[i] + 0.1 * g[i];
      second[i] = 0.999 * second[i] + 0.001 * g[i] * g[i];
      const double mean = first[i] / (1 - std::pow(0.9, step));
      const double variance = second[i] / (1 - std::pow(0.999, step));
      w[i] -= lr * mean / (std::sqrt(variance) + 1e-8);
    }
  }
}

}  // namespace simclr::reference
