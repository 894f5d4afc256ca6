// Weighted k-nearest-neighbour classification by cosine similarity: each of the k nearest
// references votes for its class with the weight exp(similarity / temperature). A class's
// probability is its share of the votes.
#pragma once

#include "app/eval/accuracy.h"
#include "app/eval/device_matrix.h"

namespace simclr {

struct KnnOptions {
  int neighbours = 200;
  double temperature = 0.1;
};

// Scales each row to length 1, as KnnClassifier takes them.
void normalise_rows(const EvalContext& context, Features& features);

// References stay on the ranks that hold them, and queries come by a tile at a time, so no matrix
// of all similarities is kept. The device multiplies, and the host's cores pick the nearest.
class KnnClassifier {
 public:
  // Allocates all that it needs on the device, for references in blocks of `block_rows`.
  KnnClassifier(EvalContext& context, int width, int64_t block_rows, int64_t queries);

  int64_t device_bytes() const { return memory_.total_bytes(); }

  // Collective. If the two are one object, no image is its own neighbour. Of equally near
  // references the earlier counts.
  Accuracy test(const Features& references, const Features& queries, int classes,
                const KnnOptions& options) const;

 private:
  // [queries, references] on the host, until the next call.
  Matrix similarities(const Matrix& queries, const Matrix& references) const;

  EvalContext& context_;
  int tile_rows_;
  Memory memory_;
  DeviceBuffer staging_;
  DeviceBuffer tile_;
  DeviceBuffer similarities_;
  std::span<float> host_similarities_;  // on a CPU, the same memory
};

}  // namespace simclr
