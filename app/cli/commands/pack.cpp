#include "io/dataset/formats/pack.h"

#include <fmt/format.h>

#include "app/cli/commands/command.h"
#include "app/cli/commands/output_file.h"
#include "app/loader/data_options.h"
#include "app/loader/read_warning_log.h"
#include "app/runtime/stop_signals.h"
#include "io/util/describe_bytes.h"

namespace simclr {
namespace {

// A bar on a terminal; in a log, a line every so often.
class PackProgress {
 public:
  PackProgress(Console& console, int64_t total) : console_(console), total_(total) {}

  void show(int64_t done) {
    constexpr int64_t kBarLength = 30;
    constexpr double kSecondsBetweenLines = 10;
    const double rate = done / clock_.seconds();
    const std::string text = fmt::format("{}/{} images  {:.0f} images/s  {} left", done, total_,
                                         rate, describe_seconds((total_ - done) / rate));
    if (console_.is_terminal()) {
      const std::string bar(kBarLength * done / total_, '#');
      console_.progress(fmt::format("[{:.<{}}] {}", bar, kBarLength, text));
    } else if (since_line_.seconds() >= kSecondsBetweenLines) {
      console_.say(text);
      since_line_ = {};
    }
  }

 private:
  Console& console_;
  int64_t total_;
  Stopwatch clock_;
  Stopwatch since_line_;
};

class PackCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    options.group("Files");
    declare_data(options, data_, "Images to convert").required();
    options.path("out", out_, "F.h5", "Output HDF5 file").required();
    options
        .number("image-size", side_, at_least(1, 16'384),
                "Resize each image to a square of this many pixels per side")
        .optional()
        .by_default(
            fmt::format("the images' own size, or {} if their sizes differ", kDefaultPackedSide));
    options.choice(
        "resize", resize_, kResizeNames,
        "How an image becomes that square: by a centre crop, by black margins, or by stretching");
    reading_.declare(options);
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    if (world.size() > 1) throw AgreedInputError("pack uses threads, not ranks; run one process");
    world.sync_errors([&] { check_output_path(out_, {".h5", ".hdf5"}, input_paths(options)); });
    const Dataset dataset = reading_.open(world, console, data_);
    world.sync_errors([&] { pack(console, dataset); });
    return kFinished;
  }

 private:
  void pack(Console& console, const Dataset& dataset) const {
    check_not_read(out_, dataset, data_, console);
    make_output_folder(out_);
    announce_data(console, "Data", dataset);
    const ImageFormat format = packed_format(dataset, side_);
    if (format != dataset.format()) {
      constexpr std::string_view kSquares[] = {"'s central square is resized",
                                               " is padded and resized", " is squashed"};
      console.say(fmt::format("Each image{} to {} px.", name_of(resize_, kSquares), format.width));
    }
    ReadWarningLog read_warnings(console, dataset);
    PackProgress progress(console, dataset.size());
    catch_stop_signals();
    pack_dataset(dataset, out_, side_, resize_,
                 [&](int64_t done, std::span<const ReadWarning> met) {
                   if (stop_signal() != 0)
                     throw std::runtime_error("stopped by a signal; nothing was written");
                   read_warnings.record(met);
                   progress.show(done);
                 });
    console.say(fmt::format(
        "Wrote {}: {}, {}x{}, {}{}-bit, {}", out_, counted(dataset.size(), "image"), format.width,
        format.height, dataset.spec().pixels.rgb ? "" : counted(format.channels, "channel") + ", ",
        format.bits, describe_bytes(dataset.size() * format.bytes())));
  }

  std::string data_;
  std::string out_;
  int side_ = 0;
  Resize resize_ = Resize::kCrop;
  DataOptions reading_;
};

}  // namespace

CommandEntry pack_command() {
  return {"pack", "Convert any data set to one HDF5 file that is fast to read in random order",
          "  trainer pack --data photos:train --image-size 256 --out train.h5\n",
          make_command<PackCommand>};
}

}  // namespace simclr
