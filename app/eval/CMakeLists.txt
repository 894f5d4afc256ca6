# Features, their effective rank, k-NN and the linear probe.
simclr_add_layer(simclr_eval USES simclr_nn PRIVATE Eigen3::Eigen simclr::lbfgs nlohmann_json::nlohmann_json)
