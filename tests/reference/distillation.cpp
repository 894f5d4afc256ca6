#include "tests/reference/distillation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace simclr::reference {
namespace {

double dot(const double* a, const double* b, int count) {
  return std::inner_product(a, a + count, b, 0.0);
}

Values log_softmax(const double* row, const Values& center, int classes, double temperature) {
  Values logits(classes);
  for (int k = 0; k < classes; ++k) logits[k] = (row[k] - center[k]) / temperature;
  const double largest = *std::max_element(logits.begin(), logits.end());
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit - largest);
  const double logsumexp = largest + std::log(sum);
  for (double& logit : logits) logit -= logsumexp;
  return logits;
}

}  // namespace

Values weight_norm(Values weights, int columns) {
  for (size_t first = 0; first < weights.size(); first += columns) {
    double* v = &weights[first];
    const double norm = std::max(std::sqrt(dot(v, v, columns)), 1e-12);
    for (int j = 0; j < columns; ++j) v[j] /= norm;
  }
  return weights;
}

Values weight_norm_gradient(const Values& weights, int columns, Values gradient) {
  for (size_t first = 0; first < weights.size(); first += columns) {
    const double* v = &weights[first];
    double* g = &gradient[first];
    const double norm = std::sqrt(dot(v, v, columns));
    const double product = dot(v, g, columns);
    for (int j = 0; j < columns; ++j)
      g[j] = norm == 0 ? 0 : g[j] / norm - v[j] * product / (norm * norm * norm);
  }
  return gradient;
}

Distilled distillation(const Distiller& rule, const Values& student, const Values& teacher) {
  const size_t width = rule.center.size();
  const int images = teacher.size() / width / 2;
  const int views = student.size() / width / images;
  Distilled result{0, 0, Values(student.size()), Values(student.size())};
  for (int image = 0; image < images; ++image) {
    for (int t = 0; t < 2; ++t) {
      Values p = log_softmax(&teacher[(2 * image + t) * width], rule.center, rule.classes,
                             rule.teacher_temperature);
      for (double& value : p) {
        const double log_p = value;
        value = std::exp(log_p);
        result.teacher_entropy -= value * log_p;
      }
      for (int s = 0; s < views; ++s) {
        if (s == t) continue;
        const size_t row = s < 2 ? 2 * image + s : 2 * images + image * (views - 2) + s - 2;
        const Values log_q = log_softmax(&student[row * width], Values(width), rule.classes,
                                         rule.student_temperature);
        for (int k = 0; k < rule.classes; ++k) {
          const double q = std::exp(log_q[k]);
          result.loss -= p[k] * log_q[k];
          result.gradient[row * width + k] += (q - p[k]) / rule.student_temperature;
          result.gradient_terms[row * width + k] += (q + p[k]) / rule.student_temperature;
        }
      }
    }
  }
  return result;
}

Values mean_output(const Values& prototypes, const Values& inputs, int columns) {
  const size_t count = inputs.size() / columns;
  Values mean(prototypes.size() / columns);
  for (size_t i = 0; i < count; ++i) {
    for (size_t k = 0; k < mean.size(); ++k)
      mean[k] += dot(&prototypes[k * columns], &inputs[i * columns], columns) / count;
  }
  return mean;
}

Values moving_average(Values average, const Values& values, double momentum) {
  for (size_t i = 0; i < average.size(); ++i)
    average[i] = momentum * average[i] + (1 - momentum) * values[i];
  return average;
}

}  // namespace simclr::reference
