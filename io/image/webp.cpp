#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "io/image/decoders.h"
#include "io/image/orientation.h"

namespace simclr {

void decode_webp(std::span<const std::byte> encoded, Detail detail, StoredImage& image) {
  const WebPData data{reinterpret_cast<const uint8_t*>(encoded.data()), encoded.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data),
                                                                    WebPDemuxDelete);
  WebPBitstreamFeatures features{};
  if (!chunks || WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK) {
    throw UnreadableImage("is a damaged WebP (its header is wrong, or it is cut short)");
  }
  if (features.has_animation != 0) {
    throw UnreadableImage("is an animated WebP, which is not read (export its frames)");
  }
  int orientation = 1;
  if (WebPChunkIterator exif{}; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    orientation =
        exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  const bool has_alpha = features.has_alpha != 0;
  const PixelLayout stored =
      PixelLayout::interleaved(features.height, features.width, has_alpha ? 4 : 3);
  image.type = kUint8;
  image.has_padding = false;
  image.full_range = true;
  image.layout = upright(stored, orientation);
  if (detail == Detail::kHeader) return;

  image.allocate();
  const auto decode = has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(data.bytes, data.size, reinterpret_cast<uint8_t*>(image.values.data()),
             image.values.size(), static_cast<int>(stored.row_stride)) == nullptr) {
    throw UnreadableImage("is a damaged WebP (its pixels do not decode)");
  }
}

}  // namespace simclr
