# Files in and out. Each folder is a layer, and may use only those above it in this list.
add_subdirectory(util)
add_subdirectory(hdf5)
add_subdirectory(image)
add_subdirectory(run)
add_subdirectory(dataset/labels)
add_subdirectory(dataset)
add_subdirectory(dataset/formats)
add_subdirectory(dataset/infer)

# All of them.
simclr_add_layer(simclr_io USES simclr_run_files simclr_infer)
