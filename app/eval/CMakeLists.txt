# Features, their effective rank, classifiers of them, and their results.
simclr_add_layer(simclr_eval USES simclr_nn
  PRIVATE Eigen3::Eigen simclr::csv simclr::lbfgs nlohmann_json::nlohmann_json)
target_compile_options(simclr_eval PRIVATE -fopenmp-simd)
