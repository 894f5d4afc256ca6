# What a run writes, and reads back.
simclr_add_layer(simclr_run_files USES simclr_hdf5 simclr_math
  PRIVATE nlohmann_json::nlohmann_json simclr::protozero ZLIB::ZLIB)
