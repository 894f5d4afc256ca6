// A file is a series of TFRecords: a length, its checksum, an Event message and its checksum. The
// field numbers are those of event.proto, summary.proto and tensor.proto in TensorBoard.
#include "io/run/event_log.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <chrono>
#include <fstream>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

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

template <class T>
bool read_value(std::istream& file, T& value) {
  return static_cast<bool>(file.read(reinterpret_cast<char*>(&value), sizeof value));
}

[[noreturn]] void fail(const fs::path& path) {
  throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
}

// The length of the file up to its first record that is damaged or after this step.
uintmax_t length_through(const fs::path& path, int64_t last_step) {
  const uintmax_t file_bytes = fs::file_size(path);
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(path);
  uintmax_t length = 0;
  uint64_t size = 0;
  uint32_t sum = 0;
  while (read_value(file, size) && read_value(file, sum) && sum == checksum(bytes_of(size)) &&
         size < file_bytes) {
    std::string event(size, '\0');
    if (!file.read(event.data(), size) || !read_value(file, sum) || sum != checksum(event)) break;
    protozero::pbf_reader reader(event);
    if (reader.next(kStep, protozero::pbf_wire_type::varint) && reader.get_int64() > last_step)
      break;
    length = file.tellg();
  }
  return length;
}

// TensorBoard reads files in the order of their names. Earlier files stay even when they are
// empty, since it would wait for ever on one that has gone.
fs::path start_after(const fs::path& folder, int64_t last_step) {
  constexpr std::string_view kPrefix = "events.out.tfevents.simclr-";
  fs::create_directories(folder);
  int64_t newest = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kPrefix) || !entry.is_regular_file()) continue;
    newest = std::max<int64_t>(newest, std::strtol(&name[kPrefix.size()], nullptr, 10));
    const uintmax_t length = length_through(entry.path(), last_step);
    if (length < entry.file_size()) fs::resize_file(entry.path(), length);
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

EventLog::EventLog(const fs::path& folder, int64_t last_step)
    : path_(start_after(folder, last_step)), file_(std::fopen(path_.c_str(), "a"), std::fclose) {
  if (!file_) fail(path_);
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
  if (std::fwrite(record.data(), record.size(), 1, file_.get()) != 1 ||
      std::fflush(file_.get()) != 0) {
    fail(path_);
  }
}

void EventLog::sync() const {
  if (fsync(fileno(file_.get())) != 0) fail(path_);
}

}  // namespace simclr
