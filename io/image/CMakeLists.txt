# Decoding, resizing and writing of single images.
simclr_add_layer(simclr_image USES simclr_math simclr_util PRIVATE JPEG::JPEG PNG::PNG simclr::exif)
target_compile_options(simclr_image PRIVATE -fopenmp-simd)
