// The forward passes of app/nn/ in evaluation mode, as nodes.
#pragma once

#include "app/onnx/layers.h"

namespace simclr {

// From normalised images [N, C, H, W] to features [N, D].
OnnxGraph::Value add_resnet(OnnxLayers& graph, const OnnxGraph::Value& images, Stem stem);
OnnxGraph::Value add_vit(OnnxLayers& graph, const OnnxGraph::Value& images,
                         const Architecture& architecture, int image_size);

// The projector, or a classifier.
OnnxGraph::Value add_head(OnnxLayers& graph, const OnnxGraph::Value& features,
                          const HeadConfig& head);

}  // namespace simclr
