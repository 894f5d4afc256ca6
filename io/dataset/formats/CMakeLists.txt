# A reader for each format, and the writer of packed files.
if(NOT SIMCLR_WITH_TAR)
  set(absent tar_index.cpp)
endif()
simclr_add_layer(simclr_formats USES simclr_dataset simclr_hdf5 EXCLUDE ${absent} PUBLIC simclr::with_tar
  PRIVATE HDF5::HDF5 simclr::lzf simclr::utf8proc simclr::zip ZLIB::ZLIB)
