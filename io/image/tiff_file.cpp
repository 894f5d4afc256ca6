#include "io/image/tiff_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "io/image/stored_image.h"
#include "io/util/limits.h"

namespace simclr {
namespace {

bool mentions_any(std::string_view report, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](auto word) { return report.find(word) != report.npos; });
}

// Some writers put 0 in these tags.
bool is_harmless_error(std::string_view report) {
  return mentions_any(report, {"Bad value"}) && mentions_any(report, {"Resolution", "Orientation"});
}

// Most warnings about a directory are of private tags. Most of a codec's are of lost pixels.
bool is_harmless_warning(std::string_view report, bool in_codec) {
  if (in_codec) {
    return mentions_any(report, {"Old-style LZW", "not terminated with EOI", "progressive mode",
                                 "JPEG strip size exceeds", "old-style JPEG", "ubsampling"});
  }
  return !mentions_any(report, {"IO error"}) &&
         !(mentions_any(report, {"tag ignored"}) &&
           mentions_any(report, {"Strip", "Tile", "Predictor", "Photometric", "FillOrder",
                                 "ImageDescription", "Colormap", "ColorMap"}));
}

}  // namespace

void refuse_tiff(std::string_view kind) {
  throw UnreadableImage(fmt::format("is a TIFF {}, which is not read", kind));
}

struct TiffFile::Callbacks {
  static TiffFile& self(thandle_t handle) { return *static_cast<TiffFile*>(handle); }

  static tmsize_t read(thandle_t handle, void* out, tmsize_t count) {
    TiffFile& file = self(handle);
    const auto rest = file.bytes_.subspan(std::min(file.position_, size(handle)));
    count = std::min<tmsize_t>(count, std::ssize(rest));
    std::copy_n(rest.begin(), count, static_cast<std::byte*>(out));
    file.position_ += count;
    return count;
  }
  static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    toff_t& position = self(handle).position_;
    position = offset + (whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position : size(handle));
    return position;
  }
  static toff_t size(thandle_t handle) { return self(handle).bytes_.size(); }
  static int map(thandle_t handle, void** start, toff_t* length) {
    *start = const_cast<std::byte*>(self(handle).bytes_.data());  // it is opened only to read
    *length = size(handle);
    return 1;
  }

  template <bool kIsWarning>
  [[gnu::format(printf, 4, 0)]] static int report(TIFF* /*tiff*/, void* handle,
                                                  const char* /*module*/, const char* format,
                                                  va_list values) {
    TiffFile& file = self(handle);
    if (file.error_[0] != '\0') return 1;
    std::vsnprintf(file.error_, sizeof file.error_, format, values);
    if (kIsWarning ? is_harmless_warning(file.error_, file.in_codec_)
                   : is_harmless_error(file.error_)) {
      file.error_[0] = '\0';
    }
    return 1;
  }
};

TiffFile::TiffFile(std::span<const std::byte> bytes) : bytes_(bytes) {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  if (!options) throw std::bad_alloc();
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kMaxReadBytes);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), Callbacks::report<false>, this);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), Callbacks::report<true>, this);
  // With "c", one long strip is not cut into many.
  handle_.reset(TIFFClientOpenExt(
      "", "rc", this, Callbacks::read, [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; },
      Callbacks::seek, [](thandle_t) { return 0; }, Callbacks::size, Callbacks::map,
      [](thandle_t, void*, toff_t) {}, options.get()));
  check(handle_ != nullptr);
}

void TiffFile::check(bool succeeded) const {
  if (succeeded && error_[0] == '\0') return;
  std::string cause = error_[0] == '\0' ? "it is inconsistent" : error_;
  cause.erase(0, cause.find_first_not_of(": "));  // which follows the file's empty name
  std::ranges::replace(cause, '\n', ' ');
  const bool may_be_sound = mentions_any(cause, {"nsupported", "not supported", "not handle"});
  throw UnreadableImage(fmt::format(
      "is a {} ({})", may_be_sound ? "TIFF that libtiff does not read" : "damaged TIFF", cause));
}

// A tag that this version of libtiff does not know comes with its length.
std::string TiffFile::text(uint32_t tag) const {
  const TIFFField* known = TIFFFindField(get(), tag, TIFF_ASCII);
  if (known == nullptr) return {};
  if (TIFFFieldPassCount(known) == 0) return field<const char*>(tag, "");
  uint32_t length = 0;
  const char* letters = "";
  TIFFGetField(get(), tag, &length, &letters);
  return {letters, length};
}

int64_t TiffFile::count_of_private_tag(uint32_t tag) const {
  const TIFFField* found = TIFFFindField(get(), tag, TIFF_ANY);
  uint32_t count = 0;
  const void* values = nullptr;
  if (found != nullptr && TIFFFieldReadCount(found) == TIFF_VARIABLE2)
    TIFFGetField(get(), tag, &count, &values);
  return count;
}

}  // namespace simclr
