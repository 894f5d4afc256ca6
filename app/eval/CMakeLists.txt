# Features, k-NN and the linear probe.
simclr_add_layer(simclr_eval USES simclr_nn PRIVATE simclr::lbfgs nlohmann_json::nlohmann_json)
