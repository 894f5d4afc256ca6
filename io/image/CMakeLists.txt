# Decoding, resizing and writing of single images.
if(NOT SIMCLR_WITH_WEBP)
  list(APPEND absent webp.cpp)
endif()
if(NOT SIMCLR_WITH_TIFF)
  list(APPEND absent tiff.cpp tiff_file.cpp tiff_stack.cpp)
endif()
if(NOT SIMCLR_WITH_DICOM)
  list(APPEND absent dicom.cpp dicom_codecs.cpp dicom_file.cpp dicom_jpeg_ls.cpp
    dicom_lossless_jpeg.cpp dicom_scans.cpp)
endif()
# The decoders are tuned as separate files, and the compiler limits inlining per file.
simclr_add_layer(simclr_image USES simclr_math simclr_util EXCLUDE ${absent} SEPARATE_FILES
  PRIVATE JPEG::JPEG PNG::PNG simclr::exif simclr::with_webp simclr::with_tiff simclr::with_dicom)
target_compile_options(simclr_image PRIVATE -fopenmp-simd)
