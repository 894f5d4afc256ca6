// Tells the user of what reading went on past, and keeps the count of unreadable images.
#pragma once

#include <set>
#include <span>

#include "app/comm/world.h"
#include "app/console.h"
#include "io/dataset/dataset.h"

namespace simclr {

class IncidentLog {
 public:
  // `consequence` says what becomes of an unreadable image.
  IncidentLog(Console& console, const Dataset& dataset,
              std::string consequence = "Another image stands in for it")
      : console_(console), dataset_(dataset), consequence_(std::move(consequence)) {}

  // Names each unreadable image once, and the first incident of each other kind. Throws InputError
  // beyond the data set's limit.
  void record(std::span<const Incident> incidents);
  // Collective: the same for those of all ranks, in an order that their number does not change.
  void record(const World& world, std::span<const Incident> incidents);

 private:
  Console& console_;
  const Dataset& dataset_;
  std::string consequence_;
  std::set<int64_t> unreadable_;
  std::set<Incident::Kind> mentioned_;
};

// Whether another image was read in the place of this one.
bool is_replaced(std::span<const Incident> incidents, int64_t index);

}  // namespace simclr
