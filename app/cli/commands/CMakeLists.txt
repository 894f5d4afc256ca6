# One file per subcommand.
simclr_add_layer(simclr_commands USES simclr_compare simclr_onnx)

# What --version prints.
add_custom_target(simclr_commit BYPRODUCTS commit.h
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUT=${CMAKE_CURRENT_BINARY_DIR}/commit.h
    -P ${PROJECT_SOURCE_DIR}/cmake/WriteCommit.cmake
  COMMENT "Looking up the commit" VERBATIM)
add_dependencies(simclr_commands simclr_commit)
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
