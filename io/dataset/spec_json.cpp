#include "io/dataset/spec_json.h"

#include <nlohmann/json.hpp>

#include "io/image/stored_image.h"
#include "io/util/bytes.h"
#include "io/util/input_error.h"
#include "io/util/text.h"
#include "kernels/math/channels.h"

namespace simclr {

using Json = nlohmann::json;

NLOHMANN_JSON_SERIALIZE_ENUM(Storage, {{Storage::kPixelRows, "pixel_rows"},
                                       {Storage::kEncodedRows, "encoded_rows"},
                                       {Storage::kRaggedRows, "ragged_rows"},
                                       {Storage::kImageArrays, "image_arrays"},
                                       {Storage::kArrayFiles, "array_files"},
                                       {Storage::kImageFiles, "image_files"},
                                       {Storage::kTarMembers, "tar_members"},
                                       {Storage::kRecords, "records"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Resize, {{Resize::kCrop, "crop"},
                                      {Resize::kPad, "pad"},
                                      {Resize::kSquash, "squash"}})
NLOHMANN_JSON_SERIALIZE_ENUM(RangeOrigin, {{RangeOrigin::kGiven, "given"},
                                           {RangeOrigin::kFormat, "format"},
                                           {RangeOrigin::kSample, "sample"},
                                           {RangeOrigin::kTrainingSplit, "training_split"},
                                           {RangeOrigin::kTrainingData, "training_data"},
                                           {RangeOrigin::kRun, "run"}})

void to_json(Json& json, const ElementType& type) { json = type.name(); }

void from_json(const Json& json, ElementType& type) {
  using Kind = ElementType::Kind;
  for (const Kind kind : {Kind::kUnsigned, Kind::kSigned, Kind::kFloat}) {
    for (const int bytes : {1, 2, 4, 8}) {
      type = {kind, bytes};
      if (json == type.name()) return;
    }
  }
  throw InputError("it has an unknown pixel type");
}

void to_json(Json& json, const PixelRange& range) {
  json = range.per_image ? Json(kPerImageName) : Json{range.low, range.high};
}

void from_json(const Json& json, PixelRange& range) {
  range = json == kPerImageName ? kPerImage : PixelRange{json.at(0), json.at(1)};
  if (range.width() <= 0 || !std::isfinite(range.width())) {
    throw InputError("its pixel range is not two rising numbers");
  }
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TypedRange, type, range)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ImageFormat, height, width, bits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardSpec, storage, format, path, array, stored, axes, shapes,
                                   names, first, count, label_file, label_part)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PixelScale, type, range, origin, clips_on_purpose, others,
                                   packed, spread, inside)

namespace {

Json scale_json(const PixelScale& scale) {
  Json json = scale;
  if (scale.packed_from) json["packed_from"] = *scale.packed_from;
  return json;
}

void read_scale(const Json& json, PixelScale& scale) {
  json.get_to(scale);
  if (scale.packed && json.contains("packed_from")) scale.packed_from = json["packed_from"];
}

Json pixels_json(const PixelSpec& pixels) {
  Json json = scale_json(pixels);
  json.update({{"format", pixels.format}, {"channels", pixels.channels}});
  if (pixels.packed_resize) json["packed_resize"] = *pixels.packed_resize;
  if (pixels.bands.empty()) return json;
  json.update({{"source_channels", pixels.source_channels}, {"rgb", pixels.rgb}});
  for (const Band& band : pixels.bands) {
    json["bands"].push_back(scale_json(band));
    json["bands"].back().update(
        {{"channel", band.channel}, {"source_channel", band.source_channel}});
  }
  return json;
}

// Takes the count of the network's channels from the bands, and checks their numbers.
void settle_channels(PixelSpec& pixels) {
  if (!pixels.bands.empty()) pixels.format.channels = static_cast<int>(pixels.bands.size());
  const bool fits = std::ranges::all_of(pixels.bands, [&](const Band& band) {
    return band.channel >= 0 && band.channel < pixels.channels && band.source_channel >= 0 &&
           band.source_channel < pixels.source_channels;
  });
  if (!fits || (pixels.format.bits != 8 && pixels.format.bits != 16) || pixels.channels < 1 ||
      pixels.format.channels > kMaxChannels || (pixels.rgb && pixels.format.channels != 3) ||
      (pixels.bands.empty() && pixels.channels > kMostColourChannels)) {
    throw InputError("its depth or its channel count is impossible");
  }
}

PixelSpec read_pixels(const Json& json) {
  PixelSpec pixels;
  read_scale(json, pixels);
  json.at("format").get_to(pixels.format);
  json.at("channels").get_to(pixels.channels);
  pixels.source_channels = json.value("source_channels", pixels.channels);
  if (json.contains("packed_resize")) pixels.packed_resize = json["packed_resize"].get<Resize>();
  pixels.rgb = json.value("rgb", true);
  for (const Json& each : json.value("bands", Json::array())) {
    Band& band = pixels.bands.emplace_back();
    read_scale(each, band);
    each.at("channel").get_to(band.channel);
    each.at("source_channel").get_to(band.source_channel);
  }
  settle_channels(pixels);
  return pixels;
}

Json common_fields(const DatasetSpec& spec) {
  Json json{{"shards", spec.shards},
            {"pixels", pixels_json(spec.pixels)},
            {"class_names", spec.labels.class_names},
            {"class_numbers", spec.labels.class_numbers},
            {"legacy_rules", spec.legacy_rules}};
  for (size_t i = 0; i < spec.shards.size(); ++i) {
    if (!spec.shards[i].codecs.empty()) json["shards"][i]["codecs"] = spec.shards[i].codecs;
    if (!spec.shards[i].table.empty()) json["shards"][i]["table"] = spec.shards[i].table;
  }
  return json;
}

DatasetSpec from_common_fields(const Json& json) {
  DatasetSpec spec{
      .shards = json.at("shards"),
      .pixels = read_pixels(json.at("pixels")),
      .labels = {.class_names = json.at("class_names"), .class_numbers = json.at("class_numbers")},
      .legacy_rules = json.at("legacy_rules")};
  for (size_t i = 0; i < spec.shards.size(); ++i) {
    spec.shards[i].codecs = json["shards"][i].value("codecs", "");
    spec.shards[i].table = json["shards"][i].value("table", "");
  }
  return spec;
}

template <typename Value>
std::vector<Value> from_bytes(const Json& json) {
  const auto& bytes = json.get_ref<const std::string&>();
  std::vector<Value> values(bytes.size() / sizeof(Value));
  bytes.copy(reinterpret_cast<char*>(values.data()), bytes.size());
  return values;
}

std::string joined(const NameList& names) {
  std::string text;
  for (int64_t i = 0; i < names.size(); ++i) (text += names[i]) += '\0';
  return text;
}

std::shared_ptr<const NameList> from_joined(const Json& json) {
  const auto names = std::make_shared<NameList>();
  std::string_view text = json.get_ref<const std::string&>();
  for (; !text.empty(); text.remove_prefix(text.find('\0') + 1))
    names->push_back(text.substr(0, text.find('\0')));
  names->shrink_to_fit();
  return names;
}

template <typename Read>
auto parse(const std::string& record, const Read& read) {
  try {
    return read(Json::parse(record));
  } catch (const std::runtime_error& error) {
    throw InputError(std::string("its description of the data is damaged: ") + error.what());
  } catch (const Json::exception& error) {
    throw InputError(std::string("its description of the data is damaged: ") + error.what());
  }
}

}  // namespace

// MessagePack carries names that are not UTF-8 as they are. Long lists go as one string each.
std::string to_message(const DatasetSpec& spec) {
  Json json = common_fields(spec);
  json.update({{"origin", spec.origin},
               {"notes", spec.notes},
               {"warnings", spec.warnings},
               {"inputs", spec.inputs}});
  json["labels"] = as_text(std::as_bytes(std::span(spec.labels.values)));
  for (size_t i = 0; i < spec.shards.size(); ++i) {
    const NameList* items = spec.shards[i].items.get();
    if (items == nullptr) continue;
    json["shards"][i]["items"] = joined(*items);
    if (const auto& others = spec.shards[i].other_files)
      json["shards"][i]["other_files"] = joined(*others);
    if (const auto& extents = spec.shards[i].extents)
      json["shards"][i]["extents"] = as_text(std::as_bytes(std::span(*extents)));
  }
  std::string message;
  Json::to_msgpack(json, message);
  return message;
}

DatasetSpec from_message(const std::string& message) {
  const Json json = Json::from_msgpack(message);
  DatasetSpec spec = from_common_fields(json);
  json["origin"].get_to(spec.origin);
  json["notes"].get_to(spec.notes);
  json["warnings"].get_to(spec.warnings);
  json["inputs"].get_to(spec.inputs);
  spec.labels.values = from_bytes<int32_t>(json["labels"]);
  for (size_t i = 0; i < spec.shards.size(); ++i) {
    if (!json["shards"][i].contains("items")) continue;
    spec.shards[i].items = from_joined(json["shards"][i]["items"]);
    if (json["shards"][i].contains("other_files"))
      spec.shards[i].other_files = from_joined(json["shards"][i]["other_files"]);
    if (json["shards"][i].contains("extents"))
      spec.shards[i].extents =
          std::make_shared<std::vector<Extent>>(from_bytes<Extent>(json["shards"][i]["extents"]));
  }
  return spec;
}

std::string to_record(const DatasetSpec& spec) {
  Json json = common_fields(spec);
  for (Json& shard : json["shards"]) {
    for (const char* path : {"path", "label_file", "table"}) {
      if (!shard.contains(path)) continue;
      shard[path] = std::string(last_component(shard[path].get_ref<const std::string&>()));
    }
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

DatasetSpec from_record(const std::string& record) { return parse(record, from_common_fields); }

std::string to_record(const TypedRange& range) { return Json(range).dump(); }

std::string bands_record(const PixelSpec& pixels) {
  Json json{{"count", pixels.source_channels}, {"rgb", pixels.rgb}};
  for (const Band& band : pixels.bands) {
    const std::optional<TypedRange> from = band.unpacked_range();
    json["channels"].push_back(from ? Json(*from) : Json::object());
    json["channels"].back()["channel"] = band.source_channel;
  }
  return json.dump();
}

PixelSpec bands_from_record(const std::string& record) {
  return parse(record, [](const Json& json) {
    PixelSpec pixels;
    pixels.channels = json.at("count").get_to(pixels.source_channels);
    json.at("rgb").get_to(pixels.rgb);
    for (const Json& each : json.at("channels")) {
      Band& band = pixels.bands.emplace_back();
      band.channel = each.at("channel").get_to(band.source_channel);
      band.packed = !each.contains("range");
      if (band.packed) continue;
      each.at("type").get_to(band.type);
      each.at("range").get_to(band.range);
    }
    settle_channels(pixels);
    return pixels;
  });
}

TypedRange range_from_record(const std::string& record) {
  return parse(record, [](const Json& json) { return json.get<TypedRange>(); });
}

}  // namespace simclr
