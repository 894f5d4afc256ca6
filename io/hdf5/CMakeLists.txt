# HDF5's handles and file driver. file.h hides the library; whoever includes the others links it.
simclr_add_layer(simclr_hdf5 USES simclr_util PRIVATE HDF5::HDF5)
