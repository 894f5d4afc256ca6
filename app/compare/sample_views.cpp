#include "app/compare/sample_views.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/run/event_log.h"

namespace simclr {

SampleViews SampleViews::read(std::span<const RecordedRun> runs) {
  SampleViews views;
  for (int i = 0; i < std::ssize(runs); ++i) {
    const RecordedRun& run = runs[i];
    std::optional<Picture> image;
    std::string why = run.options.is_fine_tuning()
                          ? "fine-tuning does not record them"
                          : "its tensorboard folder is missing or has none";
    try {
      const std::string png = read_first_image(run.folder.tensorboard(), "views");
      if (!png.empty()) image = Picture::from_png(png);
    } catch (const InputError& error) {
      why = error.what();
    }
    if (!image) {
      views.notes.push_back(fmt::format("{} has no sample views: {}", run.name, why));
      continue;
    }
    auto grid = std::ranges::find_if(
        views.grids, [&](const Grid& other) { return other.image.png == image->png; });
    if (grid == views.grids.end()) grid = views.grids.insert(grid, {std::move(*image)});
    grid->runs.push_back(i);
  }
  return views;
}

}  // namespace simclr
