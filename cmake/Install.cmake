# cmake --install and CPack. The installed tree can be moved: the scripts find the program by their
# own place, and the program finds its libraries where the build did.
set(shared share/simclr-trainer)
set(manual share/doc/simclr-trainer)

if(MPI_CXX_LIBRARIES MATCHES "mpich")
  set(mpi_family mpich)
  set(launcher_package mpich)
else()
  set(mpi_family openmpi)
  set(launcher_package openmpi-bin)
endif()

set_target_properties(trainer PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

# Under pip, the installation is the part of the wheel that pyproject.toml does not copy.
if(SKBUILD)
  # MPIEXEC_EXECUTABLE is the first on the PATH, which may belong to another MPI. Debian keeps the
  # launchers of all its MPIs in one folder, and tells them apart by a suffix.
  get_filename_component(mpi_programs "${MPI_CXX_COMPILER}" DIRECTORY)
  find_program(SIMCLR_MPIRUN NAMES mpirun.${mpi_family} mpirun NAMES_PER_DIR HINTS ${mpi_programs})
  if(NOT SIMCLR_MPIRUN)
    message(FATAL_ERROR "Missing: mpirun, with which the Python package starts the program\n"
      "  On Debian or Ubuntu: apt-get install ${launcher_package}\n"
      "  For a launcher elsewhere, give pip -C cmake.define.SIMCLR_MPIRUN=PATH.")
  endif()
  file(WRITE ${PROJECT_BINARY_DIR}/mpirun.txt ${SIMCLR_MPIRUN})
  install(TARGETS trainer DESTINATION simclr_trainer/bin)
  install(FILES ${PROJECT_BINARY_DIR}/mpirun.txt DESTINATION simclr_trainer/bin)
  return()
endif()

install(TARGETS trainer DESTINATION bin)
install(DIRECTORY configs examples python slurm DESTINATION ${shared} USE_SOURCE_PERMISSIONS
  PATTERN __pycache__ EXCLUDE
  PATTERN runs EXCLUDE
  PATTERN textures* EXCLUDE  # what the notebook writes
  PATTERN labels.csv EXCLUDE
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
set(CPACK_DEBIAN_PACKAGE_DEPENDS ${launcher_package})  # no library pulls it in
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "curl, python3, slurm-client")
if(SIMCLR_HAS_CUDA)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libnccl2)  # loaded only when a GPU is used
endif()
include(CPack)
