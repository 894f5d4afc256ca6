#include "app/train/plan.h"

#include <fmt/format.h>

#include <numeric>

namespace simclr {
namespace {

void count(OpCosts& costs, const char* name, const OpCost& cost) {
  costs.try_emplace(name, kNoCost).first->second += cost;
}

class DryRunCollectives final : public LocalCollectives {
 public:
  explicit DryRunCollectives(OpCosts& costs) : costs_(costs) {}

  void all_reduce(std::span<double> values, Scope /*scope*/) override {
    add("small all-reduce", values.size_bytes());
  }
  void all_gather(std::span<float> values, std::span<const int64_t> /*bounds*/) override {
    add("all-gather", values.size_bytes());
  }
  void all_reduce_async(std::span<float> values, std::span<uint16_t> wire) override {
    add("gradient all-reduce", wire.empty() ? values.size_bytes() : wire.size_bytes());
  }

 private:
  void add(const char* name, size_t bytes) { count(costs_, name, {0, static_cast<double>(bytes)}); }

  OpCosts& costs_;
};

// The back end's scratch memory and the transport's buffers are not in a plan.
int64_t with_margin(int64_t bytes) { return bytes + bytes / 32 + (int64_t{128} << 20); }

}  // namespace

int64_t StepPlan::total_bytes() const {
  return std::accumulate(bytes.begin(), bytes.end(), validation_bytes);
}

std::string StepPlan::describe() const {
  std::string text = fmt::format("{:<24}{:>12}\n", "Memory of rank 0", "MB");
  for (size_t use = 0; use < bytes.size(); ++use)
    text += fmt::format("  {:<22}{:>12.1f}\n", kUseNames[use], bytes[use] / 1e6);
  if (validation_bytes > 0)
    text += fmt::format("  {:<22}{:>12.1f}\n", "validation", validation_bytes / 1e6);
  text += fmt::format("  {:<22}{:>12.1f}\n", "total held", total_bytes() / 1e6);

  text += fmt::format("\n{:<24}{:>12}{:>12}{:>12}\n", "One step of rank 0", "calls", "GFLOP",
                      "MB moved");
  OpCost total = kNoCost;
  const auto add_row = [&](std::string_view name, const OpCost& cost) {
    text += fmt::format("  {:<22}{:>12}{:>12.2f}{:>12.1f}\n", name, cost.calls, cost.flops / 1e9,
                        cost.bytes / 1e6);
  };
  for (const auto& [name, cost] : operations) {
    add_row(name, cost);
    total += cost;
  }
  add_row("total step", total);

  text += fmt::format("\n{:<24}{:>12}{:>12}\n", "Messages of one step", "calls", "bytes");
  for (const auto& [name, cost] : messages)
    text += fmt::format("  {:<22}{:>12}{:>12.0f}\n", name, cost.calls, cost.bytes);
  return text;
}

StepPlan Planner::plan(const TrainConfig& config) const {
  StepPlan plan;
  const auto observe = [&](const Op& op) {
    count(plan.operations, op_name(op), op_cost(op));
    if (const auto workload = cuda::find_workload(op)) ++plan.convolutions[*workload];
  };
  Device device{std::make_unique<DryRunBackend>(activation_type, observe),
                std::make_unique<DryRunCollectives>(plan.messages)};
  Model model(*device.backend, config);
  const Trainer trainer(world, device, model, config.make_objective(), data, config, placement,
                        tuning);
  trainer.dry_run(*device.backend, *device.collectives);
  for (size_t use = 0; use < plan.bytes.size(); ++use) {
    plan.bytes[use] =
        model.memory.bytes(static_cast<Use>(use)) + trainer.memory().bytes(static_cast<Use>(use));
  }
  if (monitor != nullptr) plan.validation_bytes = monitor->bytes(config, activation_type);
  return plan;
}

void Planner::check_fit(const TrainConfig& config, int64_t free_bytes) const {
  const auto needed = [&](int batch_size) {
    TrainConfig smaller = config;
    smaller.batch_size = batch_size;
    return with_margin(plan(smaller).total_bytes());
  };
  const int64_t wanted = needed(config.batch_size);
  if (wanted <= free_bytes) return;

  const std::string problem =
      fmt::format("--batch-size {} needs {} of memory per rank, but {} is free", config.batch_size,
                  describe_bytes(wanted), describe_bytes(free_bytes));
  int fits = std::max(placement.ranks, 2);
  if (needed(fits) > free_bytes)
    throw InputError(problem +
                     ", and no batch fits; choose a smaller --arch, --width or --image-size");
  // With a little to spare, since free memory varies from one start to the next.
  for (int too_large = config.batch_size; too_large - fits > 1;) {
    const int middle = fits + (too_large - fits) / 2;
    (needed(middle) <= free_bytes - free_bytes / 50 ? fits : too_large) = middle;
  }
  throw InputError(
      fmt::format("{}. --batch-size {} would fit; --recompute, --micro-batch or more ranks keep "
                  "the larger batch",
                  problem, fits));
}

}  // namespace simclr
