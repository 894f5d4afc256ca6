add_subdirectory(runtime)

# All of the program but main() and the choice of GPU support, so that tests can link it too.
add_library(simclr_app STATIC
  cli/commands/doctor.cpp
  cli/commands/embed.cpp
  cli/commands/eval.cpp
  cli/commands/export.cpp
  cli/commands/inspect.cpp
  cli/commands/job_note.cpp
  cli/commands/output_file.cpp
  cli/commands/pack.cpp
  cli/commands/preview.cpp
  cli/commands/train.cpp
  cli/console.cpp
  eval/context.cpp
  cli/commands/encoder_options.cpp
  eval/feature_file.cpp
  eval/feature_reader.cpp
  train/fine_tuning.cpp
  eval/folded_encoder.cpp
  eval/knn.cpp
  loader/labelled_images.cpp
  eval/linear_classifier.cpp
  eval/linear_probe.cpp
  eval/loaded_encoder.cpp
  eval/overlap.cpp
  eval/report.cpp
  train/validation_options.cpp
  train/validator.cpp
  loader/batch_loader.cpp
  loader/prefetcher.cpp
  loader/sampler.cpp
  loader/data_options.cpp
  loader/read_warning_log.cpp
  loader/read_time.cpp
  loader/slot_filler.cpp
  loader/view_sample.cpp
  loader/augmentation.cpp
  nn/initial_model.cpp
  train/input_watch.cpp
  train/loop.cpp
  train/monitor.cpp
  train/plan.cpp
  train/recorded_out.cpp
  train/reporter.cpp
  train/resume.cpp
  train/run_records.cpp
  runtime/stop_signals.cpp
  train/train_options.cpp
  runtime/device_options.cpp
  nn/conv_block.cpp
  objectives/contrastive.cpp
  nn/layout.cpp
  nn/network.cpp
  nn/parameter_store.cpp
  nn/conv_bn.cpp
  nn/weights.cpp
  train/load_model.cpp
  cli/command_line.cpp
  cli/config_file.cpp
  cli/option_set.cpp
  train/batch_split.cpp
  runtime/profiler.cpp
  train/train_config.cpp
  train/saved_state.cpp
  train/step.cpp
  train/trainer.cpp
  train/optimizer.cpp
  cli/commands/version.cpp
  loader/training_data.cpp
  nn/resnet_import.cpp
)
target_link_libraries(simclr_app
  PUBLIC simclr_runtime simclr_kernels simclr_run_files simclr::Random123 fmt::fmt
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
set_source_files_properties(cli/commands/version.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
set_property(SOURCE cli/commands/version.cpp PROPERTY COMPILE_DEFINITIONS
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
