#include "app/compare/json_report.h"

#include <nlohmann/json.hpp>

namespace simclr {
namespace {

using Json = nlohmann::ordered_json;

Json unless_zero(int64_t number) { return number > 0 ? Json(number) : Json(); }

Json json_of(const Option::Value& value) {
  return std::visit(
      []<class Value>(const Value& each) {
        if constexpr (std::is_same_v<Value, std::monostate>) {
          return Json();
        } else {
          return Json(each);
        }
      },
      value);
}

Json json_of(const std::optional<LoggedValue>& point) {
  return point ? Json{{"step", point->step}, {"value", point->value}} : Json();
}

Json json_of(const RecordedRun& run) {
  Json options;
  for (const auto& [name, value] : run.options.values) options[name] = json_of(value);
  Json metrics = Json::object();
  for (const Series& series : run.log.series) {
    metrics[series.name] = {
        {"first", json_of(series.points.front())},
        {"last", json_of(series.points.back())},
        {"min", json_of(series.lowest())},
        {"max", json_of(series.highest())},
        {"median", series.median().value_or(NAN)},
        {"last_epoch_mean", series.mean_from(run.log.epoch_start).value_or(NAN)},
        {"rows", series.points.size()},
        {"not_finite", series.count_not_finite()}};
  }
  const Fingerprints sums = run.fingerprints();
  const auto unless_empty = [](const std::string& sum) { return sum.empty() ? Json() : Json(sum); };
  return {{"name", run.name},
          {"path", run.folder.path().string()},
          {"step", run.step},
          {"total_steps", unless_zero(run.total_steps())},
          {"steps_per_epoch", unless_zero(run.steps_per_epoch)},
          {"checkpoint_step", run.checkpoint ? Json(run.checkpoint->step) : Json()},
          {"options", options},
          {"fingerprints",
           {{"data", unless_empty(sums.data)},
            {"labels", unless_empty(sums.labels)},
            {"weights", unless_empty(sums.weights)}}},
          {"metrics", metrics},
          {"notes", run.notes}};
}

Json json_of(const Neighbours& neighbours) {
  const auto image = [&](int64_t index) {
    const ShownImage& shown = neighbours.images.at(index);
    return Json{{"index", index},
                {"name", shown.name.empty() ? Json() : Json(shown.name)},
                {"class", shown.label ? Json(*shown.label) : Json()}};
  };
  Json queries = Json::array();
  for (size_t i = 0; i < neighbours.queries.size(); ++i) {
    Json query = image(neighbours.queries[i]);
    for (const RunNeighbours& run : neighbours.runs) {
      Json row;
      for (const Neighbour& neighbour : run.rows.empty() ? std::vector<Neighbour>() : run.rows[i]) {
        row.push_back(image(neighbour.image));
        row.back()["similarity"] = neighbour.similarity;
      }
      query["nearest"].push_back(row);
    }
    queries.push_back(query);
  }
  return {{"data", neighbours.dataset ? Json(neighbours.dataset->description()) : Json()},
          {"sample", neighbours.sample},
          {"queries", queries},
          {"notes", neighbours.notes}};
}

}  // namespace

std::string comparison_json(std::span<const RecordedRun> runs, const Neighbours& neighbours) {
  Json report{{"differing_options", compare_options(runs).differing}};
  for (const RecordedRun& run : runs) report["runs"].push_back(json_of(run));
  if (neighbours.dataset || !neighbours.notes.empty()) report["neighbours"] = json_of(neighbours);
  return report.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace simclr
