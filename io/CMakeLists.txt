# Files in and out. No vendor header is part of this target's interface.
add_library(simclr_io STATIC
  dataset/conversion.cpp
  dataset/dataset.cpp
  dataset/formats/array_header.cpp
  dataset/formats/array_images.cpp
  dataset/formats/checksummed_rows.cpp
  dataset/formats/container.cpp
  dataset/formats/hdf5_array.cpp
  dataset/formats/hdf5_attributes.cpp
  dataset/formats/hdf5_container.cpp
  dataset/formats/hdf5_paths.cpp
  dataset/formats/hdf5_rows.cpp
  dataset/formats/hdf5_selection.cpp
  dataset/formats/hdf5_survey.cpp
  dataset/formats/image_files.cpp
  dataset/formats/numpy_container.cpp
  dataset/formats/records.cpp
  dataset/generated.cpp
  dataset/infer/arrays.cpp
  dataset/infer/classes.cpp
  dataset/infer/folders.cpp
  dataset/infer/infer.cpp
  dataset/infer/label_arrays.cpp
  dataset/infer/label_files.cpp
  dataset/infer/label_table.cpp
  dataset/infer/names.cpp
  dataset/infer/pixels.cpp
  dataset/infer/table_cells.cpp
  dataset/infer/table_titles.cpp
  dataset/infer/text_labels.cpp
  dataset/labels/cell_table.cpp
  dataset/labels/image_index.cpp
  dataset/labels/labels.cpp
  dataset/labels/numbers.cpp
  dataset/labels/written_labels.cpp
  dataset/pack.cpp
  dataset/parallel_reader.cpp
  dataset/prefetcher.cpp
  dataset/sampler.cpp
  dataset/stored_images.cpp
  hdf5/driver.cpp
  hdf5/file.cpp
  hdf5/handles.cpp
  hdf5/unsupported.cpp
  image/decode.cpp
  image/png_writer.cpp
  image/resize.cpp
  image/stored_image.cpp
  util/atomic_file.cpp
  util/bytes.cpp
  util/file_kind.cpp
  util/file_system.cpp
  util/other_formats.cpp
  util/retry.cpp
  util/text.cpp
  util/writable_file.cpp
  util/zip_archive.cpp
)
target_compile_options(simclr_io PRIVATE -fopenmp-simd)
target_link_libraries(simclr_io
  PUBLIC Threads::Threads
  PRIVATE fmt::fmt HDF5::HDF5 JPEG::JPEG PNG::PNG simclr::csv simclr::exif simclr::lzf
    simclr::Random123 simclr::utf8proc simclr::zip ZLIB::ZLIB)
