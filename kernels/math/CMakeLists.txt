# Scalar formulas and number formats, in headers that depend on nothing else.
simclr_add_layer(simclr_math)
