// Tells the user of what reading went on past, and keeps the count of unreadable images.
#pragma once

#include <set>
#include <span>

#include "app/comm/world.h"
#include "app/console.h"
#include "io/data/dataset.h"

namespace simclr {

class IncidentLog {
 public:
  IncidentLog(Console& console, const Dataset& dataset) : console_(console), dataset_(dataset) {}

  // Names each unreadable image once, and the first incident of each other kind. Throws InputError
  // beyond the data set's limit.
  void record(std::span<const Incident> incidents);
  // Collective: the same for those of all ranks, in an order that their number does not change.
  void record(const World& world, std::span<const Incident> incidents);

 private:
  Console& console_;
  const Dataset& dataset_;
  std::set<int64_t> unreadable_;
  std::set<Incident::Kind> mentioned_;
};

}  // namespace simclr
