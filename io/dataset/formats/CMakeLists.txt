# A reader for each format, and the writer of packed files.
simclr_add_layer(simclr_formats USES simclr_dataset simclr_hdf5
  PRIVATE HDF5::HDF5 simclr::lzf simclr::utf8proc simclr::zip ZLIB::ZLIB)
