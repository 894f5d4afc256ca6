#include "app/loader/read_warning_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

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
      console_.warn(fmt::format("{} {} ({} of at most {}).", warning.message, consequence_,
                                unreadable_.size(), limit));
    }
  }
}

void ReadWarningLog::record(const World& world, std::span<const ReadWarning> read_warnings) {
  if (world.all_reduce_max(std::ssize(read_warnings)) == 0) return;
  std::string own;
  for (const auto& [kind, index, message] : read_warnings) {
    own += fmt::format("{} {} {}{}", static_cast<int>(kind), index, message, '\0');
  }
  std::vector<ReadWarning> all;
  for (const std::string& text : world.all_gather(own)) {
    std::istringstream records(text);
    ReadWarning warning{};
    for (int kind = 0; records >> kind >> warning.index;) {
      warning.kind = static_cast<ReadWarning::Kind>(kind);
      std::getline(records.ignore(), warning.message, '\0');
      all.push_back(warning);
    }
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
