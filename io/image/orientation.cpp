#include "io/image/orientation.h"

#include <libexif/exif-data.h>

#include <memory>
#include <new>
#include <string>

namespace simclr {

int exif_orientation(std::string_view block) {
  const std::string headed =
      std::string(block.starts_with(kExifHeader) ? "" : kExifHeader).append(block);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(headed.data()),
                      headed.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

PixelLayout upright(PixelLayout layout, int orientation) {
  if (orientation >= 5 && orientation <= 8) layout = layout.transposed();
  if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7) {
    layout.origin += (layout.width - 1) * layout.column_stride;
    layout.column_stride = -layout.column_stride;
  }
  if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8) {
    layout.origin += (layout.height - 1) * layout.row_stride;
    layout.row_stride = -layout.row_stride;
  }
  return layout;
}

}  // namespace simclr
