#include "app/train/load_model.h"

#include <fmt/format.h>

#include "app/train/saved_state.h"
#include "io/run/checkpoint.h"
#include "io/util/file_system.h"

namespace simclr {

namespace fs = std::filesystem;

TrainedModel load_model(const fs::path& path, Console& console) {
  if (!path_exists(path)) {
    throw InputError(
        fmt::format("{} does not exist; give a run folder, a checkpoint, a .safetensors file or a "
                    "downloaded Hugging Face folder",
                    path.string()));
  }
  if (path.extension() == ".onnx" && !is_folder(path)) {
    throw InputError(
        fmt::format("{} is an ONNX file, which the trainer only writes; give the run or the "
                    ".safetensors file that it was exported from",
                    path.string()));
  }
  std::optional<SavedState> state;
  if (is_folder(path) && RunFolder(path).checkpoints().empty() && is_model_folder(path))
    return import_model(path, console);
  if (is_folder(path)) {
    std::vector<fs::path> damaged;
    state = load_newest_state(RunFolder(path), console, damaged);
    if (!state)
      throw InputError(fmt::format(
          "{} has no checkpoint; give the folder that train wrote as --out", path.string()));
  } else if (path.extension() == ".h5" || is_checkpoint(path)) {
    state = load_state(path);
  } else {
    return import_model(path, console);
  }
  const bool is_teacher = state->config.teacher().value_or(TeacherSpec{}).is_evaluated;
  const Architecture architecture = state->config.architecture.trained();
  TrainedModel model{
      .architecture = is_teacher ? architecture.teacher() : architecture,
      .format = state->config.format,
      .weights = std::move(is_teacher ? state->teacher : state->weights),
      .head_is_classifier = state->config.objective == fine_tuning_objective(),
      .data = trained_on(state->data_record,
                         is_folder(path) ? RunFolder(path).checkpoint(state->step) : path)};
  model.data.channels = model.architecture.channels;
  take_recorded_class_names(model);
  return model;
}

TrainedModel load_model_on_root(const World& world, Console& console, const fs::path& path) {
  TrainedModel model;
  world.sync_errors([&] {
    if (world.is_root()) model = load_model(path, console);
  });
  auto description =
      std::tie(model.architecture, model.format, model.has_head, model.head_is_classifier);
  world.broadcast(description);
  return model;
}

}  // namespace simclr
