#include "app/loader/read_warning_log.h"

#include <fmt/format.h>

#include <algorithm>

namespace simclr {

void ReadWarningLog::record(std::span<const ReadWarning> read_warnings) {
  for (const ReadWarning& warning : read_warnings) {
    if (warning.kind != ReadWarning::Kind::kReplaced) {
      if (mentioned_.insert(warning.kind).second) {
        console_.warn(warning.message + " Others like it are not named.");
      }
    } else if (unreadable_.insert(warning.index).second) {
      const int64_t limit = dataset_.most_unreadable();
      if (std::ssize(unreadable_) > limit) {
        throw InputError(fmt::format("{} That makes {}, and --max-unreadable allows {}.",
                                     warning.message,
                                     counted(std::ssize(unreadable_), "unreadable image"), limit));
      }
      const std::string count = limit == kAnyUnreadable
                                    ? ""
                                    : fmt::format(" ({} of at most {})", unreadable_.size(), limit);
      console_.warn(fmt::format("{} {}{}.", warning.message, consequence_, count));
    }
  }
}

void ReadWarningLog::record(const World& world, std::span<const ReadWarning> read_warnings) {
  if (world.all_reduce_max(std::ssize(read_warnings)) == 0) return;
  std::vector<std::tuple<ReadWarning::Kind, int64_t, std::string>> own;
  for (const auto& [kind, index, message] : read_warnings) own.emplace_back(kind, index, message);
  std::vector<ReadWarning> all;
  for (const auto& of_rank : world.all_gather(std::move(own))) {
    for (const auto& [kind, index, message] : of_rank) all.push_back({kind, index, message});
  }
  std::stable_sort(all.begin(), all.end(), [](const ReadWarning& left, const ReadWarning& right) {
    return left.index < right.index;
  });
  world.sync_errors([&] { record(all); });
}

bool is_replaced(std::span<const ReadWarning> read_warnings, int64_t index) {
  return std::any_of(read_warnings.begin(), read_warnings.end(), [&](const ReadWarning& warning) {
    return warning.kind == ReadWarning::Kind::kReplaced && warning.index == index;
  });
}

}  // namespace simclr
