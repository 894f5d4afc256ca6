// The list of objectives.
#include <fmt/format.h>

#include "app/objectives/objective.h"

// NAME.cpp defines NAME_objective(). The first is the default, and cross_entropy stays last.
#define SIMCLR_OBJECTIVES(X) \
  X(simclr)                  \
  X(dcl)                     \
  X(supcon)                  \
  X(mocov3)                  \
  X(byol)                    \
  X(vicreg)                  \
  X(barlow)                  \
  X(dino)                    \
  X(cross_entropy)

namespace simclr {

#define SIMCLR_DECLARE(name) ObjectiveEntry name##_objective();
SIMCLR_OBJECTIVES(SIMCLR_DECLARE)

namespace {

const std::vector<ObjectiveEntry>& all_objectives() {
#define SIMCLR_ENTRY(name) name##_objective(),
  static const std::vector<ObjectiveEntry> entries{SIMCLR_OBJECTIVES(SIMCLR_ENTRY)};
  return entries;
}

}  // namespace

const ObjectiveEntry& objective_entry(ObjectiveId id) {
  return all_objectives().at(static_cast<size_t>(id));
}

std::span<const std::string_view> objective_names() {
  static const std::vector<std::string_view> names = [] {
    std::vector<std::string_view> each;
    for (const ObjectiveEntry& entry : all_objectives()) each.push_back(entry.name);
    return each;
  }();
  return names;
}

ObjectiveId fine_tuning_objective() {
  return static_cast<ObjectiveId>(all_objectives().size() - 1);
}

std::string describe_objectives() {
  std::string text;
  for (const ObjectiveEntry& entry :
       std::span(all_objectives()).first(all_objectives().size() - 1)) {
    text += fmt::format("{} is {}. ", entry.name, entry.summary);
  }
  return text + "Each has its own defaults for other options, which a job's first lines show. ";
}

}  // namespace simclr
