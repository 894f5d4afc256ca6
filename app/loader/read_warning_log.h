// Tells the user of what reading went on past, and keeps the count of unreadable images.
#pragma once

#include <limits>
#include <set>
#include <span>

#include "app/cli/console.h"
#include "app/runtime/world.h"
#include "io/dataset/dataset.h"

namespace simclr {

// As a data set's limit.
inline constexpr int64_t kAnyUnreadable = std::numeric_limits<int64_t>::max();

class ReadWarningLog {
 public:
  // `consequence` says what becomes of an unreadable image.
  ReadWarningLog(Console& console, const Dataset& dataset,
                 std::string consequence = "Another image stands in for it")
      : console_(console), dataset_(dataset), consequence_(std::move(consequence)) {}

  // Names each unreadable image once, and the first warning of each other kind. Throws InputError
  // beyond the data set's limit.
  void record(std::span<const ReadWarning> read_warnings);
  // Collective: the same for those of all ranks, in an order that their number does not change.
  void record(const World& world, std::span<const ReadWarning> read_warnings);

 private:
  Console& console_;
  const Dataset& dataset_;
  std::string consequence_;
  std::set<int64_t> unreadable_;
  std::set<ReadWarning::Kind> mentioned_;
};

// Whether another image was read in the place of this one.
bool is_replaced(std::span<const ReadWarning> read_warnings, int64_t index);

}  // namespace simclr
