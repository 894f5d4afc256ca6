#pragma once

#include "app/eval/feature_reader.h"

namespace simclr {

// Collective. RankMe (Garrido et al., arXiv 2210.02885): the exponential of the entropy of the
// features' singular values. It runs from 1, when all images have the same features, to the smaller
// of the two counts. NaN if no image could be read.
double effective_rank(EvalContext& context, const Features& features);

}  // namespace simclr
