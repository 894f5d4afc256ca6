include(AddGtest)

# scripts/setup installs pytest for Debian's own Python, which may not be the first on the PATH.
set(python /usr/bin/python3)
if(DEFINED ENV{CONDA_PREFIX} AND EXISTS $ENV{CONDA_PREFIX}/bin/pytest)
  set(python $ENV{CONDA_PREFIX}/bin/python)
endif()
set(SIMCLR_PYTHON ${python} CACHE FILEPATH
  "Runs the tests that drive the program. With PyTorch in it, those against PyTorch run too")

# MPI never frees much of what it allocates, so leaks count only in the tests that do without it.
# A finding gets a status that the program never has.
set(sanitizer_options ASAN_OPTIONS=detect_leaks=0:exitcode=99 UBSAN_OPTIONS=exitcode=99)

# simclr_add_pytests(FOLDER LABEL label) registers each test_*.py of a folder with CTest.
function(simclr_add_pytests folder)
  cmake_parse_arguments(ARG "" "LABEL" "" ${ARGN})
  file(GLOB files CONFIGURE_DEPENDS ${folder}/test_*.py)
  foreach(file ${files})
    get_filename_component(name ${file} NAME_WE)
    add_test(NAME ${ARG_LABEL}.${name}
      COMMAND ${PROJECT_SOURCE_DIR}/tests/run_pytest ${SIMCLR_PYTHON} ${file})
    set_tests_properties(${ARG_LABEL}.${name} PROPERTIES
      LABELS ${ARG_LABEL} TIMEOUT 900 SKIP_RETURN_CODE 77
      ENVIRONMENT "SIMCLR_BUILD=${PROJECT_BINARY_DIR};${sanitizer_options}")
  endforeach()
endfunction()

add_subdirectory(io)
add_subdirectory(kernels)
if(SIMCLR_HAS_CUDA)
  add_subdirectory(cuda_on_cpu)
  add_subdirectory(kernels/cuda)
  simclr_add_pytests(gpu_report LABEL slow)
endif()
add_subdirectory(app)
add_subdirectory(slurm)

simclr_add_pytests(data LABEL data)
simclr_add_pytests(install LABEL install)
simclr_add_pytests(io LABEL slow)
simclr_add_pytests(manual LABEL manual)
simclr_add_pytests(program LABEL program)
simclr_add_pytests(python LABEL python)
simclr_add_pytests(python/slow LABEL slow)
simclr_add_pytests(pytorch LABEL pytorch)
simclr_add_pytests(slurm LABEL slurm)
