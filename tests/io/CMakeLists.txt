# The readers are tested through the program, against h5py, NumPy and Pillow, in tests/data.
simclr_add_gtest(io_test LABEL io SOURCES io_test.cpp LIBRARIES simclr_io)

# scripts/fuzz links this with libFuzzer; here it is only kept compiling and linted.
add_library(fuzz_readers OBJECT fuzz_readers.cpp)
