// DINO's last layer and loss as plain loops in double, written from their definitions.
#pragma once

#include "tests/reference/reference.h"

namespace simclr::reference {

Values weight_norm(Values weights, int columns);
Values weight_norm_gradient(const Values& weights, int columns, Values gradient);

struct Distiller {
  int classes = 0;
  Values center;  // as wide as a row
  double student_temperature = 1;
  double teacher_temperature = 1;
};
struct Distilled {
  double loss = 0;
  double teacher_entropy = 0;
  Values gradient;
  Values gradient_terms;  // the sum of the sizes of what each element of the gradient adds up
};
// Rows are ordered as in the operation.
Distilled distillation(const Distiller& rule, const Values& student, const Values& teacher);

// The mean of the layer's outputs for each row of `inputs`.
Values mean_output(const Values& prototypes, const Values& inputs, int columns);
Values moving_average(Values average, const Values& values, double momentum);

}  // namespace simclr::reference
