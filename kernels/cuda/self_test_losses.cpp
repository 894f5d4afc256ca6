// The self-test of the losses on whole batches, of DINO's, and of the updates that they need.
#include "kernels/cuda/self_test.h"
#include "kernels/update_chunks.h"

namespace simclr::cuda {
namespace {

const UpdateState* scaling_state(Trial& trial) {
  return trial.input(std::vector{UpdateState{.loss_scale = 4}}).data();
}

Matrix random_matrix(Trial& trial, int rows, int columns) {
  return Matrix::dense(trial.random_floats(rows * columns), columns);
}

Matrix output_matrix(Trial& trial, const char* name, int rows, int columns) {
  return Matrix::dense(trial.output<float>(name, rows * columns), columns);
}

// The second product's sum is long enough to be split over blocks.
void try_matrix_products(Trial& trial, int rows) {
  trial.run(MatrixProduct{random_matrix(trial, rows, 24).column_range(0, 21),
                          random_matrix(trial, 21, 72), false, 0.5F,
                          output_matrix(trial, "product", rows, 72)});
  trial.run(MatrixProduct{random_matrix(trial, 9, 524), random_matrix(trial, 12, 524), true, 0.5F,
                          output_matrix(trial, "transposed product", 9, 12)});
}

void try_columns(Trial& trial, int rows) {
  constexpr int kColumns = 136;
  const auto column_sums = [&](const char* name, const Matrix& a, const Matrix& b) {
    const ColumnSums op{a, b, trial.output<double>(name, 2 * kColumns)};
    trial.run(op);
    return op.sums;
  };
  const auto output = [&](const char* name) { return output_matrix(trial, name, rows, kColumns); };
  const double count = rows;
  const Matrix raw = random_matrix(trial, rows, kColumns);
  const Matrix other = random_matrix(trial, rows, kColumns);
  const Standardize forward{raw,
                            column_sums("sums", raw, raw),
                            count,
                            true,
                            trial.random_floats(kColumns),
                            trial.random_floats(kColumns),
                            output("standardized")};
  trial.compare("running mean", forward.running_mean);
  trial.compare("running variance", forward.running_variance);
  trial.run(forward);
  const std::span<double> cross = column_sums("cross sums", other, forward.out);
  trial.run(StandardizeBackward{other, forward.out, forward.sums, count, cross, output("dx")});

  const ScaleMatrix product{other, 0.75F, scaling_state(trial), output("scaled matrix")};
  trial.run(product);
  const DecorrelationSums sums{forward.sums.data(), forward.sums.data() + kColumns, cross.data(),
                               cross.data() + kColumns,
                               column_sums("sums of products", raw, product.out).data() + kColumns};
  for (const DecorrelationKind kind : {DecorrelationKind::kVicreg, DecorrelationKind::kBarlow}) {
    trial.run(DecorrelationGradient{{kind, count, kColumns, 2, 8, 4},
                                    sums,
                                    forward.out,
                                    other,
                                    product.out,
                                    product.state,
                                    output("decorrelation gradient")});
  }
}

void try_prototypes(Trial& trial, int rows) {
  const Shape shape{rows, 1, 1, 136};
  const std::span<float> weights = trial.random_floats(shape.elements());
  trial.run(WeightNorm{weights, trial.output("normalized weights", shape)});
  const WeightNormBackward backward{weights, shape.c, trial.random_floats(shape.elements())};
  trial.compare("weight gradient", backward.gradient);
  trial.run(backward);
  const std::vector<float> sums = trial.random(shape.c);
  const UpdateCenter center{trial.random_tensor(shape),
                            trial.input(std::vector<double>(sums.begin(), sums.end())), 3, 0.25F,
                            trial.random_floats(rows)};
  trial.compare("center", center.center);
  trial.run(center);
}

// Temperatures are high, so that no probability stands far above the tolerance's root mean square.
void try_distillation(Trial& trial, int images) {
  constexpr int kWidth = 1048;
  const Shape students{images * (kGlobalViews + 1), 1, 1, kWidth};
  const auto logits = [&](Shape shape) {
    return Tensor{trial.random_floats(shape.elements()).data(), DType::kF32, shape};
  };
  trial.run(Distillation{
      logits(students), logits({images * kGlobalViews, 1, 1, kWidth}), trial.random_floats(kWidth),
      kWidth - 3, 0.5F, trial.input(std::vector{0.75F}).data(), 16, scaling_state(trial),
      trial.output("gradient", students), trial.output<double>("totals", kDistillationTotals)});
}

void try_teacher(Trial& trial) {
  constexpr int kCount = 4104;
  const Shape shape{1, 1, 1, kCount};
  const MovingAverage average{trial.random_floats(kCount), trial.input(std::vector{0.25F}).data(),
                              trial.random_floats(kCount),
                              trial.output("low-precision teacher", shape)};
  trial.compare("teacher", average.teacher);
  trial.run(average);
  trial.run(Widen{trial.random_tensor(shape), trial.output<float>("widened values", kCount)});
}

// The first tensor is frozen, and the second has sat out one update.
void try_update_groups(Trial& trial) {
  constexpr int kCount = 1032;
  std::vector<UpdateChunk> chunks;
  for (uint8_t group = 0; group < 3; ++group)
    append_update_chunks(chunks, group * kCount, kCount, true, group, 1.0F + group);
  const Update op{.rule = {.clip_norm = 4, .clips_each_tensor = true},
                  .chunks = trial.input(chunks),
                  .norms = trial.input(std::vector<ChunkNorms>(chunks.size())),
                  .scalars = trial.input(std::vector{UpdateScalars{0.5F, 0.125F, {2, 1}}}).data(),
                  .state = trial.input(std::vector{UpdateState{.updates = 1}}).data(),
                  .gradients = trial.random_floats(3 * kCount),
                  .weights = trial.random_floats(3 * kCount),
                  .first_moments = trial.random_floats(3 * kCount),
                  .second_moments = trial.input(std::vector(3 * kCount, 0.25F))};
  trial.compare("weights", op.weights);
  trial.compare("first moments", op.first_moments);
  trial.run(op);
}

}  // namespace

std::vector<Check> loss_checks(int multiprocessors) {
  const int rows = 131 + 2 * multiprocessors;
  return {{"fp32 matrix product", [=](Trial& trial) { try_matrix_products(trial, rows); }},
          {"decorrelation loss", [=](Trial& trial) { try_columns(trial, rows); }},
          {"prototype layer", [=](Trial& trial) { try_prototypes(trial, rows); }},
          {"DINO loss", [=](Trial& trial) { try_distillation(trial, 7 + multiprocessors / 4); }},
          {"teacher's moving average", try_teacher},
          {"optimizer with frozen tensors", try_update_groups}};
}

}  // namespace simclr::cuda
