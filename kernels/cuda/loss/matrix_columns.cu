// Passes over an fp32 matrix that have sums or constants for each column. A thread takes one column
// of a band of rows, so it works out a single column's constants, which are in double precision.
#include "kernels/cuda/launch.cuh"
#include "kernels/math/standardize.h"

namespace simclr::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kBandRows = 32;
constexpr int kLoadsInFlight = 8;

int count_bands(const Matrix& matrix) { return divide_up(matrix.rows, kBandRows); }

Launch thread_per_column(int columns, int bands) {
  return {dim3(divide_up(columns, kThreads), bands), kThreads};
}
Launch thread_per_column(const Matrix& matrix) {
  return thread_per_column(matrix.columns, count_bands(matrix));
}

SIMCLR_DEVICE int own_column() { return static_cast<int>(blockIdx.x) * kThreads + thread_index(); }
SIMCLR_DEVICE int first_row() { return static_cast<int>(blockIdx.y) * kBandRows; }

SIMCLR_DEVICE float& at(const Matrix& matrix, int row) {
  return matrix.data[row * matrix.stride + own_column()];
}

// Writes value(row) down the thread's column. An input may be `out`, so the compiler cannot move a
// load above a store by itself.
template <class Value>
SIMCLR_DEVICE void fill_column(const Matrix& out, const Value& value) {
  const int end = min(first_row() + kBandRows, out.rows);
#pragma unroll 1
  for (int row = first_row(); row < end; row += kLoadsInFlight) {
    float values[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) values[i] = value(min(row + i, end - 1));
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (row + i < end) at(out, row + i) = values[i];
    }
  }
}

__global__ void __launch_bounds__(kThreads) scale_matrix_kernel(const ScaleMatrix op) {
  if (own_column() >= op.out.columns) return;
  const float scale = op.scale * (op.state == nullptr ? 1.0F : op.state->loss_scale);
  fill_column(op.out, [&](int row) { return scale * at(op.in, row); });
}

// Each band's sums have the layout of the result.
__global__ void __launch_bounds__(kThreads)
    band_sums_kernel(const Matrix a, const Matrix b, double* parts) {
  if (own_column() >= a.columns) return;
  const int end = min(first_row() + kBandRows, a.rows);
  double sum = 0;
  double product = 0;
#pragma unroll kLoadsInFlight
  for (int row = first_row(); row < end; ++row) {
    const double value = at(a, row);
    sum += value;
    product += value * at(b, row);
  }
  double* own = parts + int64_t{blockIdx.y} * 2 * a.columns + own_column();
  own[0] = sum;
  own[a.columns] = product;
}

__global__ void __launch_bounds__(kThreads)
    add_bands_kernel(const double* parts, int bands, int count, double* sums) {
  if (own_column() >= count) return;
  double sum = 0;
#pragma unroll kLoadsInFlight
  for (int band = 0; band < bands; ++band) sum += parts[int64_t{band} * count + own_column()];
  sums[own_column()] = sum;
}

__global__ void __launch_bounds__(kThreads)
    standardize_kernel(const Matrix x, const ColumnMeans means, double count, bool scales,
                       float* running_mean, float* running_variance, const Matrix out) {
  const int column = own_column();
  if (column >= out.columns) return;
  if (blockIdx.y == 0 && running_mean != nullptr)
    update_running(means.moments(column), count, running_mean[column], running_variance[column]);
  const auto mean = static_cast<float>(means.of_values(column));
  const float scale = scales ? means.invstd(column) : 1.0F;
  fill_column(out, [&](int row) { return (at(x, row) - mean) * scale; });
}

__global__ void __launch_bounds__(kThreads)
    standardize_backward_kernel(const Matrix gradient, const Matrix out, const ColumnMeans means,
                                const ColumnMeans gradient_means, const Matrix dx) {
  const int column = own_column();
  if (column >= dx.columns) return;
  const auto mean = static_cast<float>(gradient_means.of_values(column));
  const auto slope = static_cast<float>(gradient_means.of_products(column));
  const float scale = means.invstd(column);
  fill_column(dx,
              [&](int row) { return (at(gradient, row) - mean - at(out, row) * slope) * scale; });
}

__global__ void __launch_bounds__(kThreads)
    decorrelation_gradient_kernel(const DecorrelationGradient op) {
  if (own_column() >= op.gradient.columns) return;
  const DecorrelationTerms terms = decorrelation_terms(op.rule, op.sums, own_column());
  const float scale = op.state->loss_scale;
  fill_column(op.gradient, [&](int row) {
    return scale * (terms.product * at(op.product, row) + terms.own * at(op.own, row) +
                    terms.other * at(op.other, row) + terms.constant);
  });
}

// Nothing for one band, whose sums are written in place.
size_t band_sums_bytes(const Matrix& matrix) {
  const int bands = count_bands(matrix);
  return bands == 1 ? 0 : sizeof(double) * bands * 2 * matrix.columns;
}

}  // namespace

void enqueue(Queue& queue, const ScaleMatrix& op) {
  launch<scale_matrix_kernel>(queue, thread_per_column(op.out), op);
}

void prepare(Queue& queue, const ColumnSums& op) { queue.reserve_scratch(band_sums_bytes(op.a)); }

void enqueue(Queue& queue, const ColumnSums& op) {
  const int bands = count_bands(op.a);
  const int count = 2 * op.a.columns;
  double* parts = bands == 1 ? op.sums.data() : queue.scratch<double>(band_sums_bytes(op.a));
  launch<band_sums_kernel>(queue, thread_per_column(op.a), op.a, op.b, parts);
  if (bands == 1) return;
  launch<add_bands_kernel>(queue, thread_per_column(count, 1), parts, bands, count, op.sums.data());
}

void enqueue(Queue& queue, const Standardize& op) {
  launch<standardize_kernel>(queue, thread_per_column(op.out), op.x,
                             ColumnMeans{op.sums.data(), op.x.columns, 1 / op.count}, op.count,
                             op.scales, data_or_null(op.running_mean),
                             data_or_null(op.running_variance), op.out);
}

void enqueue(Queue& queue, const StandardizeBackward& op) {
  launch<standardize_backward_kernel>(
      queue, thread_per_column(op.dx), op.gradient, op.out,
      ColumnMeans{op.sums.data(), op.dx.columns, 1 / op.count},
      ColumnMeans{op.gradient_sums.data(), op.dx.columns, 1 / op.count}, op.dx);
}

void enqueue(Queue& queue, const DecorrelationGradient& op) {
  launch<decorrelation_gradient_kernel>(queue, thread_per_column(op.gradient), op);
}

}  // namespace simclr::cuda
