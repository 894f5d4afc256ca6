#include <fmt/format.h>

#include "app/cli/commands/command.h"
#include "app/cli/commands/job_data.h"
#include "app/cli/commands/output_file.h"
#include "app/loader/read_warning_log.h"
#include "app/loader/view_sample.h"
#include "app/runtime/watchdog.h"
#include "app/train/train_options.h"
#include "io/hdf5/file.h"
#include "io/image/png_writer.h"
#include "io/util/atomic_file.h"

namespace simclr {
namespace {

void write_views(const std::filesystem::path& path, const ViewSample& sample,
                 const std::optional<ViewSample>& local) {
  write_atomically(path, [&](const std::filesystem::path& temporary) {
    Hdf5File file = Hdf5File::create(temporary);
    const auto write = [&](const char* name, const ViewSample& group) {
      file.write(name, std::span(group.pixels),
                 {group.views, group.images, group.format.size, group.format.size, group.channels});
    };
    write("views", sample);
    if (local) write("local_views", *local);
    if (!sample.angles.empty())
      file.write("angles", std::span(sample.angles), {sample.views, sample.images});
    file.write("indices", std::span(sample.indices), {sample.images});
    file.close();
  });
}

class PreviewCommand final : public Command {
 public:
  void declare(OptionSet& options) override {
    values_.declare(options, [&] {
      options
          .path("out", values_.out, "FILE",
                "Output file: an image grid (.png), or the views exactly as the network receives "
                "them (.h5)")
          .required();
    });
  }

  ExitStatus run(const World& world, Console& console, const OptionSet& options) override {
    world.sync_errors([&] {
      if (world.is_root())
        check_output_path(values_.out, {".png", ".h5", ".hdf5"}, input_paths(options));
    });
    const Dataset dataset = open_job_data(world, console, options, values_);
    const std::optional<Dataset> validation = open_validation_data(world);
    world.sync_errors([&] {
      if (!world.is_root()) return;
      check_not_read(values_.out, dataset, values_.data, console);
      if (validation) check_not_read(values_.out, *validation, values_.validation.data, console);
      make_output_folder(values_.out);
    });
    const Watchdog watchdog(world, values_.start_seconds);
    const Device device = open_device(world, console, values_.hardware);
    world.sync_errors([&] {
      if (world.is_root()) preview(*device.backend, console, options, dataset);
    });
    return kFinished;
  }

 private:
  // It is not shown, but the run that has these options reads it. A fault in it is for that run to
  // report.
  std::optional<Dataset> open_validation_data(const World& world) const {
    if (values_.validation.data.empty()) return std::nullopt;
    DataOptions reading = values_.reading;
    reading.labels = values_.validation.labels;
    reading.decode_gibibytes = 0;
    Console silent(false, false);
    try {
      return reading.open(world, silent, values_.validation.data);
    } catch (const AgreedInputError&) {
      return std::nullopt;
    }
  }

  void preview(Backend& backend, Console& console, const OptionSet& options,
               const Dataset& dataset) {
    TrainConfig& config = values_.config;
    config.resolve(options, dataset.format());
    if (!options.given("batch-size") && !batch_follows_ranks(options)) {
      config.batch_size = static_cast<int>(std::min<int64_t>(config.batch_size, dataset.size()));
    }
    const bool as_sheet = values_.out.ends_with(".png");
    const ViewSample sample =
        first_views(backend, config, dataset,
                    as_sheet ? ContactSheet::most_images(dataset) : config.batch_size);
    ReadWarningLog(console, dataset).record(sample.read_warnings);
    std::optional<ViewSample> local;
    if (config.views.local_crops > 0)
      local = first_views(backend, config, dataset, sample.images, 1);
    if (as_sheet) {
      const ContactSheet sheet(local ? sample.followed_by(*local) : sample);
      write_png(values_.out, sheet.pixels, sheet.height, sheet.width);
    } else {
      write_views(values_.out, sample, local);
    }
    console.say(fmt::format("Wrote {}: {} {} px views of {} from the first step", values_.out,
                            sample.views == 2 ? "two" : std::to_string(sample.views),
                            config.format.size, counted(sample.images, "image")));
  }

  TrainOptions values_;
};

}  // namespace

CommandEntry preview_command() {
  return {"preview", "Write the augmented views of the first step; takes the same options as train",
          "  trainer preview --data stl10_binary --out views.png\n", make_command<PreviewCommand>};
}

}  // namespace simclr
