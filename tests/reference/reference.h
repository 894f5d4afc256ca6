// Every operation as plain loops in double, written from its definition. It shares no formula with
// the back ends.
#pragma once

#include <vector>

#include "kernels/ops/op.h"

namespace simclr::reference {

using Values = std::vector<double>;

// ---- layers.cpp ----

Values conv(const ConvShape& shape, const Values& x, const Values& weights);
Values conv_weight_gradient(const ConvShape& shape, const Values& x, const Values& dy);
Values conv_input_gradient(const ConvShape& shape, const Values& dy, const Values& weights);
Values gemm(GemmLayout layout, int m, int n, int k, const Values& a, const Values& b);
// Spreads a tensor of halved(shape) out, with zeros between.
Values on_even_pixels(Shape shape, const Values& halved_values);

Values channel_sums(const Values& values, int channels);
// The four rows that NormFinalize writes, from a two-pass variance of y.
Values norm_statistics(const Values& y, const Values& gamma, const Values& beta);
Values norm(const Values& y, const Values& statistics);
Values centred(const Values& y, const Values& statistics);
Values norm_input_gradient(const Values& y, const Values& statistics, const Values& gradient);
Values relu(Values values);

struct Pooled {
  Values out;
  Values taps;
};
Pooled max_pool_of_relu(Shape shape, const Values& x);
Values max_pool_gradient(Shape shape, const Values& taps, const Values& out_gradient);
Values average_pool(Shape shape, const Values& x);
Values average_pool_gradient(Shape shape, const Values& out_gradient);

// ---- loss.cpp ----

struct Normalized {
  Values z;
  Values inverse_norms;
};
Normalized l2_normalize(const Values& projection, const Values& bias, bool with_relu);
Values l2_normalize_gradient(const Normalized& normalized, const Values& dz, bool with_relu);

Values bias_add(Values projection, const Values& bias);

// One entry per row.
struct Loss {
  Values logsumexp;
  Values losses;
  Values correct;
  Values positive_counts;
};
struct Contrast {
  double temperature = 1;
  std::vector<int32_t> labels;
  bool positives_in_denominator = true;
};
Loss contrastive_loss(const Values& z, int width, const Contrast& rule);
// Of the mean loss, for all rows, by the chain rule through the whole matrix.
Values contrastive_gradient(const Values& z, int width, const Contrast& rule);

Loss cross_entropy(const Values& logits, int classes, const std::vector<int32_t>& labels);
// Of the sum of the losses.
Values cross_entropy_gradient(const Values& logits, int classes,
                              const std::vector<int32_t>& labels);

// ---- update.cpp ----

struct Parameter {
  Values weights;
  Values first;
  Values second;
  bool decays = false;
};
Values clip_norm(Values gradient, double limit);
// `step` counts from 1.
void update(const UpdateRule& rule, const UpdateScalars& scalars, int step, const Values& gradient,
            Parameter& parameter);

// ---- views.cpp ----

// From images in 0..1 to one view, [size, size, channels], before normalisation.
Values view(Shape shape, const Values& images, const AugmentParams& aug, int size, int blur_size,
            bool rgb);

}  // namespace simclr::reference
