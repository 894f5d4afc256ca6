add_subdirectory(comm)

# All of the program but main() and the choice of GPU support, so that tests can link it too.
add_library(simclr_app STATIC
  commands/doctor.cpp
  commands/embed.cpp
  commands/eval.cpp
  commands/export.cpp
  commands/inspect.cpp
  commands/job_note.cpp
  commands/output_file.cpp
  commands/pack.cpp
  commands/preview.cpp
  commands/train.cpp
  console.cpp
  eval/context.cpp
  eval/encoder_options.cpp
  eval/feature_file.cpp
  eval/feature_reader.cpp
  eval/fine_tuning.cpp
  eval/folded_encoder.cpp
  eval/knn.cpp
  eval/labelled_images.cpp
  eval/linear_classifier.cpp
  eval/linear_probe.cpp
  eval/loaded_encoder.cpp
  eval/overlap.cpp
  eval/report.cpp
  eval/validation_options.cpp
  eval/validator.cpp
  input/batch_loader.cpp
  input/data_options.cpp
  input/incident_log.cpp
  input/read_time.cpp
  input/slot_filler.cpp
  input/view_sample.cpp
  input/views.cpp
  job/initial_model.cpp
  job/input_watch.cpp
  job/loop.cpp
  job/monitor.cpp
  job/plan.cpp
  job/recorded_out.cpp
  job/reporter.cpp
  job/resume.cpp
  job/run_records.cpp
  job/stop_signals.cpp
  job/train_options.cpp
  machine.cpp
  model/block.cpp
  model/contrastive_loss.cpp
  model/layout.cpp
  model/network.cpp
  model/parameters.cpp
  model/unit.cpp
  model/weights.cpp
  model_file.cpp
  options/command_line.cpp
  options/config_file.cpp
  options/option_set.cpp
  train/batch_split.cpp
  train/profiler.cpp
  train/recipe.cpp
  train/saved_state.cpp
  train/step.cpp
  train/trainer.cpp
  train/updater.cpp
  version.cpp
  training_data.cpp
  weight_import.cpp
)
target_link_libraries(simclr_app
  PUBLIC simclr_comm simclr_kernels simclr_run_files simclr::Random123 fmt::fmt
  PRIVATE cxxopts::cxxopts simclr::lbfgs nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
# std::regex overflows the stack on a long argument.
target_compile_definitions(simclr_app PRIVATE CXXOPTS_NO_REGEX)

# What --version prints.
add_custom_target(simclr_commit BYPRODUCTS commit.h
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUT=${CMAKE_CURRENT_BINARY_DIR}/commit.h
    -P ${PROJECT_SOURCE_DIR}/cmake/WriteCommit.cmake
  COMMENT "Looking up the commit" VERBATIM)
add_dependencies(simclr_app simclr_commit)
set(backends "CPU")
if(SIMCLR_HAS_CUDA)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  string(REPLACE "-real" "" architectures "${architectures}")
  string(APPEND backends ", CUDA ${CMAKE_CUDA_COMPILER_VERSION} (sm ${architectures})")
endif()
set(libraries "HDF5 ${HDF5_VERSION}, Highway ${hwy_VERSION}, libjpeg ${JPEG_VERSION}")
string(APPEND libraries ", libpng ${PNG_VERSION_STRING}, zlib ${ZLIB_VERSION_STRING}")
set_source_files_properties(version.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
set_property(SOURCE version.cpp PROPERTY COMPILE_DEFINITIONS
  SIMCLR_VERSION="${PROJECT_VERSION}" "SIMCLR_BACKENDS=\"${backends}\""
  "SIMCLR_LIBRARIES=\"${libraries}\""
  "SIMCLR_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")

add_library(simclr_main OBJECT main.cpp)
target_link_libraries(simclr_main PUBLIC simclr_app)

add_executable(trainer)
target_link_libraries(trainer PRIVATE simclr_main simclr_app simclr_gpu_device)
set_target_properties(trainer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(SIMCLR_HAS_CUDA)  # NCCL is loaded at run time, so no link tells CMake where it is
  set_property(TARGET trainer APPEND PROPERTY BUILD_RPATH ${NCCL_LIBRARY_DIR})
  set_property(TARGET trainer APPEND PROPERTY INSTALL_RPATH ${NCCL_LIBRARY_DIR})
endif()
