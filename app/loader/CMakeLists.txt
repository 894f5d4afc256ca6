# From a data set to batches in a back end's memory.
simclr_add_layer(simclr_loader USES simclr_runtime simclr_io)
