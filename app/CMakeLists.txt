add_subdirectory(comm)

find_package(cxxopts 3.1 REQUIRED)
find_package(tomlplusplus 3.3 REQUIRED)
simclr_find_c_library(lbfgs lbfgs.h)

# All of the program but main() and the choice of GPU support, so that tests can link it too.
add_library(simclr_app STATIC
  commands/doctor.cpp
  commands/embed.cpp
  commands/eval.cpp
  commands/export.cpp
  commands/inspect.cpp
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
  eval/report.cpp
  eval/validation_options.cpp
  eval/validator.cpp
  input/batch_loader.cpp
  input/data_options.cpp
  input/incident_log.cpp
  input/slot_filler.cpp
  input/view_sample.cpp
  input/views.cpp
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
  train/initial_model.cpp
  train/loop.cpp
  train/monitor.cpp
  train/plan.cpp
  train/profiler.cpp
  train/recipe.cpp
  train/reporter.cpp
  train/resume.cpp
  train/run_records.cpp
  train/saved_state.cpp
  train/step.cpp
  train/stop_signals.cpp
  train/train_options.cpp
  train/trainer.cpp
  train/updater.cpp
  version.cpp
)
target_link_libraries(simclr_app
  PUBLIC simclr_comm simclr_kernels simclr_run_files Random123 fmt::fmt
  PRIVATE cxxopts::cxxopts liblbfgs nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
# std::regex overflows the stack on a long argument.
target_compile_definitions(simclr_app PRIVATE CXXOPTS_NO_REGEX)

find_package(HDF5 QUIET COMPONENTS C)
find_package(hwy QUIET)
set(backends "CPU")
if(CMAKE_CUDA_COMPILER_VERSION)
  string(APPEND backends ", CUDA ${CMAKE_CUDA_COMPILER_VERSION}")
endif()
set_property(SOURCE version.cpp PROPERTY COMPILE_DEFINITIONS
  SIMCLR_VERSION="${PROJECT_VERSION}" SIMCLR_BACKENDS="${backends}"
  "SIMCLR_LIBRARIES=\"HDF5 ${HDF5_VERSION}, Highway ${hwy_VERSION}\"")

add_library(simclr_main OBJECT main.cpp)
target_link_libraries(simclr_main PUBLIC simclr_app)

add_executable(trainer)
target_link_libraries(trainer PRIVATE simclr_main simclr_app simclr_gpu_device)
set_target_properties(trainer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
