# What a run writes, and reads back.
add_library(simclr_run_files STATIC
  append_file.cpp checkpoint.cpp event_log.cpp folder_lock.cpp metrics_log.cpp run_folder.cpp
  safetensors.cpp set_aside.cpp)
target_link_libraries(simclr_run_files
  PUBLIC simclr_io PRIVATE fmt::fmt nlohmann_json::nlohmann_json simclr::protozero ZLIB::ZLIB)
