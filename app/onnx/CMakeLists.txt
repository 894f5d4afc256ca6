# A trained model as an ONNX graph.
simclr_add_layer(simclr_onnx USES simclr_nn)
