# Parameters, encoders and heads, and their import and export.
simclr_add_layer(simclr_nn USES simclr_loader PRIVATE nlohmann_json::nlohmann_json simclr::utf8proc)
