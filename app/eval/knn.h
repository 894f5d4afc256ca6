// Weighted k-nearest-neighbour classification by cosine similarity: each of the k nearest
// references votes for its class with the weight exp(similarity / temperature).
#pragma once

#include "app/eval/accuracy.h"
#include "app/eval/feature_reader.h"

namespace simclr {

struct KnnOptions {
  int neighbours = 200;
  double temperature = 0.1;
};

// Scales each row to length 1, as knn_accuracy() takes them.
void normalise_rows(Features& features);

// Collective. References stay on the ranks that hold them, and queries come by a tile at a time, so
// no matrix of similarities is kept. If the two are one object, no image is its own neighbour. Of
// equally near references the earlier counts.
Accuracy knn_accuracy(EvalContext& context, const Features& references, const Features& queries,
                      int classes, const KnnOptions& options);

}  // namespace simclr
