# The readers are tested through the program, against h5py, NumPy and Pillow, in tests/data.
simclr_add_gtest(io_test LABEL io SOURCES io_test.cpp LIBRARIES simclr_io)

# scripts/fuzz links this with libFuzzer; here it is only kept compiling and linted.
add_library(fuzz_readers OBJECT fuzz_readers.cpp)

# Preloaded into the trainer by tests/io_faults.py.
add_library(fault_injector MODULE fault_injector.cpp)
target_link_libraries(fault_injector PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(fault_injector PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

simclr_add_pytests(layers LABEL io)
