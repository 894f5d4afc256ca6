# cmake --install and CPack. The installed tree can be moved: the scripts find the program by their
# own place, and the program finds its libraries where the build did.
set(shared share/simclr-trainer)
set(manual share/doc/simclr-trainer)

set_target_properties(trainer PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS trainer DESTINATION bin)
install(DIRECTORY configs examples python slurm DESTINATION ${shared} USE_SOURCE_PERMISSIONS
  PATTERN __pycache__ EXCLUDE
  PATTERN runs EXCLUDE
  PATTERN acceptance.sbatch EXCLUDE)  # it runs the tests of a build tree
install(PROGRAMS scripts/fetch-data DESTINATION ${shared}/scripts)
install(FILES scripts/datasets.txt DESTINATION ${shared}/scripts)
install(PROGRAMS benchmarks/scaling.py DESTINATION ${shared}/benchmarks)
install(FILES benchmarks/measure.py benchmarks/projection.py DESTINATION ${shared}/benchmarks)
install(FILES benchmarks/cpu/cpu_peer.py DESTINATION ${shared}/benchmarks/cpu)
install(DIRECTORY docs DESTINATION ${manual})
install(FILES README.md DESTINATION ${manual})
install(FILES LICENSE DESTINATION ${manual} RENAME copyright)

set(CPACK_GENERATOR TGZ)
find_program(SIMCLR_SHLIBDEPS dpkg-shlibdeps)
if(SIMCLR_SHLIBDEPS AND NOT in_conda)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_NAME simclr-trainer)
set(CPACK_PACKAGE_CONTACT "The SimCLR trainer authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "${PROJECT_DESCRIPTION}")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME simclr-trainer-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "One MPI program with its own CPU and CUDA kernels. Its encoders load into PyTorch.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# No library pulls in the launcher.
if(MPI_CXX_LIBRARIES MATCHES "mpich")
  set(CPACK_DEBIAN_PACKAGE_DEPENDS mpich)
else()
  set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "curl, python3, slurm-client")
if(SIMCLR_HAS_CUDA)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libnccl2)  # loaded only when a GPU is used
endif()
include(CPack)
