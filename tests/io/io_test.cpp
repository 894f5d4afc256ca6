#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <set>

#include "io/dataset/infer/open.h"
#include "io/dataset/parallel_reader.h"
#include "io/hdf5/file.h"
#include "io/image/png_writer.h"
#include "io/util/atomic_file.h"
#include "io/util/bytes.h"
#include "io/util/permutation.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

template <typename Error>
std::string message_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

class Files : public testing::Test {
 protected:
  Files() { fs::create_directories(folder); }
  ~Files() override { fs::remove_all(folder); }

  int64_t file_count() const { return std::distance(fs::directory_iterator(folder), {}); }

  fs::path folder = fs::temp_directory_path() / ("simclr-io-test-" + std::to_string(::getpid()));
  fs::path path = folder / "file";
};

// While it lives, writing past `bytes` fails as it does on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    ::setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

TEST_F(Files, Hdf5KeepsValuesShapesAndAttributes) {
  const std::vector<float> values{1.5F, -2, 3, 4, 5, 6};
  Hdf5File out = Hdf5File::create(path);
  out.write("a/b/values", std::span(values), {2, 3}, Checksum::kFletcher32);
  out.set_attribute("step", 1);
  out.set_attribute("step", int64_t{1} << 40);
  out.set_attribute("text", "größe\n");
  out.close();

  const Hdf5File in = Hdf5File::open(path);
  std::vector<float> read(6);
  in.read("a/b/values", std::span(read));
  EXPECT_EQ(read, values);
  EXPECT_EQ(in.shape("a/b/values"), (Hdf5File::Shape{2, 3}));
  EXPECT_TRUE(in.contains("a/b") && !in.contains("a/c/values") && !in.has_attribute("epoch"));
  EXPECT_EQ(in.integer_attribute("step"), int64_t{1} << 40);
  EXPECT_EQ(in.string_attribute("text"), "größe\n");
  EXPECT_THROW(in.read("a/b/values", std::span(read).first(5)), InputError);
}

TEST_F(Files, Hdf5WritesTheFirstSuperblockVersion) {
  Hdf5File::create(path).close();
  EXPECT_EQ(File(path).head(9).back(), 0);
}

TEST_F(Files, Hdf5ChecksumCatchesOneChangedByte) {
  std::vector<uint8_t> values(10'000, 'x');
  Hdf5File out = Hdf5File::create(path);
  out.write("values", std::span(values), {10'000}, Checksum::kFletcher32);
  out.close();
  std::string bytes = File(path).text();
  bytes[bytes.find("xxxxxxxx") + 77] = 'y';
  write_atomically(path, bytes);
  EXPECT_THAT(
      message_of<InputError>([&] { Hdf5File::open(path).read("values", std::span(values)); }),
      HasSubstr("checksum"));
}

TEST_F(Files, AFullDiskIsReportedAndLeavesTheOldFile) {
  write_atomically(path, "old");
  const std::vector<float> values(20'000);
  // The smaller limit fails a dataset's write, the larger only what closing the file writes.
  for (const rlim_t room : {10'000, 90'000}) {
    const auto save = [&](const fs::path& temporary) {
      Hdf5File file = Hdf5File::create(temporary);
      file.write("values", std::span(values), {20'000}, Checksum::kFletcher32);
      file.set_attribute("text", std::string(30'000, 'x'));
      file.close();
    };
    const std::string message = message_of<std::runtime_error>([&] {
      const FileSizeLimit limit(room);
      write_atomically(path, save);
    });
    EXPECT_THAT(message, HasSubstr("File too large"));
    EXPECT_EQ(File(path).text(), "old");
    EXPECT_EQ(file_count(), 1);
    write_atomically(folder / "later", save);
    fs::remove(folder / "later");
  }
}

TEST_F(Files, AnAtomicWriteRemovesOnlyItsOwnLeftovers) {
  for (const char* name : {"file.partial-17", "other.partial-17", "file.partial-notes"}) {
    std::ofstream(folder / name) << "left";
  }
  write_atomically(path, "new");
  EXPECT_EQ(file_count(), 3);
  EXPECT_FALSE(fs::exists(folder / "file.partial-17"));
  remove_temporaries(folder);
  EXPECT_EQ(file_count(), 2);
  EXPECT_THROW(write_atomically(folder / "missing/file", "new"), InputError);
  EXPECT_THROW(write_atomically(folder, "new"), InputError);
}

TEST_F(Files, AWrittenPngReadsBack) {
  std::vector<uint8_t> pixels(2 * 5 * 3);
  std::iota(pixels.begin(), pixels.end(), 200);
  write_png(path, pixels, 2, 5);
  Image image;
  open_dataset(path).read(0, image);
  EXPECT_EQ(image.format, (ImageFormat{2, 5}));
  EXPECT_EQ(as_text(image.pixels), as_text(std::as_bytes(std::span(pixels))));
}

TEST_F(Files, Stl10IsReadBeyondFourGibibytes) {
  constexpr int64_t kImages = 160'000;
  constexpr int64_t kRecord = 27'648;
  path = folder / "unlabeled_X.bin";
  // Channel 1, column 7, row 3 of the last image.
  std::ofstream(path).seekp((kImages - 1) * kRecord + 9216 + 96 * 7 + 3) << 'x';
  fs::resize_file(path, kImages * kRecord);
  const Dataset data = open_dataset(folder);
  ASSERT_EQ(data.size(), kImages);
  std::vector<std::byte> pixels(2 * kRecord);
  data.read(std::vector<int64_t>{80'000, kImages - 1}, pixels);
  std::vector<std::byte> expected(pixels.size());
  expected[kRecord + (3 * 96 + 7) * 3 + 1] = std::byte{'x'};
  EXPECT_TRUE(pixels == expected);
}

TEST_F(Files, StandInsDoNotDependOnThreadsOrOnWhatElseIsRead) {
  for (uint8_t index = 10; index < 40; ++index) {
    write_png(folder / (std::to_string(index) + ".png"), std::vector<uint8_t>(12, index), 2, 2);
  }
  fs::resize_file(folder / "13.png", 50);
  fs::resize_file(folder / "14.png", 0);
  const Dataset data = open_dataset(folder, {.policy = {.threads = 3}});
  std::vector<int64_t> indices(data.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::vector<int64_t> sources(indices.size());
  const std::vector<ReadWarning> read_warnings = ParallelReader(data).read(
      indices, [&](int64_t position, int64_t used, const Image&) { sources[position] = used; });
  ASSERT_GE(read_warnings.size(), 2U);
  EXPECT_THAT(read_warnings.front().message, HasSubstr("13.png: is a damaged PNG"));
  Image image;
  for (const int64_t index : indices) {
    std::vector<ReadWarning> own;
    EXPECT_EQ(data.read(index, image, &own), sources[index]);
    EXPECT_EQ(sources[index] != index, index == 3 || index == 4);
    EXPECT_EQ(std::to_integer<int>(image.pixels[0]), 10 + sources[index]);
  }
  EXPECT_THROW(data.read(3, image), UnreadableImage);
}

TEST(Generated, ImagesDifferAndDependOnTheirIndexAlone) {
  const Dataset few = generated_dataset(50);
  const Dataset many = generated_dataset(500);
  std::set<std::string> seen;
  Image first;
  Image second;
  for (int64_t index = 0; index < few.size(); ++index) {
    few.read(index, first);
    many.read(index, second);
    EXPECT_TRUE(first.pixels == second.pixels);
    seen.emplace(as_text(first.pixels));
  }
  EXPECT_EQ(seen.size(), 50U);
}

TEST(Sampling, EverySizeIsPermuted) {
  for (const int64_t size : {1, 2, 3, 255, 256, 257, 1025, 5000}) {
    const Permutation shuffled(size, 7, 3);
    std::set<int64_t> seen;
    for (int64_t position = 0; position < size; ++position) seen.insert(shuffled(position));
    EXPECT_TRUE(std::ssize(seen) == size && *seen.begin() == 0 && *seen.rbegin() == size - 1);
  }
}

// Batches are neighbours, so pairs of them must be uniform, and not only single positions.
TEST(Sampling, NeighbouringPairsAreUniformOverEpochs) {
  constexpr int64_t kSize = 100'000;
  constexpr int kBins = 10;
  constexpr int kEpochs = 20'000;
  std::vector<int> counts(kBins * kBins);
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    const Permutation shuffled(kSize, 0, epoch);
    ++counts[shuffled(0) * kBins / kSize * kBins + shuffled(1) * kBins / kSize];
  }
  const double expected = static_cast<double>(kEpochs) / counts.size();
  double chi_square = 0;
  for (const int count : counts) chi_square += (count - expected) * (count - expected) / expected;
  EXPECT_LT(chi_square, 150);  // 99 degrees of freedom: chance exceeds it once in 1,400
}

}  // namespace
}  // namespace simclr
