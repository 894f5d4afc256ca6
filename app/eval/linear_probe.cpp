#include "app/eval/linear_probe.h"

#include <lbfgs.h>

#include <algorithm>
#include <exception>

namespace simclr {
namespace {

// The search for l2 goes down from the strongest, in steps of sqrt(10).
constexpr double kStrongest = 10;
constexpr int kStrengths = 17;
constexpr double kWithoutHeldOut = 0.01;

constexpr int kMostIterations = 1000;
constexpr double kGradientTolerance = 1e-4;  // of its largest element, as in scikit-learn

// Rounds to a multiple of 2^-24. Sums of such numbers are exact below 2^29, so their order, and
// with it the number of ranks, changes nothing.
double on_grid(double value) {
  constexpr double kShift = 0x1.8p28;
  return (value + kShift) - kShift;
}

// Collective. The mean of term(value, column) over the labelled rows, added in the blocks' order.
template <class Term>
std::vector<double> column_means(const World& world, const Features& features, const Term& term) {
  const int64_t width = features.width;
  std::vector<double> sums(features.blocks() * width);
  int64_t rows = 0;
  for (const FeatureBlock& block : features.own) {
    double* sum = &sums[block.first / features.block_rows * width];
    for (int row = 0; row < block.rows(); ++row) {
      if (block.labels[row] == kNoLabel) continue;
      ++rows;
      for (int i = 0; i < width; ++i) sum[i] += term(block.values[row * width + i], i);
    }
  }
  world.all_reduce_sum(sums);
  const double count = std::max<int64_t>(world.all_reduce_sum(rows), 1);
  std::vector<double> means(width);
  for (size_t i = 0; i < sums.size(); ++i) means[i % width] += sums[i] / count;
  return means;
}

// Gives each feature a mean of 0 and a variance of 1.
class Standardiser {
 public:
  Standardiser(const World& world, Features& features)
      : mean_(column_means(world, features, [](double value, int) { return value; })),
        scale_(column_means(world, features, [this](double value, int column) {
          return (value - mean_[column]) * (value - mean_[column]);
        })) {
    // A feature that varies by no more than its rounding is left out.
    for (size_t i = 0; i < scale_.size(); ++i) {
      const double stddev = std::sqrt(scale_[i]);
      scale_[i] = stddev > 1e-6 * std::abs(mean_[i]) + 1e-20 ? 1 / stddev : 0;
    }
    for (FeatureBlock& block : features.own) {
      for (float* value = block.values.data(); value != std::to_address(block.values.end());) {
        for (size_t i = 0; i < mean_.size(); ++i, ++value)
          *value = static_cast<float>((*value - mean_[i]) * scale_[i]);
      }
    }
  }

  // The classifier that gives the same logits for features as they were.
  LinearClassifier undo(LinearClassifier classifier) const {
    for (int label = 0; label < classifier.classes; ++label) {
      double bias = classifier.bias[label];
      for (size_t i = 0; i < mean_.size(); ++i) {
        float& weight = classifier.weights[label * mean_.size() + i];
        weight = static_cast<float>(weight * scale_[i]);
        bias -= weight * mean_[i];
      }
      classifier.bias[label] = static_cast<float>(bias);
    }
    return classifier;
  }

 private:
  std::vector<double> mean_;
  std::vector<double> scale_;
};

// All ranks run the same minimisation, on sums that they share.
class Regression {
 public:
  Regression(EvalContext& context, const Features& features, int classes)
      : context_(context),
        features_(features),
        classes_(classes),
        weight_count_(int64_t{padded_channels(classes)} * features.width),
        point_(weight_count_ + padded_channels(classes)) {}

  // The weights, and then the biases.
  std::vector<double>& point() { return point_; }
  LinearClassifier classifier() const { return classifier_at(point_.data()); }

  // From where the last one ended, on the rows that are `used`. Returns whether it converged.
  bool minimise(const std::vector<bool>& used, double l2) {
    used_ = &used;
    l2_ = l2;
    lbfgs_parameter_t parameters;
    lbfgs_parameter_init(&parameters);
    parameters.m = 10;
    parameters.max_iterations = kMostIterations;
    // Some builds of the library need memory of their own alignment.
    const auto count = static_cast<int>(point_.size());
    const std::unique_ptr<double, void (*)(double*)> x(lbfgs_malloc(count), lbfgs_free);
    if (!x) throw std::bad_alloc();
    std::copy(point_.begin(), point_.end(), x.get());
    const int status = lbfgs(count, x.get(), nullptr, evaluate, follow, this, &parameters);
    if (failure_) std::rethrow_exception(failure_);
    if (status == LBFGSERR_OUTOFMEMORY) throw std::bad_alloc();
    std::copy_n(x.get(), count, point_.begin());
    // A line search that fails has met the rounding of the fp32 products.
    return status != LBFGSERR_MAXIMUMITERATION;
  }

  double mean_loss(const std::vector<bool>& used) const {
    return sums_at(point_.data(), used).back();
  }

 private:
  LinearClassifier classifier_at(const double* x) const {
    return {classes_, {x, x + weight_count_}, {x + weight_count_, x + point_.size()}};
  }

  // Collective. The gradient of the mean cross-entropy, followed by its value.
  std::vector<double> sums_at(const double* x, const std::vector<bool>& used) const {
    const LinearClassifier classifier = classifier_at(x);
    const size_t columns = classifier.bias.size();
    std::vector<double> sums(point_.size() + 1);
    std::vector<float> gradient(weight_count_);
    int64_t rows = 0;
    for (const FeatureBlock& block : features_.own) {
      std::vector<float> logits = classifier.logits(context_, block);
      for (int row = 0; row < block.rows(); ++row) {
        const std::span own = std::span(logits).subspan(row * columns, classes_);
        if (block.labels[row] == kNoLabel || !used[block.first + row]) {
          std::fill(own.begin(), own.end(), 0.0F);
          continue;
        }
        ++rows;
        sums.back() += on_grid(cross_entropy(own, block.labels[row]));
        for (int i = 0; i < classes_; ++i) sums[weight_count_ + i] += on_grid(own[i]);
      }
      context_.weighted_sums(block.values, logits, features_.width, gradient);
      for (int64_t i = 0; i < weight_count_; ++i) sums[i] += on_grid(gradient[i]);
    }
    context_.world.all_reduce_sum(sums);
    const double count = std::max<int64_t>(context_.world.all_reduce_sum(rows), 1);
    for (double& sum : sums) sum /= count;
    return sums;
  }

  // No exception may cross the C library. After one, a gradient of zeros ends the search.
  static double evaluate(void* instance, const double* x, double* gradient, int count,
                         double /*step*/) {
    Regression& self = *static_cast<Regression*>(instance);
    std::fill_n(gradient, count, 0.0);
    if (self.failure_) return 0;
    try {
      self.context_.advance("Fitting the probe: iteration", self.iteration_, kMostIterations);
      const std::vector<double> sums = self.sums_at(x, *self.used_);
      std::copy_n(sums.begin(), count, gradient);
      double squares = 0;
      for (int64_t i = 0; i < self.weight_count_; ++i) {
        squares += x[i] * x[i];
        gradient[i] += self.l2_ * x[i];
      }
      return sums.back() + self.l2_ / 2 * squares;
    } catch (...) {
      self.failure_ = std::current_exception();
      return 0;
    }
  }

  // Anything but 0 stops the search.
  static int follow(void* instance, const double* /*x*/, const double* gradient, double /*value*/,
                    double /*length*/, double /*gradient_length*/, double /*step*/, int count,
                    int iteration, int /*evaluations*/) {
    static_cast<Regression*>(instance)->iteration_ = iteration;
    return std::all_of(gradient, gradient + count,
                       [](double slope) { return std::abs(slope) <= kGradientTolerance; });
  }

  EvalContext& context_;
  const Features& features_;
  int classes_;
  int64_t weight_count_;
  std::vector<double> point_;
  const std::vector<bool>* used_ = nullptr;
  double l2_ = 0;
  int iteration_ = 0;
  std::exception_ptr failure_;
};

// Leaves the regression at the best one's solution.
double choose_l2(Regression& regression, std::span<const int32_t> labels, uint64_t seed) {
  // Not the order in which --label-fraction chose them.
  const std::vector<int64_t> positions =
      choose_by_class(labels, ~seed, [](int64_t images) { return (images + 3) / 5; });
  if (positions.empty()) return kWithoutHeldOut;
  std::vector<bool> held_out(labels.size());
  for (const int64_t position : positions) held_out[position] = true;
  std::vector<bool> fitted = held_out;
  fitted.flip();

  double best_l2 = kStrongest;
  double best_loss = INFINITY;
  std::vector<double> best_point = regression.point();
  for (int i = 0; i < kStrengths; ++i) {
    const double l2 = kStrongest * std::pow(10.0, -0.5 * i);
    regression.minimise(fitted, l2);
    const double loss = regression.mean_loss(held_out);
    // Weaker ones would only overfit more, and take longer.
    if (loss > 1.005 * best_loss) break;
    if (loss >= best_loss) continue;
    best_l2 = l2;
    best_loss = loss;
    best_point = regression.point();
  }
  regression.point() = best_point;
  return best_l2;
}

}  // namespace

Probe fit_probe(EvalContext& context, Features features, std::span<const int32_t> labels,
                int classes, double l2, uint64_t seed) {
  const Standardiser standardiser(context.world, features);
  Regression regression(context, features, classes);
  if (l2 == 0) l2 = choose_l2(regression, labels, seed);
  const std::vector<bool> all(labels.size(), true);
  const bool converged = regression.minimise(all, l2);
  return {standardiser.undo(regression.classifier()), l2, regression.mean_loss(all), converged};
}

}  // namespace simclr
