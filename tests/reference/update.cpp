#include <cmath>
#include <numeric>

#include "tests/reference/reference.h"

namespace simclr::reference {
namespace {

double length(const Values& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

}  // namespace

void update(const UpdateRule& rule, double rate, int step, const Values& gradient,
            Parameter& parameter) {
  auto& [w, first, second, decays] = parameter;
  const double decay = decays ? rule.weight_decay : 0;
  Values g = gradient;
  for (size_t i = 0; i < w.size(); ++i) {
    if (rule.optimizer == OptimizerKind::kAdamW) {
      w[i] *= 1 - rate * decay;
    } else {
      g[i] += decay * w[i];
    }
  }
  const bool adapts = decays && length(w) > 0 && length(g) > 0;
  const double trust = adapts ? 0.001 * length(w) / length(g) : 1;
  for (size_t i = 0; i < w.size(); ++i) {
    if (rule.optimizer == OptimizerKind::kLars) {
      first[i] = rule.momentum * first[i] + rate * trust * g[i];
      w[i] -= first[i];
    } else if (rule.optimizer == OptimizerKind::kSgd) {
      first[i] = rule.momentum * first[i] + g[i];
      w[i] -= rate * first[i];
    } else {
      first[i] = 0.9 * first[i] + 0.1 * g[i];
      second[i] = 0.999 * second[i] + 0.001 * g[i] * g[i];
      const double mean = first[i] / (1 - std::pow(0.9, step));
      const double variance = second[i] / (1 - std::pow(0.999, step));
      w[i] -= rate * mean / (std::sqrt(variance) + 1e-8);
    }
  }
}

}  // namespace simclr::reference
