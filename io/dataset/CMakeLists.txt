# A data set and its description, whatever the format.
simclr_add_layer(simclr_dataset USES simclr_image simclr_labels
  PRIVATE nlohmann_json::nlohmann_json simclr::Random123 ZLIB::ZLIB)
set_source_files_properties(levels.cpp PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-ffp-contract=off")
