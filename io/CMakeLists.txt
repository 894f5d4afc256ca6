# Files in and out. No vendor header is part of this target's interface.
set(HDF5_PREFER_PARALLEL OFF)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)

add_library(simclr_io STATIC
  atomic_file.cpp
  hdf5.cpp
  hdf5_handles.cpp
  png_writer.cpp
  data/dataset.cpp
  data/generated.cpp
  data/image_source.cpp
  data/prefetcher.cpp
  data/sampler.cpp
)
target_link_libraries(simclr_io
  PUBLIC Threads::Threads
  PRIVATE fmt::fmt HDF5::HDF5 PNG::PNG Random123 ZLIB::ZLIB)
