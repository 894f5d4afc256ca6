// A trained model as one ONNX file, from pixels in 0..1 to its outputs.
#pragma once

#include "app/nn/trained_model.h"

namespace simclr {

struct OnnxOptions {
  bool with_head = false;     // a classifier is written in any case
  bool dynamic_size = false;  // the height and the width are free, which only a ResNet's can be
};

// The model's format has a mean and a standard deviation per channel, and a size unless that is
// free. Returns the input and the outputs, in words. Throws InputError.
std::string export_onnx(const std::filesystem::path& path, TrainedModel model,
                        const OnnxOptions& options);

}  // namespace simclr
