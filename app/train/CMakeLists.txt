# The step, the loop, checkpoints and validation.
simclr_add_layer(simclr_train USES simclr_objectives simclr_eval PRIVATE ZLIB::ZLIB)
