# One file per objective.
simclr_add_layer(simclr_objectives USES simclr_nn)
