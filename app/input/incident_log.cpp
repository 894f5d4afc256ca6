#include "app/input/incident_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

namespace simclr {

void IncidentLog::record(std::span<const Incident> incidents) {
  for (const Incident& incident : incidents) {
    if (incident.kind != Incident::Kind::kReplaced) {
      if (mentioned_.insert(incident.kind).second) {
        console_.warn(incident.message + " Others like it are not named.");
      }
    } else if (unreadable_.insert(incident.index).second) {
      const int64_t limit = dataset_.most_unreadable();
      if (std::ssize(unreadable_) > limit) {
        throw InputError(fmt::format("{} That makes {}, and --max-unreadable allows {}.",
                                     incident.message,
                                     counted(std::ssize(unreadable_), "unreadable image"), limit));
      }
      console_.warn(fmt::format("{} {} ({} of at most {}).", incident.message, consequence_,
                                unreadable_.size(), limit));
    }
  }
}

void IncidentLog::record(const World& world, std::span<const Incident> incidents) {
  if (world.max(std::ssize(incidents)) == 0) return;
  std::string own;
  for (const auto& [kind, index, message] : incidents) {
    own += fmt::format("{} {} {}{}", static_cast<int>(kind), index, message, '\0');
  }
  std::vector<Incident> all;
  for (const std::string& text : world.gather(own)) {
    std::istringstream records(text);
    Incident incident{};
    for (int kind = 0; records >> kind >> incident.index;) {
      incident.kind = static_cast<Incident::Kind>(kind);
      std::getline(records.ignore(), incident.message, '\0');
      all.push_back(incident);
    }
  }
  std::stable_sort(all.begin(), all.end(), [](const Incident& left, const Incident& right) {
    return left.index < right.index;
  });
  world.together([&] { record(all); });
}

bool is_replaced(std::span<const Incident> incidents, int64_t index) {
  return std::any_of(incidents.begin(), incidents.end(), [&](const Incident& incident) {
    return incident.kind == Incident::Kind::kReplaced && incident.index == index;
  });
}

}  // namespace simclr
