# Labels, and the tables that they come from.
simclr_add_layer(simclr_labels USES simclr_util PRIVATE simclr::csv simclr::utf8proc)
