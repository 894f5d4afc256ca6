# Files in and out. No vendor header is part of this target's interface.
set(HDF5_PREFER_PARALLEL OFF)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)

# These have no CMake package that works everywhere.
function(simclr_find_c_library name header)
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES lib${name} REQUIRED)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  add_library(lib${name} INTERFACE)
  target_include_directories(lib${name} SYSTEM INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(lib${name} INTERFACE ${${name}_LIBRARY})
endfunction()
simclr_find_c_library(csv csv.h)
simclr_find_c_library(exif libexif/exif-data.h)
simclr_find_c_library(lzf lzf.h)
simclr_find_c_library(utf8proc utf8proc.h)
simclr_find_c_library(zip zip.h)

add_library(simclr_io STATIC
  atomic_file.cpp
  hdf5.cpp
  hdf5_handles.cpp
  png_writer.cpp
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
)
target_compile_options(simclr_io PRIVATE -fopenmp-simd)
target_link_libraries(simclr_io
  PUBLIC Threads::Threads
  PRIVATE fmt::fmt HDF5::HDF5 JPEG::JPEG libcsv libexif liblzf libutf8proc libzip
    PNG::PNG Random123 ZLIB::ZLIB)
