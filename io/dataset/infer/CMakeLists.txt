# Every guess about a data set, and open_dataset(), which opens what was guessed.
simclr_add_layer(simclr_infer USES simclr_formats PRIVATE simclr::utf8proc ZLIB::ZLIB)
