# Files in and out. No vendor header is part of this target's interface.
add_library(simclr_io STATIC
  atomic_file.cpp
  file_system.cpp
  hdf5.cpp
  hdf5_driver.cpp
  hdf5_handles.cpp
  png_writer.cpp
  retry.cpp
  writable_file.cpp
  data/array_header.cpp
  data/array_images.cpp
  data/bytes.cpp
  data/container.cpp
  data/conversion.cpp
  data/dataset.cpp
  data/decode.cpp
  data/discovery.cpp
  data/file_kind.cpp
  data/folder_listing.cpp
  data/generated.cpp
  data/hdf5_array.cpp
  data/hdf5_container.cpp
  data/hdf5_rows.cpp
  data/image_files.cpp
  data/label_arrays.cpp
  data/label_files.cpp
  data/label_table.cpp
  data/labels.cpp
  data/names.cpp
  data/numpy_container.cpp
  data/open_dataset.cpp
  data/pack.cpp
  data/parallel_reader.cpp
  data/prefetcher.cpp
  data/records.cpp
  data/resize.cpp
  data/sampler.cpp
  data/stored_images.cpp
  data/survey.cpp
  data/zip_archive.cpp
)
target_compile_options(simclr_io PRIVATE -fopenmp-simd)
target_link_libraries(simclr_io
  PUBLIC Threads::Threads
  PRIVATE fmt::fmt HDF5::HDF5 JPEG::JPEG PNG::PNG simclr::csv simclr::exif simclr::lzf
    simclr::Random123 simclr::utf8proc simclr::zip ZLIB::ZLIB)
