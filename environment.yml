# All that the build and the tests need, without root. docs/install.md has the commands.
name: simclr
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake
  - ninja
  - openmpi
  - hdf5
  - libhwy
  - cxxopts
  - fmt
  - tomlplusplus
  - nlohmann_json
  - liblbfgs
  - eigen
  - libjpeg-turbo
  - libpng
  - libexif
  - libzip
  - liblzf
  - libutf8proc
  - zlib
  # For WebP, TIFF, DICOM and tar
  - libwebp-base
  - libtiff
  - pugixml
  - dcmtk
  - openjpeg
  - libdeflate
  - libarchive
  # For the tests
  - gtest
  - gmock
  - benchmark
  - libboost-devel
  - python
  - pytest
  - numpy
  - h5py
  - pillow
  - curl
