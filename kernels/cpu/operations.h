// The CPU's operations other than convolution. kernels/operations.h says what each one means.
#pragma once

#include "kernels/cpu/workers.h"

namespace simclr::cpu {

void reserve_for_views(Workers& workers, Shape images, Shape views);
void run(Workers& workers, const Augment& op);

void run(Workers& workers, const NormFinalize& op);
void run(Workers& workers, const NormRelu& op);
void run(Workers& workers, const NormBackward& op);

void run(Workers& workers, const MaxPool& op);
void run(Workers& workers, const MaxPoolBackward& op);
void run(Workers& workers, const AveragePool& op);
void run(Workers& workers, const AveragePoolBackward& op);

void run(Workers& workers, const L2Normalize& op);
void run(Workers& workers, const L2NormalizeBackward& op);

void reserve_for_loss(Workers& workers, const LossShape& shape);
void run(Workers& workers, const LossForward& op);
void run(Workers& workers, const LossBackward& op);

void run(Workers& workers, const Accumulate& op);
void run(Workers& workers, const Update& op);

}  // namespace simclr::cpu
