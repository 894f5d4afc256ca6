# What `trainer compare` reads from run folders, and its tables and page.
simclr_add_layer(simclr_compare USES simclr_train
  PRIVATE nlohmann_json::nlohmann_json simclr::utf8proc)
