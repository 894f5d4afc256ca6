// Which axis of an array is which.
#include "io/dataset/formats/axes.h"

#include "io/dataset/infer/inference.h"
#include "io/dataset/infer/row_sample.h"
#include "io/image/decode.h"
#include "io/util/sample.h"
#include "kernels/math/channels.h"

namespace simclr {
namespace {

// One reading is clearly right if it is this much smoother than the other.
constexpr double kClearlySmoother = 0.8;
constexpr int64_t kFilesSampled = 8;

[[noreturn]] void refuse_unclear(const std::string& where, const ArrayInfo& array,
                                 std::string_view readings) {
  refuse(where, "is {}, which could be {}.", array.describe(), readings);
}

// MATLAB stores a column of pixels where C stores a row.
std::string as_written(std::string axes, const ArrayInfo& array, const Inference& inference) {
  if (array.column_major && !inference.legacy())
    std::swap(axes[axes.find('H')], axes[axes.find('W')]);
  return axes;
}

// By the last three axes.
bool has_channels_first(const ArrayInfo& array, const std::string& where,
                        const Inference& inference) {
  const ChannelAxis given = inference.options.channel_axis;
  if (given != ChannelAxis::kAuto) return given == ChannelAxis::kFirst;
  const int64_t first = array.shape.end()[-3];
  const int64_t middle = array.shape.end()[-2];
  const int64_t last = array.shape.back();
  if ((first > 4) != (last > 4)) return last > 4;
  if (first > 4) {
    // Many channels: the other two axes are a square, or longer than any network's channels.
    if ((first == middle) != (middle == last)) return middle == last;
    if ((first > kMaxChannels) != (last > kMaxChannels)) return last > kMaxChannels;
    refuse_unclear(where, array, "channels first or last. Give --channel-axis first or last");
  }
  if (inference.legacy()) return first == 3 && last % 2 == 0;
  if ((first == middle) != (middle == last)) return middle == last;
  if ((first == 3) != (last == 3)) return first == 3;
  refuse_unclear(where, array, "channels first or last. Give --channel-axis first or last");
}

// How a matrix whose rows could be flattened images reads best.
struct Flattened {
  Flattened(const Container& container, const ArrayInfo& array) {
    const RowSample sample(container, array);
    const bool grey = square_side(array.shape[1]) != 0;
    const PixelLayout planes = layout_of(grey ? "N(HW)" : "N(CHW)", std::span(array.shape).last(1));
    const PixelLayout pixels = grey ? planes : layout_of("N(HWC)", std::span(array.shape).last(1));
    const double as_planes = sample.down(planes) + sample.across(planes);
    const double as_pixels = sample.down(pixels) + sample.across(pixels);
    axes = grey                          ? "N(HW)"
           : as_pixels < 0.9 * as_planes ? "N(HWC)"
           : as_planes < 0.9 * as_pixels ? "N(CHW)"
                                         : "";
    const PixelLayout& best = as_pixels < as_planes ? pixels : planes;
    // A flattened picture jumps from the end of one line to the start of the next. One line of a
    // larger picture does not, and seems to change much faster down than across.
    const bool has_seams = sample.at_line_ends(best) > 2 * sample.across(best);
    is_stretched = !has_seams && sample.down(best) > 2 * sample.across(best);
    rows_differ = has_seams || sample.down(best) < kClearlySmoother * sample.between_rows();
    rows_are_alike = sample.between_rows() < kClearlySmoother * sample.down(best);
  }

  std::string axes;  // empty if the order of the colours does not show
  bool is_stretched = false;
  bool rows_differ = false;     // each seems a picture of its own
  bool rows_are_alike = false;  // as those of one picture, or as frames of a film
};

bool are_within(int64_t factor, int64_t one, int64_t other) {
  return one / factor <= other && other / factor <= one;
}

std::string flattened_axes(const Container& container, const ArrayInfo& array, bool rows_are_images,
                           const Inference& inference) {
  const std::string where = container.where(array.name);
  const int64_t length = array.shape[1];
  const ChannelAxis given = inference.options.channel_axis;
  std::string axes = square_side(length) != 0       ? "N(HW)"
                     : given == ChannelAxis::kAuto  ? ""
                     : given == ChannelAxis::kFirst ? "N(CHW)"
                                                    : "N(HWC)";
  // It may be one image, or have an image in each column.
  const bool in_doubt = !rows_are_images && given == ChannelAxis::kAuto &&
                        (are_within(4, array.rows(), length) || could_be_flattened(array.rows()));
  if (!in_doubt && !axes.empty()) return axes;
  const Flattened flattened(container, array);
  if (in_doubt && ((flattened.is_stretched && !flattened.rows_differ) ||
                   (array.rows() == length && !flattened.rows_differ))) {
    refuse_unclear(where, array,
                   fmt::format("one grey image (--axes HW), or a flattened image in each row "
                               "(--axes '{}'). An image in each column must be transposed first",
                               axes.empty() ? "N(CHW)" : axes));
  }
  if (flattened.axes.empty() && !inference.legacy()) {
    refuse_unclear(where, array,
                   "flattened as three planes (--channel-axis first) or as interleaved colours "
                   "(--channel-axis last). `trainer preview` shows which is right");
  }
  return flattened.axes.empty() ? "N(CHW)" : flattened.axes;
}

// [H, W, N], and one image of many bands, have the rank of [N, H, W].
void check_images_come_first(const Container& container, const ArrayInfo& array) {
  const int64_t height = array.shape[1];
  const int64_t width = array.shape[2];
  if (height == width || (!are_within(2, array.rows(), height) && are_within(4, height, width)))
    return;
  const RowSample sample(container, array);
  const PixelLayout layout = layout_of("HW", std::span(array.shape).last(2));
  const double across = sample.across(layout);
  const double down = sample.down(layout);
  const double between = sample.between_rows();
  // The first two axes are then alike, and unlike the last.
  const bool odd_shape =
      array.rows() == height && (array.column_major || !are_within(2, height, width));
  if (std::max(between, down) < 0.5 * across || (odd_shape && down >= kClearlySmoother * between)) {
    refuse_unclear(
        container.where(array.name), array,
        array.column_major
            ? "H x W x N in MATLAB (--axes NWH), or N x H x W, which must be permuted first"
            : "[N, H, W] (--axes NHW), one image of many channels (--axes HWC), or have its "
              "images along the last axis. Move those to the front, as numpy.moveaxis does");
  }
}

}  // namespace

std::string declared_axes(const ArrayInfo& array, const std::string& where,
                          const Inference& inference) {
  if (!inference.axes.empty()) return inference.axes;
  if (inference.options.channel_axis != ChannelAxis::kAuto || inference.legacy()) return {};
  std::string axes;
  for (const std::string& label : array.axis_labels) {
    const std::string word = lower_case(label);
    axes += is_among(word, {"h", "y", "height", "row", "rows"})                       ? 'H'
            : is_among(word, {"w", "x", "width", "col", "cols", "column", "columns"}) ? 'W'
            : is_among(word, {"c", "channel", "channels", "band", "bands", "rgb"})    ? 'C'
                                                                                      : 'N';
  }
  if (are_valid_axes(axes)) return axes;
  if (axes.starts_with('N') || axes.find('H') == axes.npos || axes.find('W') == axes.npos)
    return {};
  refuse(where, "labels its axes as {}. Store the images along the first, or give --axes.", axes);
}

bool could_be_flattened(int64_t length) {
  return square_side(length) != 0 || (length % 3 == 0 && square_side(length / 3) != 0);
}

std::string infer_stack_axes(const Container& container, const ArrayInfo& array,
                             bool has_row_labels, Inference& inference) try {
  const std::string where = container.where(array.name);
  const bool rows_are_images = has_row_labels || inference.legacy();
  const ShardSpec* recorded = inference.recorded(container.path());
  const bool is_recorded = recorded != nullptr && recorded->array == array.name &&
                           recorded->stored == array.describe() && inference.axes.empty() &&
                           inference.options.channel_axis == ChannelAxis::kAuto;
  std::string axes = is_recorded && are_valid_axes(recorded->axes)
                         ? recorded->axes
                         : declared_axes(array, where, inference);
  if (!axes.starts_with('N') || rank_of_axes(axes) != array.rank()) {
    const ShardSpec* before = inference.shards.empty() ? nullptr : &inference.shards.back().spec;
    if (before != nullptr && before->stored == array.describe() && array.rank() == 2)
      return before->axes;
    if (array.rank() == 3 && !rows_are_images) check_images_come_first(container, array);
    axes = array.rank() == 2   ? flattened_axes(container, array, rows_are_images, inference)
           : array.rank() == 3 ? "NHW"
           : has_channels_first(array, where, inference) ? "NCHW"
                                                         : "NHWC";
    const TrainingData& training = inference.options.training;
    if (array.column_major && !inference.legacy() &&
        (training.legacy || (training.spec && training.spec->legacy_rules))) {
      inference.warn(fmt::format(
          "{}: the encoder's run began under version 0.1.0, which read MATLAB's images transposed. "
          "If it was trained on such files, give --axes '{}'.",
          where, axes));
    }
    axes = as_written(axes, array, inference);
    if (array.rank() == 3 && array.rows() == 3 && !rows_are_images) {
      inference.warn(
          fmt::format("{}: is read as three grey images. For one colour image, give --axes {}.",
                      where, as_written("CHW", array, inference)));
    }
  }
  layout_of(axes, std::span(array.shape).subspan(1));  // the limits, before anything is allocated
  return axes;
} catch (const UnreadableImage& error) {
  refuse(container.where(array.name), "is {}, so each image {}. Store {} within the limits.",
         array.describe(), error.what(),
         array.column_major ? "H x W x C x N (MATLAB reverses the axes)"
                            : "[N, H, W, C] or [N, C, H, W]");
}

std::string infer_image_axes(const ArrayInfo& image, const std::string& where,
                             const Inference& inference) {
  std::string axes = declared_axes(image, where, inference);
  if (!axes.empty()) return axes.starts_with('N') ? axes.substr(1) : axes;
  const bool first = image.rank() == 3 && has_channels_first(image, where, inference);
  return as_written(first ? "CHW" : "HWC", image, inference);
}

std::string infer_file_axes(const Paths& files, const Paths& labels, Inference& inference) {
  if (!inference.axes.empty() || inference.legacy() || files.size() < 2) return inference.axes;
  const ShardSpec* recorded = inference.recorded("");
  if (recorded != nullptr && recorded->storage == Storage::kArrayFiles) return recorded->axes;
  std::shared_ptr<const Container> container;
  std::vector<ArrayInfo> arrays;
  for (const int64_t index : spread_sample(std::ssize(files), kFilesSampled)) {
    container = open_container(files[index], kind_of_file(files[index]));
    const std::optional<ArrayInfo> array = container ? main_array(*container) : std::nullopt;
    if (!array || array->rank() < 2) return {};
    const bool could_be_planes = array->rank() == 3 && array->rows() <= kMaxChannels &&
                                 std::min(array->shape[1], array->shape[2]) > array->rows();
    if (!could_be_one_image(*array) && !could_be_planes) return {};
    if (!declared_axes(*array, files[index], inference).empty()) return {};
    const bool has_labels = !labels[index].empty() && extension_of(labels[index]) != "bin";
    const auto beside =
        has_labels ? open_container(labels[index], kind_of_file(labels[index])) : nullptr;
    for (const ArrayInfo& other : (beside ? beside : container)->list()) {
      if (other.rank() > 0 && other.shape != array->shape &&
          std::max(other.rows(), other.row_elements()) == array->rows() && array->rows() > 1) {
        return {};  // a label for each row
      }
    }
    arrays.push_back(*array);
  }
  const ArrayInfo& last = arrays.back();
  const std::string where = container->where(last.name);
  const auto all = [&](const auto& holds) {
    return std::all_of(arrays.begin(), arrays.end(), holds);
  };
  if (all([&](const ArrayInfo& each) { return each.rank() == 3 && each.rows() == last.rows(); })) {
    const bool many = std::ssize(files) >= kFilesSampled;
    if (last.rows() > 4 && many && !could_be_one_image(last)) {
      const std::optional<DatasetSpec>& trained = inference.options.training.spec;
      if (trained && !trained->shards.empty() && trained->shards[0].axes == "CHW" &&
          trained->pixels.channels == last.rows()) {
        return "CHW";
      }
      inference.warn(fmt::format(
          "{0}: it and each other file are read as {1} grey images. Give --axes NHW to confirm "
          "that, or CHW for one image of {1} channels.",
          where, last.rows()));
    }
    if (last.rows() == 1 || last.rows() > 4 || (last.rows() != 3 && !many)) return {};
    if (last.rows() == 3 &&
        (many || last.column_major || inference.options.channel_axis == ChannelAxis::kFirst)) {
      if (!last.column_major)
        inference.warn(where +
                       ": it and each other file are read as one colour image. Give --axes CHW to "
                       "confirm that, or NHW for three grey ones.");
      return as_written("CHW", last, inference);
    }
    refuse_unclear(where, last, "one image (--axes CHW) or several grey ones (--axes NHW)");
  }
  if (!all([](const ArrayInfo& each) { return each.rank() == 2; })) return {};
  std::string one_image = as_written("HW", last, inference);
  if (last.type.bytes == 1 && is_jpeg_or_png(container->first_row(last))) return {};
  if (!all([](const ArrayInfo& each) { return could_be_flattened(each.shape[1]); }))
    return one_image;
  const Flattened read(*container, last);
  const bool square = all([](const ArrayInfo& each) { return each.rows() == each.shape[1]; });
  if (square ? !read.rows_differ : read.is_stretched && read.rows_are_alike) return one_image;
  if (!square && !read.is_stretched && read.rows_differ) return {};
  if (!read.is_stretched && !read.rows_are_alike && !are_within(2, last.rows(), last.shape[1])) {
    inference.warn(
        where +
        ": each row is read as a flattened image. If each file is one image, give --axes HW.");
    return {};
  }
  refuse_unclear(
      where, last,
      fmt::format("one grey image (--axes HW), or a flattened image in each row (--axes '{}')",
                  square_side(last.shape[1]) != 0 ? "N(HW)" : "N(CHW)"));
}

}  // namespace simclr
