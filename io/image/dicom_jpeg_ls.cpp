// JPEG-LS (ITU-T T.87), lossless and near-lossless. The comments give the standard's names. Debian
// builds CharLS with its assertions, and it is then half as fast as the one that Python uses.
//
// Each sample's context depends on the sample before, so the time is that of one chain: context,
// Golomb parameter, code, sample. It has no branch that depends on the noise in the image.
#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "io/image/dicom_scans.h"
#include "io/util/bytes.h"

namespace simclr {
namespace {

[[noreturn]] void refuse_ls_scan() {
  throw UnreadableImage("is a damaged DICOM file (its JPEG-LS pixels do not decode)");
}

// Zero stands for the default.
struct LsParameters {
  int highest = 0;                  // MAXVAL
  std::array<int, 3> thresholds{};  // T1, T2, T3
  int reset = 0;
  int near = 0;

  LsParameters with_defaults(int bits) const {
    LsParameters all = *this;
    if (highest == 0) all.highest = (1 << bits) - 1;
    if (reset == 0) all.reset = 64;
    ScanReader::check_header(all.highest < 1 << bits && near <= all.highest / 2 && all.reset >= 3 &&
                             all.reset <= 4096);
    int least = near + 1;
    for (int i = 0; i < 3; ++i) {
      const int basic = std::array{3, 7, 21}[i];
      const int slack = (3 + 2 * i) * near;
      const int usual =
          all.highest >= 128
              ? (std::min(all.highest, 4095) + 128) / 256 * (basic - 2 - i) + 2 + i + slack
              : std::max(2 + i, basic / (256 / (all.highest + 1)) + slack);
      int& threshold = all.thresholds[i];
      if (threshold == 0) threshold = usual < least || usual > all.highest ? least : usual;
      ScanReader::check_header(threshold >= least && threshold <= all.highest);
      least = threshold;
    }
    return all;
  }
};

// The data of one restart interval, and the statistics that decoding it gathers.
class LsInterval {
 public:
  // Takes the bytes up to the next marker.
  LsInterval(std::string_view& bytes, const LsParameters& parameters)
      : highest_(parameters.highest),
        near_(parameters.near),
        reset_(parameters.reset),
        range_((highest_ + 2 * near_) / (2 * near_ + 1) + 1),
        escape_bits_(std::bit_width<unsigned>(range_ - 1)),
        regions_(2 * highest_ + 1) {
    const int bits = std::max<int>(2, std::bit_width<unsigned>(highest_));
    escape_zeros_ = 2 * (bits + std::max(8, bits)) - escape_bits_ - 1;
    const int first = std::max(2, (range_ + 32) / 64);
    contexts_.fill({.magnitudes = first, .k = golomb_parameter(first, 1)});
    interruptions_.fill(contexts_[0]);
    const auto [low, middle, high] = parameters.thresholds;
    int8_t region = 1;
    for (const int from : {near_ + 1, low, middle, high}) {
      std::fill(regions_.begin() + highest_ + from, regions_.end(), region);
      std::fill(regions_.rbegin() + highest_ + from, regions_.rend(), -region);
      ++region;
    }
    unstuff(bytes);
  }

  // Both rows have `width` pixels of kSamples, and room for a pixel beyond each end.
  template <int kSamples, bool kLossless>
  void decode_row(uint16_t* above, uint16_t* row, int width, int& run_index) {
    const int end = width * kSamples;
    std::copy_n(above, kSamples, row - kSamples);
    std::copy_n(above + end - kSamples, kSamples, above + end);
    const int8_t* region = regions_.data() + highest_;
    std::array<int, kSamples> left{};
    std::copy_n(above, kSamples, left.begin());
    int64_t position = position_;
    for (int x = 0; x < end; x += kSamples) {
      std::array<int, kSamples> context{};
      for (int i = 0; i < kSamples; ++i) {
        const uint16_t* up = above + x + i;
        context[i] = 81 * region[up[kSamples] - up[0]] + 9 * region[up[0] - up[-kSamples]] +
                     region[up[-kSamples] - left[i]];
      }
      if (std::ranges::all_of(context, std::logical_not())) {
        position_ = position;
        x += decode_run(above + x, row + x, (end - x) / kSamples, kSamples, run_index) - kSamples;
        position = position_;
        std::copy_n(row + x, kSamples, left.begin());
        continue;
      }
      for (int i = 0; i < kSamples; ++i) {
        const int up = above[x + i];
        const int plane = left[i] + up - above[x + i - kSamples];
        const int median = std::max(std::min(left[i], up), std::min(std::max(left[i], up), plane));
        row[x + i] = left[i] = decode_regular<kLossless>(context[i], median, position);
      }
    }
    position_ = position;
  }

  // Damage seldom leaves the number of codes as it was. Some writers add bytes of padding.
  void check_end() const {
    if (position_ > end_ || (end_ - position_ > 16 && peek(position_) != 0)) refuse_ls_scan();
  }

 private:
  struct Context {
    int magnitudes = 0;      // A
    int bias = 0;            // B; for a run's interruption, Nn
    int16_t count = 1;       // N
    int16_t correction = 0;  // C
    int k = 0;               // worked out in advance, which takes it off the chain
  };

  // The byte after 0xff has only 7 bits, or is a marker's. No code is all zeros, so decoding stops
  // within the padding.
  void unstuff(std::string_view& bytes) {
    constexpr size_t kPadding = 64;
    data_ = std::make_unique_for_overwrite<uint8_t[]>(bytes.size() + kPadding);
    const auto* in = reinterpret_cast<const uint8_t*>(bytes.data());
    uint8_t* out = data_.get();
    uint32_t pending = 0;
    int pending_bits = 0;  // below 8
    size_t at = 0;
    while (at < bytes.size()) {
      const size_t end = std::min(bytes.find('\xff', at), bytes.size());
      const bool stuffed = end + 1 < bytes.size() && in[end + 1] < 0x80;
      for (; at < end + stuffed; ++at) {
        pending = pending << 8 | in[at];
        *out++ = pending >> pending_bits;
      }
      if (!stuffed) break;
      pending = pending << 7 | in[at++];
      pending_bits += 7;
      if (pending_bits >= 8) *out++ = pending >> (pending_bits -= 8);
    }
    bytes.remove_prefix(at);
    end_ = 8 * (out - data_.get()) + pending_bits;
    *out = pending << (8 - pending_bits);
    std::fill_n(out + 1, kPadding - 1, 0);
  }

  // At least 57 bits, from the most significant.
  [[gnu::always_inline]] uint64_t peek(int64_t position) const {
    uint64_t word = 0;
    std::memcpy(&word, data_.get() + (position >> 3), sizeof word);
    return __builtin_bswap64(word) << (position & 7);
  }

  [[gnu::always_inline]] int take(int count, int64_t& position) const {
    const auto bits = static_cast<int>(peek(position) >> 1 >> (63 - count));
    position += count;
    return bits;
  }

  // The least k for which count * 2^k reaches the magnitudes.
  [[gnu::always_inline]] static int golomb_parameter(int magnitudes, int count) {
    const int k = std::max(0, __builtin_clz(count) - __builtin_clz(magnitudes | 1));
    return k + (count << k < magnitudes);
  }

  [[gnu::always_inline]] int take_golomb(int k, int escape_zeros, int64_t& position) const {
    const uint64_t window = peek(position);
    const int zeros = __builtin_clzll(window | 1);
    // A short code is within the window, and so small a value cannot overflow the statistics.
    if (zeros < std::min(escape_zeros, 32) && k < 12) [[likely]] {
      position += zeros + 1 + k;
      return (zeros - 1) * (1 << k) + static_cast<int>(window >> (63 - zeros - k));
    }
    position += zeros + 1;
    const int value =
        zeros < escape_zeros ? zeros << k | take(k, position) : take(escape_bits_, position) + 1;
    if (zeros > escape_zeros || value > range_ + 1) refuse_ls_scan();
    return value;
  }

  // The encoder reduced the error modulo the range.
  [[gnu::always_inline]] int reconstruct(int predicted, int error, int near) const {
    const int step = 2 * near + 1;
    const int sample = predicted + error * step;
    if (static_cast<unsigned>(sample) <= static_cast<unsigned>(highest_)) [[likely]] {
      return sample;
    }
    const int turns = (sample < -near) - (sample > highest_ + near);
    return std::clamp(sample + turns * range_ * step, 0, highest_);
  }

  template <bool kLossless>
  [[gnu::always_inline]] int decode_regular(int number, int median, int64_t& position) {
    const int near = kLossless ? 0 : near_;
    const int negate = number >> 31;
    const auto with_sign = [negate](int value) { return (value ^ negate) - negate; };
    Context& context = contexts_[with_sign(number)];
    const int correction = context.correction;
    const int k = context.k;
    int count = context.count;
    const int predicted = std::min(std::max(median + with_sign(correction), 0), highest_);
    const int mapped = take_golomb(k, escape_zeros_, position);
    const int mirrored = kLossless && k == 0 ? (2 * context.bias + count - 1) >> 31 : 0;
    const int error = mapped >> 1 ^ -(mapped & 1) ^ mirrored;

    int magnitudes = context.magnitudes + std::abs(error);
    int bias = context.bias + error * (2 * near + 1);
    const int halve = count == reset_;
    magnitudes >>= halve;
    bias >>= halve;
    count = (count >> halve) + 1;
    const int change = (bias > 0) - (bias <= -count);
    context.magnitudes = magnitudes;
    context.count = count;
    context.k = golomb_parameter(magnitudes, count);
    context.bias = std::min(std::max(bias - change * count, 1 - count), 0);
    context.correction = std::min(std::max(correction + change, -128), 127);
    return reconstruct(predicted, with_sign(error), near);
  }

  // Repeats the pixel before `row`, and decodes the one that interrupts the run unless it reaches
  // the row's end. Returns the number of samples written.
  int decode_run(const uint16_t* above, uint16_t* row, int most, int samples, int& run_index) {
    static constexpr uint8_t kOrders[32] = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2,  2,  3,  3,  3,  3,
                                            4, 4, 5, 5, 6, 6, 7, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    int length = 0;
    while (length < most && take(1, position_) == 1) {
      length += 1 << kOrders[run_index];
      if (length <= most) run_index = std::min(run_index + 1, 31);
    }
    const bool interrupted = length < most;
    length = interrupted ? length + take(kOrders[run_index], position_) : most;
    if (interrupted && length >= most) refuse_ls_scan();
    const int end = length * samples;
    if (samples == 1) std::fill_n(row, end, uint16_t{row[-1]});
    for (int i = 0; i < end && samples > 1; ++i) row[i] = row[i - samples];
    if (!interrupted) return end;
    for (int i = end; i < end + samples; ++i) {
      const int left = row[i - samples];
      const bool is_flat = samples == 1 && std::abs(left - above[i]) <= near_;
      const int error = take_interruption(is_flat, kOrders[run_index]);
      row[i] = is_flat ? reconstruct(left, error, near_)
                       : reconstruct(above[i], left > above[i] ? -error : error, near_);
    }
    run_index = std::max(run_index - 1, 0);
    return end + samples;
  }

  int take_interruption(int kind, int run_order) {
    auto& [magnitudes, negatives, count, no_correction, no_k] = interruptions_[kind];
    const int k = golomb_parameter(magnitudes + kind * (count >> 1), count);
    const int mapped = take_golomb(k, escape_zeros_ - run_order - 1, position_);
    const int size = (mapped + kind + 1) / 2;
    const bool odd_is_negative = k > 0 || 2 * negatives >= count;
    const int error = ((mapped + kind) % 2 == 1) == odd_is_negative ? -size : size;
    const int halve = count == reset_;
    magnitudes = (magnitudes + (mapped + 1 - kind) / 2) >> halve;
    negatives = (negatives + (error < 0)) >> halve;
    count = (count >> halve) + 1;
    return error;
  }

  int highest_;
  int near_;
  int reset_;
  int range_;
  int escape_bits_;              // qbpp
  int escape_zeros_ = 0;         // LIMIT - qbpp - 1
  std::vector<int8_t> regions_;  // of each gradient, from -highest_
  std::array<Context, 365> contexts_;
  std::array<Context, 2> interruptions_;
  std::unique_ptr<uint8_t[]> data_;
  int64_t position_ = 0;  // this and the next are in bits
  int64_t end_ = 0;
};

class JpegLs final : public ScanReader {
 public:
  using ScanReader::ScanReader;

 private:
  void read_segment(int marker, std::span<const uint8_t> segment) override {
    const std::string_view text = as_text(std::as_bytes(segment));
    if (marker == 0xe8 && text.starts_with("mrfx") && text.back() != 0)
      refuse_dicom("with HP's colour transform for JPEG-LS");
    if (marker != 0xf8) return;  // LSE
    if (!text.starts_with('\1')) refuse_dicom("with a JPEG-LS mapping table or extension");
    check_header(segment.size() == 11);
    const auto word = [&](int index) {
      return segment[1 + 2 * index] << 8 | segment[2 + 2 * index];
    };
    presets_ = {word(0), {word(1), word(2), word(3)}, word(4)};
  }

  int64_t rows_between_restarts() const override { return restart_interval_; }

  void read_interval(std::span<const Component> components, std::span<const uint8_t, 2> settings,
                     int top, int bottom) override {
    presets_.near = settings[0];
    LsInterval interval(unread_, presets_.with_defaults(bits_));
    // The components take turns by row, or else by sample.
    const int count = std::ssize(components);
    const int samples = settings[1] == 2 ? count : 1;
    check_header(settings[1] <= 2 && (count == 1 || settings[1] > 0) && samples != 2);
    const auto decode_row = samples == 3 ? (presets_.near == 0 ? &LsInterval::decode_row<3, true>
                                                               : &LsInterval::decode_row<3, false>)
                            : presets_.near == 0 ? &LsInterval::decode_row<1, true>
                                                 : &LsInterval::decode_row<1, false>;
    const int width = size_.width;
    const int padded = width + 2;
    std::vector<uint16_t> rows(2 * count * padded);
    std::array<int, 3> run_indices{};
    for (int y = top; y < bottom; ++y) {
      for (int first = 0; first < count; first += samples) {
        uint16_t* above = &rows[((y + 1) % 2 * count + first) * padded + samples];
        uint16_t* row = &rows[(y % 2 * count + first) * padded + samples];
        (interval.*decode_row)(above, row, width, run_indices[first]);
        for (int i = 0; i < samples; ++i) {
          uint16_t* out = components[first + i].plane + int64_t{y} * width;
          if (samples == 1) std::copy_n(row, width, out);
          for (int x = 0; x < width && samples > 1; ++x) out[x] = row[x * samples + i];
        }
      }
    }
    interval.check_end();
  }

  LsParameters presets_;
};

}  // namespace

DicomSamples decode_jpeg_ls(std::span<const uint8_t> jpeg, const PixelLayout& size) {
  DicomSamples samples = JpegLs(jpeg, size).decode();
  samples.has_sign = true;
  return samples;
}

}  // namespace simclr
