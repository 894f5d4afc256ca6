# Each folder is a layer, and may use only those above it in this list.
add_subdirectory(cli)
add_subdirectory(runtime)
add_subdirectory(loader)
add_subdirectory(nn)
add_subdirectory(onnx)
add_subdirectory(objectives)
add_subdirectory(eval)
add_subdirectory(train)
add_subdirectory(compare)
add_subdirectory(cli/commands)

# All of the program but main() and the choice of GPU support, so that tests can link it too.
simclr_add_layer(simclr_app USES simclr_commands EXCLUDE main.cpp)

add_library(simclr_main OBJECT main.cpp)
target_link_libraries(simclr_main PUBLIC simclr_app)

add_executable(trainer)
target_link_libraries(trainer PRIVATE simclr_main simclr_app simclr_gpu_device)
set_target_properties(trainer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(SIMCLR_HAS_CUDA)  # NCCL is loaded at run time, so no link tells CMake where it is
  set_property(TARGET trainer APPEND PROPERTY BUILD_RPATH ${NCCL_LIBRARY_DIR})
  set_property(TARGET trainer APPEND PROPERTY INSTALL_RPATH ${NCCL_LIBRARY_DIR})
endif()
