// A file is a series of TFRecords: a length, its checksum, an Event message and its checksum. The
// field numbers are those of event.proto, summary.proto and tensor.proto in TensorBoard.
#include "io/run/event_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "io/util/bytes.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;
using Message = protozero::pbf_writer;

enum EventField : uint8_t { kWallTime = 1, kStep, kFileVersion, kSummary = 5, kSessionLog = 7 };
enum ValueField : uint8_t { kTag = 1, kSimpleValue, kImage = 4, kTensor = 8, kMetadata };
enum ImageField : uint8_t { kHeight = 1, kWidth, kColourSpace, kEncodedImage };
enum TensorField : uint8_t { kType = 1, kStringValue = 8 };
constexpr int kSummaryValue = 1;
constexpr int kPluginData = 1;
constexpr int kPluginName = 1;
constexpr int kSessionStatus = 1;
constexpr int kStatusStart = 1;
constexpr int kTypeString = 7;
constexpr int kRgb = 3;

constexpr std::string_view kPrefix = "events.out.tfevents.simclr-";

// CRC-32C, masked as TFRecords have it.
uint32_t checksum(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t i = 0; i < table.size(); ++i) {
      table[i] = i;
      for (int bit = 0; bit < 8; ++bit) table[i] = table[i] >> 1 ^ (table[i] & 1) * 0x82F63B78;
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = kTable[(crc ^ byte) & 255] ^ crc >> 8;
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// The length of the file up to its first record that is damaged or after this step. `visit`
// gets each event before that.
int64_t length_through(const File& file, int64_t last_step,
                       const std::function<void(const std::string&)>& visit = {}) {
  int64_t position = 0;
  const auto read = [&](auto values) {
    const std::span bytes = std::as_writable_bytes(values);
    if (std::ssize(bytes) > file.size() - position) return false;
    file.read(position, bytes);
    position += std::ssize(bytes);
    return true;
  };
  int64_t length = 0;
  uint64_t size = 0;
  uint32_t sum = 0;
  while (read(std::span(&size, 1)) && read(std::span(&sum, 1)) && sum == checksum(bytes_of(size)) &&
         size < static_cast<uint64_t>(file.size())) {
    std::string event(size, '\0');
    if (!read(std::span(event)) || !read(std::span(&sum, 1)) || sum != checksum(event)) break;
    protozero::pbf_reader reader(event);
    if (reader.next(kStep, protozero::pbf_wire_type::varint) && reader.get_int64() > last_step)
      break;
    if (visit) visit(event);
    length = position;
  }
  return length;
}

// Empty if the message has no such field.
protozero::data_view field_of(protozero::data_view message, int number) {
  protozero::pbf_reader reader(message);
  return reader.next(number, protozero::pbf_wire_type::length_delimited) ? reader.get_view()
                                                                         : protozero::data_view("");
}

// TensorBoard reads files in the order of their names. Earlier files stay even when they are
// empty, since it would wait for ever on one that has gone.
fs::path start_after(const fs::path& folder, int64_t last_step) {
  const std::error_code error = make_folders(folder);
  if (error) throw std::system_error(error, "cannot make " + folder.string());
  int64_t newest = 0;
  for (const fs::path& path : event_files(folder)) {
    const std::string name = path.filename();
    newest = std::max<int64_t>(newest, std::strtol(&name[kPrefix.size()], nullptr, 10));
    const File file(path);
    const int64_t length = length_through(file, last_step);
    if (length < file.size()) AppendFile(path, length).close();
  }
  return folder / fmt::format("{}{:06}", kPrefix, newest + 1);
}

template <class Fill>
std::string make_event(const Fill& fill) {
  std::string bytes;
  Message event(bytes);
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  event.add_double(kWallTime, std::chrono::duration<double>(now).count());
  fill(event);
  return bytes;
}

template <class Fill>
std::string make_summary(int64_t step, std::string_view tag, const Fill& fill) {
  return make_event([&](Message& event) {
    event.add_int64(kStep, step);
    Message summary(event, kSummary);
    Message value(summary, kSummaryValue);
    value.add_string(kTag, tag.data(), tag.size());
    fill(value);
  });
}

}  // namespace

std::vector<fs::path> event_files(const fs::path& folder) {
  std::vector<fs::path> files;
  if (!is_folder(folder)) return files;
  for (const auto& [name, type] : folder_entries(folder)) {
    const bool is_ours = name.starts_with(kPrefix) && name.size() == kPrefix.size() + 6 &&
                         name.find_first_not_of("0123456789", kPrefix.size()) == std::string::npos;
    if (is_ours && is_file(folder / name)) files.push_back(folder / name);
  }
  return files;
}

std::string read_first_image(const fs::path& folder, std::string_view tag) {
  std::vector<fs::path> files = event_files(folder);
  std::sort(files.rbegin(), files.rend());
  std::string found;
  const auto look_at = [&](const std::string& event) {
    const protozero::data_view value = field_of(field_of(event, kSummary), kSummaryValue);
    if (field_of(value, kTag).to_string() == tag)
      found = field_of(field_of(value, kImage), kEncodedImage).to_string();
  };
  for (const fs::path& path : files) {
    try {
      length_through(File(path), 0, look_at);
    } catch (const protozero::exception&) {
      // A record that is not an event ends the file, as a wrong checksum does.
    }
    if (!found.empty()) break;
  }
  return found;
}

EventLog::EventLog(const fs::path& folder, int64_t last_step)
    : file_(start_after(folder, last_step), 0) {
  append(make_event([](Message& event) { event.add_string(kFileVersion, "brain.Event:2"); }));
  append(make_event([&](Message& event) {
    event.add_int64(kStep, last_step + 1);
    Message(event, kSessionLog).add_enum(kSessionStatus, kStatusStart);
  }));
}

void EventLog::add_scalars(const MetricsRow& row) {
  append(make_event([&](Message& event) {
    event.add_int64(kStep, row.step);
    Message summary(event, kSummary);
    for (const auto& [name, number] : row.values) {
      Message value(summary, kSummaryValue);
      value.add_string(kTag, name);
      value.add_float(kSimpleValue, static_cast<float>(number));
    }
  }));
}

void EventLog::add_text(int64_t step, std::string_view tag, std::string_view text) {
  constexpr std::string_view kCodeIndent = "    ";
  std::string block(kCodeIndent);
  for (const char letter : text) {
    block += letter;
    if (letter == '\n') block += kCodeIndent;
  }
  append(make_summary(step, tag, [&](Message& value) {
    {
      Message metadata(value, kMetadata);
      Message(metadata, kPluginData).add_string(kPluginName, "text");
    }
    Message tensor(value, kTensor);
    tensor.add_enum(kType, kTypeString);
    tensor.add_bytes(kStringValue, block);
  }));
}

void EventLog::add_image(int64_t step, std::string_view tag, std::string_view png, int height,
                         int width) {
  append(make_summary(step, tag, [&](Message& value) {
    Message image(value, kImage);
    image.add_int32(kHeight, height);
    image.add_int32(kWidth, width);
    image.add_int32(kColourSpace, kRgb);
    image.add_bytes(kEncodedImage, png.data(), png.size());
  }));
}

void EventLog::append(const std::string& event) {
  const uint64_t size = event.size();
  std::string record(bytes_of(size));
  record += bytes_of(checksum(record));
  record += event;
  record += bytes_of(checksum(event));
  file_.append(record);
}

}  // namespace simclr
