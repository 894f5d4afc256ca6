# What a run writes, and reads back.
find_package(ZLIB REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)

add_library(simclr_run_files STATIC
  checkpoint.cpp event_log.cpp folder_lock.cpp metrics_log.cpp run_folder.cpp safetensors.cpp)
target_link_libraries(simclr_run_files
  PUBLIC simclr_io PRIVATE fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_include_directories(simclr_run_files SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
