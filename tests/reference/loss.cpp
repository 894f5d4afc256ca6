#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/reference/reference.h"

namespace simclr::reference {
namespace {

double dot(const Values& a, size_t a_row, const Values& b, size_t b_row, size_t width) {
  return std::inner_product(&a[a_row * width], &a[a_row * width] + width, &b[b_row * width], 0.0);
}

}  // namespace

Unit l2_normalize(const Values& projection, const Values& bias, bool with_relu) {
  const size_t width = bias.size();
  Values u(projection.size());
  for (size_t i = 0; i < u.size(); ++i) u[i] = projection[i] + bias[i % width];
  if (with_relu) u = relu(u);
  Unit unit{u, {}};
  for (size_t row = 0; row < u.size() / width; ++row) {
    const double length = std::max(std::sqrt(dot(u, row, u, row, width)), 1e-12);
    unit.inverse_norms.push_back(1 / length);
    for (size_t d = 0; d < width; ++d) unit.z[row * width + d] /= length;
  }
  return unit;
}

Values l2_normalize_gradient(const Unit& unit, const Values& dz, bool with_relu) {
  const size_t width = dz.size() / unit.inverse_norms.size();
  Values du(dz.size());
  for (size_t i = 0; i < du.size(); ++i) {
    if (with_relu && unit.z[i] <= 0) continue;
    const size_t row = i / width;
    du[i] = (dz[i] - unit.z[i] * dot(unit.z, row, dz, row, width)) * unit.inverse_norms[row];
  }
  return du;
}

// Double holds exp(1 / 0.01), so no maximum needs subtracting.
Loss contrastive_loss(const Values& z, int width, double temperature) {
  const size_t rows = z.size() / width;
  Loss loss;
  for (size_t i = 0; i < rows; ++i) {
    const double positive = dot(z, i, z, i ^ 1, width) / temperature;
    double sum = std::exp(positive);
    bool correct = true;
    for (size_t j = 0; j < rows; ++j) {
      if (j / 2 == i / 2) continue;
      const double negative = dot(z, i, z, j, width) / temperature;
      sum += std::exp(negative);
      correct = correct && positive > negative;
    }
    loss.logsumexp.push_back(std::log(sum));
    loss.losses.push_back(std::log(sum) - positive);
    loss.correct.push_back(correct ? 1 : 0);
  }
  return loss;
}

Values contrastive_gradient(const Values& z, int width, double temperature) {
  const size_t rows = z.size() / width;
  const Values logsumexp = contrastive_loss(z, width, temperature).logsumexp;
  Values dz(z.size());
  for (size_t i = 0; i < rows; ++i) {
    for (size_t j = 0; j < rows; ++j) {
      if (j == i) continue;
      const double probability = std::exp(dot(z, i, z, j, width) / temperature - logsumexp[i]);
      const double weight = (probability - (j == (i ^ 1) ? 1 : 0)) / (temperature * rows);
      for (int d = 0; d < width; ++d) {
        dz[i * width + d] += weight * z[j * width + d];
        dz[j * width + d] += weight * z[i * width + d];
      }
    }
  }
  return dz;
}

}  // namespace simclr::reference
