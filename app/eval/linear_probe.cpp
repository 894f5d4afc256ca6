#include "app/eval/linear_probe.h"

#include <fmt/format.h>
#include <lbfgs.h>

#include <algorithm>
#include <exception>

#include "app/eval/preconditioner.h"

namespace simclr {
namespace {

// The search for l2 goes down from the strongest, in steps of sqrt(10).
constexpr double kStrongest = 10;
constexpr int kStrengths = 17;
constexpr double kWithoutHeldOut = 0.01;

constexpr int kMostIterations = 1000;
// Of its largest element. It is half of scikit-learn's, because a preconditioned search reaches a
// given gradient slightly further from the minimum.
constexpr double kGradientTolerance = 5e-5;

// All ranks run the same minimisation, on sums that they share.
class Regression {
 public:
  Regression(EvalContext& context, Features features, int classes)
      : context_(context),
        design_(context, std::move(features), std::max(classes, Preconditioner::kMostComponents)),
        preconditioner_(context, design_, classes),
        weights_(int64_t{classes} * design_.width()) {}

  // In the layout of DesignMatrix.
  std::vector<double>& weights() { return weights_; }
  LinearHead head() const { return design_.head(narrowed(weights_)); }

  // From where the last one ended, on the rows that are `used`. Returns whether it converged.
  bool minimise(const std::vector<bool>& used, double l2) {
    design_.select(used);
    fit_ = {l2};
    lbfgs_parameter_t parameters;
    lbfgs_parameter_init(&parameters);
    parameters.m = 10;
    parameters.max_iterations = kMostIterations;
    parameters.epsilon = 0;
    // Some builds of the library need memory of their own alignment.
    const auto count = static_cast<int>(weights_.size());
    const std::unique_ptr<double, void (*)(double*)> x(lbfgs_malloc(count), lbfgs_free);
    if (!x) throw std::bad_alloc();
    std::ranges::copy(preconditioner_.undo(weights_, l2), x.get());
    const int status = lbfgs(count, x.get(), nullptr, evaluate, follow, this, &parameters);
    if (failure_) std::rethrow_exception(failure_);
    if (status == LBFGSERR_OUTOFMEMORY) throw std::bad_alloc();
    weights_ = preconditioner_.apply({x.get(), weights_.size()}, l2);
    // A line search that fails has met the rounding of the fp32 products.
    return status != LBFGSERR_MAXIMUMITERATION;
  }

  double mean_loss(const std::vector<bool>& used) {
    design_.select(used);
    return design_.cross_entropy(narrowed(weights_), {});
  }

  // With the last minimisation's l2.
  double penalty(std::span<const double> weights) const {
    double squares = 0;
    for (size_t row = 0; row < weights.size(); row += design_.width()) {
      for (const double weight : weights.subspan(row, design_.features()))
        squares += weight * weight;
    }
    return fit_.l2 / 2 * squares;
  }

 private:
  struct Fit {
    double l2 = 0;
    double first_slope = 0;  // a slope is the largest element of the weights' gradient
    double slope = 0;
    int percent = 0;
  };

  static std::vector<float> narrowed(const std::vector<double>& values) {
    return {values.begin(), values.end()};
  }

  // Collective. Both arguments are in the preconditioner's variables.
  double objective(std::span<const double> point, std::span<double> point_gradient) {
    context_.advance(fmt::format("Fitting the probe with l2 {:.2g}: percent", fit_.l2),
                     fit_.percent, 100);
    const std::vector<double> weights = preconditioner_.apply(point, fit_.l2);
    std::vector<double> gradient(weights.size());
    const double loss = design_.cross_entropy(narrowed(weights), gradient);
    for (size_t row = 0; row < weights.size(); row += design_.width()) {
      for (size_t i = row; i < row + design_.features(); ++i) gradient[i] += fit_.l2 * weights[i];
    }
    fit_.slope = std::abs(std::ranges::max(gradient, {}, [](double x) { return std::abs(x); }));
    if (fit_.first_slope == 0) fit_.first_slope = fit_.slope;
    std::ranges::copy(preconditioner_.apply(gradient, fit_.l2), point_gradient.begin());
    return loss + penalty(weights);
  }

  // No exception may cross the C library. After one, a gradient of zeros ends the search.
  static double evaluate(void* instance, const double* x, double* gradient, int count,
                         double /*step*/) {
    Regression& self = *static_cast<Regression*>(instance);
    std::fill_n(gradient, count, 0.0);
    if (self.failure_) return 0;
    try {
      return self.objective(std::span(x, count), std::span(gradient, count));
    } catch (...) {
      self.failure_ = std::current_exception();
      return 0;
    }
  }

  // Anything but 0 stops the search. The slope falls about geometrically, which tells how much of
  // the fit is done.
  static int follow(void* instance, const double* /*x*/, const double* /*gradient*/,
                    double /*value*/, double /*length*/, double /*gradient_length*/,
                    double /*step*/, int /*count*/, int iteration, int /*evaluations*/) {
    Fit& fit = static_cast<Regression*>(instance)->fit_;
    if (fit.slope <= kGradientTolerance) return 1;
    const double start = std::max(fit.first_slope, fit.slope);
    const double share = std::log(start / fit.slope) / std::log(start / kGradientTolerance);
    fit.percent =
        std::max({fit.percent, static_cast<int>(100 * share), 100 * iteration / kMostIterations});
    return 0;
  }

  EvalContext& context_;
  DesignMatrix design_;
  Preconditioner preconditioner_;
  std::vector<double> weights_;
  Fit fit_;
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
  std::vector<double> best_weights = regression.weights();
  for (int i = 0; i < kStrengths; ++i) {
    const double l2 = kStrongest * std::pow(10.0, -0.5 * i);
    regression.minimise(fitted, l2);
    const double loss = regression.mean_loss(held_out);
    // Weaker ones would only overfit more, and take longer.
    if (loss > 1.005 * best_loss) break;
    if (loss >= best_loss) continue;
    best_l2 = l2;
    best_loss = loss;
    best_weights = regression.weights();
  }
  regression.weights() = best_weights;
  return best_l2;
}

}  // namespace

Probe fit_probe(EvalContext& context, Features features, std::span<const int32_t> labels,
                int classes, double l2, uint64_t seed) {
  Regression regression(context, std::move(features), classes);
  if (l2 == 0) l2 = choose_l2(regression, labels, seed);
  const std::vector<bool> all(labels.size(), true);
  const bool converged = regression.minimise(all, l2);
  return {regression.head(), l2, regression.mean_loss(all),
          regression.penalty(regression.weights()), converged};
}

}  // namespace simclr
