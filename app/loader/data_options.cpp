#include "app/loader/data_options.h"

#include <fmt/format.h>

#include <cmath>
#include <exception>
#include <sstream>

#include "app/loader/pixel_options.h"
#include "app/runtime/thread_plan.h"
#include "io/dataset/formats/axes.h"
#include "io/dataset/infer/open.h"
#include "io/dataset/infer/path_template.h"
#include "io/dataset/source.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr std::array<std::string_view, 3> kChannelAxisNames{"auto", "first", "last"};
constexpr int kMostReaderThreads = 16;

// A rank that fails on its own goes straight to the World::sync_errors at the end of open(). Every
// call here begins with one, so the others meet it there, wherever they are.
class RankPeers final : public Peers {
 public:
  explicit RankPeers(const World& world) : world_(world) {}

  std::string once_per_job(const Work& work) const override { return once(Scope::kWorld, work); }
  std::string once_per_node(const Work& work) const override { return once(Scope::kNode, work); }

 private:
  std::string once(Scope scope, const Work& work) const {
    world_.sync_errors([] {});
    std::string result;
    world_.sync_errors([&] {
      if (world_.rank(scope) == 0) result = work();
    });
    world_.broadcast(result, scope);
    return result;
  }

  const World& world_;
};

ImageKinds parse_formats(const std::string& text) {
  if (lower_case(text) == "all") return ImageKinds::all();
  ImageKinds kinds;
  std::istringstream words(text);
  for (std::string word; std::getline(words, word, ',');) {
    const FileKind kind = image_kind_of_extension(lower_case(trimmed(word)));
    if (!is_image(kind)) throw InputError("all, or some of jpeg,png,webp,tiff,dicom");
    kinds.add(kind);
  }
  return kinds;
}

// `check` throws InputError with what is expected.
void check_unless_empty(Option& option, std::function<void(const std::string&)> check) {
  option.parse = [check = std::move(check), store = option.parse](const std::string& text) {
    if (!text.empty()) check(text);
    store(text);
  };
}

}  // namespace

Option& declare_data(OptionSet& options, std::string& field, std::string_view purpose) {
  return options.path(
      "data", field, "PATH[:PART]",
      fmt::format("{}: a file, a folder, a quoted glob pattern, a table of paths or tar "
                  "shards. PART selects a split, folder or array, or rows of a table",
                  purpose));
}

Option& declare_labels(OptionSet& options, std::string name, std::string& field, std::string help) {
  Option& option = options.path(std::move(name), field, "FILE[:PART]", std::move(help));
  // A run's record makes paths absolute, which would spoil "none" or the name of an array.
  option.parse = [&field, &option, store = option.parse](const std::string& text) {
    store(text);
    option.is_path = names_a_label_file(field);
  };
  return option;
}

void DataOptions::declare(OptionSet& options) {
  options.group("Reading");
  declare_labels(options, "labels", labels,
                 "Where the labels are: a label file, the name of an array in the data file, or "
                 "none to skip them. PART selects an array or a column")
      .by_default("detected from the data");
  check_unless_empty(
      options
          .text("channels", channels, "LIST",
                "Stored channels that the network sees, in this order: all, or up to 32 numbers "
                "from 0, as in 3,2,1 or 0-7,11")
          .by_default("those of the training data; else 1 to 4 become RGB, and more are all used"),
      parse_channels);
  Option& range = options
                      .text("pixel-range", pixel_range, "LOW,HIGH",
                            "Stored pixel values that map to black and white. Values outside this "
                            "range are clipped. With --channels, each may have its own pair. "
                            "per-image stretches each image from its own minimum to its maximum")
                      .by_default("that of the training data, or estimated from a sample");
  check_unless_empty(range, parse_pixel_ranges);
  options.choice("channel-axis", channel_axis, kChannelAxisNames,
                 "Position of the channel axis in an image array");
  Option& order = options
                      .text("axes", axes, "ORDER",
                            "Order of an image array's axes as stored, such as NHWC, or HW for one "
                            "image per array")
                      .by_default("inferred from the shape");
  check_unless_empty(order, [](const std::string& text) {
    if (!are_valid_axes(text)) {
      throw InputError(
          "N if there are several images, and then H, W and any C, as in NCHW, HW or N(HWC)");
    }
  });
  check_unless_empty(options
                         .text("formats", formats, "LIST",
                               "Image formats to read from a folder or a tar shard: all, or some "
                               "of jpeg,png,webp,tiff,dicom")
                         .by_default("all, but not a file that has a JPEG or PNG copy"),
                     parse_formats);
  options
      .path("image-root", image_root, "DIR",
            "Folder that the paths in a table of images are relative to")
      .by_default("the table's folder");
  check_unless_empty(options
                         .text("path-template", path_template, "TEXT",
                               "How a row of a table of images gives its file, with columns in "
                               "braces, as in {patient_id}/{image_id}.png")
                         .by_default("the column that names files"),
                     [](const std::string& text) { static_cast<void>(PathTemplate(text)); });
  options.text("label-column", label_column, "NAME", "Column of a table that holds the labels")
      .by_default("detected from the titles");
  options.number("decode-limit", decode_gibibytes, at_least(0, 1e6),
                 "Compressed HDF5 data up to this decoded size in GiB is decompressed once per "
                 "node into $TMPDIR, for fast random access");
  options
      .number("max-unreadable", most_unreadable, at_least(0),
              "Number of corrupt or missing image files to tolerate before the command fails")
      .optional()
      .by_default("1% of the images; for small sets 10%, at most 10");
  options
      .number("reader-threads", reader_threads, at_least(1, 4096),
              "Number of threads per rank that read and decode images")
      .optional()
      .by_default("the rank's share of the cores, at most 16");
}

Dataset DataOptions::open(const World& world, Console& console, const std::string& spec,
                          TrainingData training) const {
  OpenOptions options{.labels = labels,
                      .channel_axis = channel_axis,
                      .axes = axes,
                      .image_root = image_root,
                      .path_template = path_template,
                      .label_column = label_column,
                      .training = std::move(training),
                      .decode_limit = static_cast<int64_t>(std::ldexp(decode_gibibytes, 30)),
                      .policy = {reader_threads, most_unreadable, not_finite_is_unreadable}};
  if (!pixel_range.empty()) options.pixel_ranges = parse_pixel_ranges(pixel_range);
  if (!channels.empty()) options.channels = parse_channels(channels);
  if (!formats.empty()) options.formats = parse_formats(formats);
  if (reader_threads == 0) {
    options.policy.threads = std::min(plan_threads(world).cores, kMostReaderThreads);
  }
  std::optional<Dataset> dataset;
  std::exception_ptr failure;
  try {
    dataset = open_dataset(spec, options, RankPeers(world));
  } catch (const AgreedInputError&) {
    throw;
  } catch (const AgreedFailure&) {
    throw;
  } catch (...) {
    failure = std::current_exception();
  }
  world.sync_errors([&] {
    if (failure) std::rethrow_exception(failure);
  });
  for (const std::string& warning : dataset->warnings()) console.warn(warning);
  return std::move(*dataset);
}

void announce_data(Console& console, std::string_view title, const Dataset& dataset) {
  console.say(fmt::format("{}: {}", title, dataset.description()));
  for (const std::string& note : dataset.notes()) console.say(note);
}

}  // namespace simclr
