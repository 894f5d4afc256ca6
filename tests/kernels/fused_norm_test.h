// The fixture of fused_norm_test.cpp, which a test program may instantiate for more back ends.
#pragma once

#include <map>

#include "tests/kernels/rig.h"

namespace simclr::test {

class FusedNorm : public Operation {
 protected:
  // A 1x1 convolution and its norm, and the gradient at the norm's output.
  struct Layer {
    ConvShape shape;
    Values x;
    Values weights;
    Values gamma;
    Values beta;
    Values gradient;
  };
  // By name: the norm's output after a ReLU, and each gradient.
  using Results = std::map<std::string, Values>;

  struct Sizes {
    double mean_of_x = 0.5;  // its standard deviation is 1
    double gamma = 1;
    double gradient = 1;
  };

  Layer random_layer(const ConvShape& shape, Sizes sizes);
  static Results reference_results(const Layer& layer);
  // Each rank takes a slice of the images, and the host does their all-reduces.
  Results run_layer(const Layer& layer, int ranks, bool fused);
  void expect_as_close_as_plain(const Layer& layer, int ranks);

  void run(const Op& op) {
    backend().prepare(op);
    backend().run(op);
  }
};

}  // namespace simclr::test
