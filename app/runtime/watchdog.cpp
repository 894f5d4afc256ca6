#include "app/runtime/watchdog.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>

#include "io/util/file_system.h"
#include "io/util/interruptible_sleep.h"
#include "io/util/retry.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr double kTick = 0.1;
constexpr auto kRollCall = std::chrono::seconds(2);
constexpr size_t kMostCulprits = 8;
constexpr const char* kActivityNames[] = {"is computing", "waits for other ranks",
                                          "waits for its GPU", "waits for data",
                                          "is saving a checkpoint"};

const char* name_of(Activity activity) { return kActivityNames[static_cast<int>(activity)]; }

// Those of an earlier job's roll call, and their folder unless it holds anything else.
void remove_answers(const std::filesystem::path& roll) {
  std::error_code ignored;
  try {
    for (const auto& [name, type] : folder_entries(roll, ignored)) {
      if (std::ranges::all_of(name, is_digit)) ::unlink((roll / name).c_str());
    }
  } catch (const LastingIoError&) {
    // Stale answers can only misname the rank that stalled.
  }
  ::rmdir(roll.c_str());
}

}  // namespace

Watchdog::Watchdog(const World& world, double seconds)
    : heartbeat_(world.heartbeat()),
      rank_(world.rank()),
      hosts_(world.all_gather(world.host())),
      seconds_(seconds) {
  world.sync_errors(
      [&] { thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); }); });
}

void Watchdog::tighten(double seconds, const std::filesystem::path& folder) {
  const std::lock_guard lock(mutex_);
  seconds_ = seconds;
  roll_ = folder / ".roll-call";
  if (rank_ == 0) remove_answers(roll_);
}

// Empty on all ranks but the lowest that answered.
std::string Watchdog::find_culprits(const std::filesystem::path& roll) const {
  const auto describe = [&](size_t rank, std::string_view what) {
    return fmt::format("rank {} on {} {}", rank, hosts_[rank], what);
  };
  const Activity activity = heartbeat_.activity();
  std::error_code ignored;
  std::filesystem::create_directory(roll, ignored);
  if (roll.empty() || hosts_.size() == 1 ||
      !(std::ofstream(roll / std::to_string(rank_)) << name_of(activity) << std::flush)) {
    // With no roll call, a rank that holds the others up gets to speak first.
    if (activity == Activity::kWaitingForRanks) std::this_thread::sleep_for(kRollCall);
    return describe(rank_, name_of(activity));
  }
  std::this_thread::sleep_for(kRollCall);
  std::vector<std::string> culprits;
  for (size_t rank = 0; rank < hosts_.size(); ++rank) {
    std::string answer;
    if (!std::getline(std::ifstream(roll / std::to_string(rank)), answer)) {
      answer = "does not answer";
    } else if (static_cast<int>(rank) < rank_) {
      return "";
    }
    const bool waits = answer == name_of(Activity::kWaitingForRanks) ||
                       answer == name_of(Activity::kWaitingForDevice);
    if (!waits && culprits.size() < kMostCulprits) culprits.push_back(describe(rank, answer));
  }
  if (culprits.empty()) return describe(rank_, name_of(activity)) + ", and all others wait too";
  return fmt::format("{}", fmt::join(culprits, ", "));
}

void Watchdog::watch(const std::stop_token& stop) {
  uint64_t beats = 0;
  // Ticks are counted, not timed, so a job that was suspended as a whole does not seem stalled.
  for (int64_t ticks = 0; sleep_unless_stopped(stop, kTick); ++ticks) {
    const std::lock_guard lock(mutex_);
    if (heartbeat_.beats() != beats) {
      beats = heartbeat_.beats();
      ticks = 0;
    }
    if (ticks * kTick < seconds_) continue;

    // The file system may be what hangs.
    std::signal(SIGALRM, [](int) { _exit(1); });
    alarm(10);
    const std::string culprits = find_culprits(roll_);
    if (culprits.empty()) {
      std::this_thread::sleep_for(kRollCall);  // the first exit makes the launcher kill the speaker
    } else {
      const std::string message =
          fmt::format("trainer: error: the job stalled, with no progress for {} s ({}): {}\n",
                      seconds_, roll_.empty() ? "while starting" : "--stall-timeout", culprits);
      std::fputs(message.c_str(), stderr);
    }
    _exit(1);
  }
}

}  // namespace simclr
