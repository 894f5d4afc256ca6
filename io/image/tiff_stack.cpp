#include "io/image/tiff_stack.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <pugixml.hpp>

#include "io/image/stored_image.h"
#include "io/util/sorted.h"
#include "io/util/text.h"

namespace simclr {
namespace {

bool is_imagej(std::string_view description) { return description.starts_with("ImageJ="); }

bool is_ome(std::string_view description) {
  return trimmed(description).starts_with('<') &&
         description.find("openmicroscopy.org/") != description.npos;
}

struct Stack {
  int64_t channels = 1;
  int64_t slices = 1;
  int64_t times = 1;
  int64_t series = 1;
  std::vector<int64_t> pages;  // by channel, where the description lists them
};

Stack imagej_stack(std::string_view description) {
  const auto number = [&](std::string_view key) {
    int64_t value = 1;
    if (const size_t at = description.find(key); at != description.npos) {
      const std::string_view text = description.substr(at + key.size());
      std::from_chars(text.data(), text.data() + text.size(), value);
    }
    return value;
  };
  Stack stack{number("\nchannels="), number("\nslices="), number("\nframes=")};
  // A plain stack gives only its count.
  if (stack.channels == 1 && stack.slices == 1 && stack.times == 1)
    stack.slices = number("\nimages=");
  return stack;
}

Stack ome_stack(std::string_view description, int64_t pages) {
  pugi::xml_document document;
  if (!document.load_buffer(description.data(), description.size())) {
    throw UnreadableImage("is a damaged TIFF (its OME description is not XML)");
  }
  const pugi::xpath_node_set all = document.select_nodes("/*/*/*[local-name() = 'Pixels']");
  if (all.empty()) return {};
  const pugi::xml_node pixels = all.first().node();
  Stack stack{pixels.attribute("SizeC").as_int(1), pixels.attribute("SizeZ").as_int(1),
              pixels.attribute("SizeT").as_int(1), static_cast<int64_t>(all.size())};
  for (const pugi::xpath_node& found : pixels.select_nodes("*[local-name() = 'TiffData']")) {
    const pugi::xml_node data = found.node();
    const int64_t page = data.attribute("IFD").as_uint();
    const int64_t channel = data.attribute("FirstC").as_uint();
    // By default, an element that names a page covers that one, and any other covers all.
    const int64_t count = data.attribute("PlaneCount").as_llong(data.attribute("IFD") ? 1 : pages);
    stack.pages.resize(pages, -1);
    for (int64_t i = 0; i < count && channel + i < pages; ++i) stack.pages[channel + i] = page + i;
  }
  return stack;
}

}  // namespace

void refuse_stack(int64_t count, std::string_view of) {
  throw UnreadableImage(fmt::format(
      "is a TIFF stack of {} {}, not one image (save each as a file of its own)", count, of));
}

bool describes_microscopy(std::string_view description) {
  return is_imagej(description) || is_ome(description);
}

std::vector<int64_t> pages_of_channels(std::string_view description, int64_t pages, int samples) {
  Stack stack = is_imagej(description) ? imagej_stack(description)
                : is_ome(description)  ? ome_stack(description, pages)
                                       : Stack();
  // OME describes a whole experiment in each of its files. ImageJ lists only the first page of a
  // very large stack.
  if (pages > 1 || is_imagej(description)) {
    if (stack.slices > 1) refuse_stack(stack.slices, "slices");
    if (stack.times > 1) refuse_stack(stack.times, "time points");
    if (stack.series > 1) refuse_stack(stack.series, "series");
  }
  // tifffile can do the same.
  if (description.find(R"("truncated": true)") != description.npos) {
    throw UnreadableImage(
        "is a TIFF stack that lists only its first page, not one image (save each as a file of its "
        "own)");
  }
  if (pages == 1 && stack.channels <= samples) return {0};
  if (stack.channels <= samples) {
    throw UnreadableImage(
        fmt::format("is a TIFF of {} pages, and no ImageJ or OME metadata says that they are "
                    "channels (if they are, save it "
                    "for ImageJ or as OME-TIFF with the axes CYX; for an array of [H, W, C], give "
                    "tifffile planarconfig='contig'; else save each page as a file of its own)",
                    pages));
  }
  std::vector<int64_t> in_order(pages);
  std::iota(in_order.begin(), in_order.end(), 0);
  if (stack.pages.empty()) stack.pages = in_order;
  if (samples > 1 || stack.channels != pages || distinct(stack.pages) != in_order) {
    throw UnreadableImage(
        fmt::format("is a TIFF whose {} pages are not the {} channels that its metadata describes "
                    "(save all the channels of an image in one file)",
                    pages, stack.channels));
  }
  return stack.pages;
}

}  // namespace simclr
