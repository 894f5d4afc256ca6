#include "app/job/run_records.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>

#include "io/util/atomic_file.h"
#include "io/util/descriptor.h"
#include "io/util/file_system.h"
#include "io/image/png_writer.h"
#include "io/util/retry.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

const fs::path& created(const RunFolder& folder) {
  folder.create();
  return folder.path();
}

// Quotas and limits on a file's size do not show in the free space, so the room is also claimed for
// a moment, where the file system can do that without writing.
void check_writable(const fs::path& folder, int64_t bytes) {
  const fs::path probe = folder / ".probe";
  const Descriptor file(
      retry_call(probe, [&] { return open(probe.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666); }));
  if (file.valid() &&
      (retry_call(probe, [&] { return unlink(probe.c_str()); }) == 0 || errno == ENOENT) &&
      (fallocate(file.get(), 0, 0, bytes) == 0 ||
       (errno != ENOSPC && errno != EDQUOT && errno != EFBIG))) {
    return;
  }
  const std::string cause = std::generic_category().message(errno);
  throw InputError(
      fmt::format("cannot write a checkpoint of {} in {}: {}; mend that, or choose another --out",
                  describe_bytes(bytes), folder.string(), cause));
}

double free_bytes(const fs::path& folder) {
  fs::space_info space{};
  const std::error_code error = retry_operation(
      folder, [&](std::error_code& outcome) { space = fs::space(folder, outcome); });
  if (error) throw std::system_error(error, "cannot examine " + folder.string());
  return static_cast<double>(space.available);
}

// A config.toml in a folder where no run has begun is the user's own.
void keep_foreign_config(const RunFolder& folder, const std::string& config) {
  if (!is_file(folder.config()) || path_exists(folder.metrics())) return;
  const std::string found = read_text(folder.config());
  if (found != config) write_atomically(folder.config().string() + ".original", found);
}

}  // namespace

RunRecords::RunRecords(RunFolder folder, Console& console)
    : folder_(std::move(folder)), console_(console), lock_(created(folder_)) {}

std::optional<SavedState> RunRecords::load_newest() {
  std::optional<SavedState> state = load_newest_state(folder_, console_, damaged_);
  resumes_ = state.has_value();
  return state;
}

void RunRecords::begin(int64_t step, const std::string& config, int64_t checkpoint_bytes,
                       int keep) {
  keep_ = keep;
  remove_temporaries(folder_.checkpoint_folder());
  // A new checkpoint is whole before an old one goes.
  const double room = free_bytes(folder_.checkpoint_folder());
  const double to_come = std::max<double>(keep + 1 - std::ssize(folder_.checkpoints()), 1);
  if (room < checkpoint_bytes) {
    throw InputError(fmt::format(
        "a checkpoint takes {}, but the disk of {} has only {} of space left; free some, or choose "
        "another --out",
        describe_bytes(checkpoint_bytes), folder_.path().string(), describe_bytes(room)));
  }
  if (room < to_come * checkpoint_bytes) {
    console_.warn(fmt::format("--keep {} needs {} more, but the disk of {} has {} of space left",
                              keep, describe_bytes(to_come * checkpoint_bytes),
                              folder_.path().string(), describe_bytes(room)));
  }
  check_writable(folder_.checkpoint_folder(), checkpoint_bytes);

  // Set aside, or they would count as the newest and push whole ones out.
  for (const fs::path& path : damaged_) rename_file(path, path.string() + ".damaged");
  keep_foreign_config(folder_, config);
  write_atomically(folder_.config(), config);
  // Without a checkpoint, even a validation of step 0 may be of another model.
  const int64_t last_kept = resumes_ ? step : -1;
  metrics_.emplace(folder_.metrics(), last_kept);
  events_ = std::make_unique<EventLog>(folder_.tensorboard(), last_kept);
  events_->add_text(step, "options", config);
}

void RunRecords::log(const MetricsRow& row) {
  lock_.check();
  metrics_->append(row);
  events_->add_scalars(row);
}

void RunRecords::log_views(const ContactSheet& sheet) {
  events_->add_image(0, "views", encode_png(sheet.pixels, sheet.height, sheet.width), sheet.height,
                     sheet.width);
}

void RunRecords::prepare_saving(const Recipe& recipe) {
  if (!saving_.valid() && spare_.weights.trained.empty())
    saving_ = std::async(std::launch::async, blank_state, recipe);
}

SavedState RunRecords::take_spare() {
  finish_saving();
  return std::exchange(spare_, {});
}

void RunRecords::start_saving(SavedState state) {
  finish_saving();
  saving_ = std::async(std::launch::async, [this, state = std::move(state)]() mutable {
    lock_.check();
    metrics_->sync();  // a checkpoint must never be ahead of the log
    events_->sync();
    save_state(folder_.checkpoint(state.step), state);
    folder_.keep_newest(keep_);
    malloc_trim(0);  // or the holes that a write leaves in the heap add up from save to save
    return std::move(state);
  });
}

void RunRecords::finish_saving() {
  if (saving_.valid()) spare_ = saving_.get();
}

void RunRecords::check() {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    finish_saving();
}

void RunRecords::close() {
  metrics_->close();
  events_->close();
}

}  // namespace simclr
