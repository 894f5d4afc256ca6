# Files, archives and text, with the retrying of I/O errors.
simclr_add_layer(simclr_util
  PUBLIC fmt::fmt Threads::Threads PRIVATE simclr::Random123 simclr::zip ZLIB::ZLIB)
