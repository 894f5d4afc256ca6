// Every value is an integer, and small enough that a sum is exact in any order. Values repeat with
// a prime period, so the answer to a large message costs no more to compute than to a small one,
// and a piece that lands in the wrong place still shows.
#include "app/runtime/collective_check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "kernels/memory.h"

namespace simclr {
namespace {

constexpr int64_t kPeriod = 1021;
// Libraries choose their algorithm and protocol by a message's size.
constexpr int64_t kSmall = 24;
constexpr int64_t kMedium = 8192;  // the largest sums of a batch norm are about as long
constexpr size_t kMostNamed = 8;
constexpr const char* kRoundNames[] = {"", ", captured in a CUDA graph,",
                                       ", replayed from a CUDA graph,"};

enum class Kind : uint8_t { kSum, kGather, kGradientSum, kBf16GradientSum };

// From 1 to `most`.
double term(int rank, int64_t phase, uint64_t most) {
  uint64_t bits = (rank * kPeriod + phase + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 31) * 0xBF58476D1CE4E5B9;
  return static_cast<double>((bits >> 24) % most + 1);
}

// A collective on a buffer of its own. Every round sends other values.
class Message {
 public:
  Message(const World& world, Memory& memory, Kind kind, int64_t count, Scope scope = Scope::kWorld,
          std::vector<int64_t> bounds = {})
      : world_(world),
        backend_(memory.backend()),
        kind_(kind),
        scope_(scope),
        bounds_(std::move(bounds)) {
    if (kind == Kind::kSum) {
      doubles_ = memory.array<double>(Use::kLoss, count);
    } else {
      floats_ = memory.array<float>(Use::kLoss, count);
    }
    if (kind == Kind::kBf16GradientSum) wire_ = memory.array<uint16_t>(Use::kLoss, count);
    members_ = world.all_gather(world.rank(), scope);
  }

  void upload(int round) const {
    kind_ == Kind::kSum ? upload(doubles_, round) : upload(floats_, round);
  }

  void start(Collectives& collectives) const {
    if (kind_ == Kind::kSum) return collectives.all_reduce(doubles_, scope_);
    if (kind_ == Kind::kGather) return collectives.all_gather(floats_, bounds_);
    collectives.all_reduce_async(floats_, wire_);
  }

  // The first wrong value, or nothing.
  std::string find_error(int round) const {
    return kind_ == Kind::kSum ? find_error(doubles_, round) : find_error(floats_, round);
  }

  std::string name() const {
    if (kind_ == Kind::kSum) {
      return fmt::format("all-reduce of {} fp64 values{}", doubles_.size(),
                         scope_ == Scope::kNode ? " within a node" : "");
    }
    if (kind_ == Kind::kGather) {
      const bool is_even = bounds_[1] * world_.size() == bounds_.back();
      return fmt::format("all-gather of {} fp32 values{}", floats_.size(),
                         is_even ? "" : " in unequal parts");
    }
    return fmt::format("all-reduce of {} {} gradients", floats_.size(),
                       wire_.empty() ? "fp32" : "bf16");
  }

 private:
  double contribution(int rank, int64_t phase) const {
    if (kind_ == Kind::kSum) return term(rank, phase, uint64_t{1} << 32);  // too long for fp32
    if (kind_ == Kind::kGradientSum) return term(rank, phase, (1 << 24) / world_.size());
    if (kind_ == Kind::kGather) return static_cast<double>((rank * kPeriod + phase) % (1 << 24));
    // bf16 holds integers up to 256, so the ranks take turns, at most eight at a time.
    const int turns = (world_.size() + 7) / 8;
    return (rank + phase) % turns == 0 ? term(rank, phase, 32) : 0;
  }

  // One period of the sum over `ranks`, repeated to fill values[begin, end).
  template <class T>
  void fill(std::vector<T>& values, int64_t begin, int64_t end, std::span<const int> ranks,
            int round) const {
    for (int64_t i = begin; i < std::min(end, begin + kPeriod); ++i) {
      double sum = 0;
      for (const int rank : ranks) sum += contribution(rank, (i + round) % kPeriod);
      values[i] = static_cast<T>(sum);
    }
    for (int64_t i = begin + kPeriod; i < end; ++i) values[i] = values[i - kPeriod];
  }

  // What `ranks` put into the message. The parts of a gather that none of them owns are NaN.
  template <class T>
  std::vector<T> values_of(std::span<const int> ranks, int64_t count, int round) const {
    std::vector<T> values(count, NAN);
    if (kind_ == Kind::kGather) {
      for (const int& rank : ranks)
        fill(values, bounds_[rank], bounds_[rank + 1], {&rank, 1}, round);
    } else {
      fill(values, 0, count, ranks, round);
    }
    return values;
  }

  template <class T>
  void upload(std::span<T> buffer, int round) const {
    const int rank = world_.rank();
    const std::vector<T> own = values_of<T>({&rank, 1}, std::ssize(buffer), round);
    backend_.upload(std::as_writable_bytes(buffer), std::as_bytes(std::span(own)));
  }

  template <class T>
  std::string find_error(std::span<T> buffer, int round) const {
    std::vector<T> got(buffer.size());
    backend_.download(std::as_writable_bytes(std::span(got)), std::as_bytes(buffer));
    const std::vector<T> want = values_of<T>(members_, std::ssize(buffer), round);
    const auto [wrong, right] = std::ranges::mismatch(got, want);
    if (wrong == got.end()) return "";
    const int64_t at = wrong - got.begin();
    const auto owner = std::ranges::upper_bound(bounds_, at) - bounds_.begin() - 1;
    return fmt::format("rank {} on {} got {} instead of {} for value {}{}", world_.rank(),
                       world_.host(), *wrong, *right, at,
                       kind_ == Kind::kGather ? fmt::format(", which rank {} sent", owner) : "");
  }

  const World& world_;
  Backend& backend_;
  Kind kind_;
  Scope scope_;
  std::vector<int64_t> bounds_;  // of a gather's parts
  std::vector<int> members_;
  std::span<double> doubles_;
  std::span<float> floats_;
  std::span<uint16_t> wire_;
};

// Large and small messages alternate, and small ones follow a gradient's, as in a step.
std::vector<Message> plan_messages(const World& world, Memory& memory, const CollectiveUse& use,
                                   int64_t largest) {
  std::vector<Message> messages;
  for (const int64_t count : {kSmall, largest, kMedium}) {
    messages.emplace_back(world, memory, Kind::kGradientSum, count);
    if (use.bf16_gradients) messages.emplace_back(world, memory, Kind::kBf16GradientSum, count);
    if (count != largest) {
      messages.emplace_back(world, memory, Kind::kSum, count);
      if (use.norm_scope == Scope::kNode)
        messages.emplace_back(world, memory, Kind::kSum, count, Scope::kNode);
    }
    // When the ranks do not divide the batch, the first have one image more.
    for (const int64_t extra : {0, 1}) {
      std::vector<int64_t> bounds{0};
      for (int rank = 1; rank <= world.size(); ++rank)
        bounds.push_back(rank * std::max<int64_t>(count / world.size(), 1) + extra);
      messages.emplace_back(world, memory, Kind::kGather, bounds.back(), Scope::kWorld, bounds);
    }
  }
  return messages;
}

[[noreturn]] void fail(const World& world, const Message& message, int round,
                       const std::string& own_error) {
  const std::vector<std::string> errors = world.all_gather(own_error);
  std::vector<int> ranks;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (!errors[rank].empty()) ranks.push_back(rank);
  }
  const size_t named = std::min(ranks.size(), kMostNamed);
  throw AgreedFailure(fmt::format(
      "the {}{} failed its check on rank{} {}{} of {}: {}. Try {}another version or algorithm of "
      "the communication library, or other nodes",
      message.name(), kRoundNames[round], ranks.size() == 1 ? "" : "s",
      fmt::join(std::span(ranks).first(named), ", "),
      ranks.size() > named ? fmt::format(" and {} more", ranks.size() - named) : "", world.size(),
      errors[ranks.front()], round > 0 ? "--eager, " : ""));
}

}  // namespace

void check_collectives(const World& world, const Device& device, const CollectiveUse& use,
                       int64_t largest) {
  if (world.size() == 1) return;
  Memory memory(*device.backend);
  const std::vector<Message> messages = plan_messages(world, memory, use, largest);
  const std::function<void()> exchange = device.backend->capture_graph([&] {
    for (const Message& message : messages) message.start(*device.collectives);
    device.collectives->wait_all();
  });
  // The first call of `exchange` runs directly, the second captures, and the third replays.
  for (int round = 0; round < (use.graphs ? std::ssize(kRoundNames) : 1); ++round) {
    for (const Message& message : messages) message.upload(round);
    exchange();
    for (const Message& message : messages) {
      const std::string error = message.find_error(round);
      if (world.all_reduce_max(error.empty() ? 0 : 1) == 1) fail(world, message, round, error);
    }
  }
}

}  // namespace simclr
