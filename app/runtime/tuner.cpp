#include "app/runtime/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "app/runtime/heartbeat.h"
#include "io/util/input_error.h"

namespace simclr {
namespace {

using ReplyKind = WorkerReply::Kind;

// A smaller gain over the default may be noise.
constexpr double kLeastGain = 0.02;

std::string format_microseconds(double seconds) { return fmt::format("{:.1f} us", 1e6 * seconds); }

}  // namespace

Tuner::Tuner(Console& console, std::optional<DType> precision, const TunerLimits& limits)
    : console_(console), precision_(precision), limits_(limits) {
  start_worker();
}

void Tuner::start_worker() {
  const WorkerReply reply = worker_.emplace().ask({.kind = WorkerRequest::Kind::kOpenGpu,
                                                   .has_precision = precision_.has_value(),
                                                   .precision = precision_.value_or(DType::kBF16)},
                                                  limits_.start_seconds);
  if (reply.kind == ReplyKind::kBadInput) throw InputError(reply.error);
  if (reply.kind != ReplyKind::kDone)
    throw std::runtime_error("the tuner cannot open the GPU: " + reply.error);
  key_ = reply.key;
}

std::vector<KernelChoice> Tuner::load(const cuda::ConvWorkload& workload) {
  if (!worker_) start_worker();
  const Stopwatch clock;
  const WorkerReply reply = worker_->ask({.kind = WorkerRequest::Kind::kLoad, .workload = workload},
                                         limits_.start_seconds);
  seconds_left_ -= clock.seconds();
  if (reply.kind != ReplyKind::kDone) {
    throw std::runtime_error(fmt::format("the tuner cannot set up the {}: {}",
                                         describe_problem(workload.problem), reply.error));
  }
  return reply.candidates;
}

// A kernel that is wrong on one shape is not trusted on any. It may also have written anywhere, so
// even a worker that has survived it is replaced.
void Tuner::reject(const cuda::ConvProblem& problem, const KernelChoice& choice,
                   const WorkerReply& reply) {
  worker_.reset();
  rejected_.emplace(problem.pass, choice.kernel);
  std::string_view verdict = "failed";
  if (reply.kind == ReplyKind::kWrongResult) verdict = "gave a wrong result";
  if (reply.kind == ReplyKind::kSilent) verdict = "exceeded --kernel-timeout";
  console_.warn(fmt::format("the {} kernel {} is left out, because it {} on the {}: {}",
                            cuda::pass_name(problem.pass), choice.kernel, verdict,
                            describe_problem(problem), reply.error));
}

bool Tuner::is_rejected(cuda::ConvPass pass, const KernelChoice& choice) const {
  return rejected_.contains({pass, choice.kernel});
}

std::vector<Tuner::Timing> Tuner::time_candidates(const TuningTask& task) {
  std::vector<Timing> timings;
  for (const auto& [workload, calls] : task.calls) {
    const std::vector<KernelChoice> candidates = load(workload);
    timings.resize(candidates.size());
    for (size_t i = 0; i < candidates.size(); ++i) timings[i].choice = candidates[i];
    for (Timing& timing : timings) {
      if (is_rejected(task.problem.pass, timing.choice)) continue;
      if (!worker_) load(workload);
      const Stopwatch clock;
      const WorkerReply reply = worker_->ask(
          {.kind = WorkerRequest::Kind::kMeasure, .choice = timing.choice}, limits_.kernel_seconds);
      if (reply.kind != ReplyKind::kDone) {
        reject(task.problem, timing.choice, reply);
        continue;
      }
      timing.seconds += calls * reply.seconds;
      seconds_left_ -= clock.seconds();
    }
  }
  return timings;
}

void Tuner::choose(const TuningTask& task, const std::vector<Timing>& timings,
                   TuningResult& result) const {
  const Timing& usual = timings.front();
  const auto handicap = [&](const Timing& timing) {
    return &timing == &usual ? (1 - kLeastGain) * timing.seconds : timing.seconds;
  };
  const Timing* best = nullptr;
  for (const Timing& timing : timings) {
    if (is_rejected(task.problem.pass, timing.choice)) continue;
    ++result.checked;
    if (best == nullptr || handicap(timing) < handicap(*best)) best = &timing;
  }
  if (best == nullptr) return result.without_kernel.push_back(task.problem);
  result.table.rows[task.problem] = best->choice;
  std::string& note = result.notes[task.problem] = format_microseconds(best->seconds) + " per step";
  if (best == &usual) return;
  ++result.changed;
  note += fmt::format("; the default, {}, {}", usual.choice.describe(),
                      is_rejected(task.problem.pass, usual.choice)
                          ? "failed"
                          : "took " + format_microseconds(usual.seconds));
}

TuningResult Tuner::run(const std::vector<TuningTask>& tasks) {
  constexpr size_t kLinesOfProgress = 10;
  const Stopwatch clock;
  seconds_left_ = limits_.total_seconds;
  std::vector<std::vector<Timing>> timings;
  for (const TuningTask& task : tasks) {
    if (seconds_left_ <= 0) break;
    const size_t done = timings.size();
    const std::string line =
        fmt::format("[{}/{}, {}] {}", done + 1, tasks.size(), describe_seconds(clock.seconds()),
                    describe_problem(task.problem));
    if (console_.is_terminal()) {
      console_.progress(line);
    } else if (done % (tasks.size() / kLinesOfProgress + 1) == 0) {
      console_.say(line);
    }
    timings.push_back(time_candidates(task));
  }
  worker_.reset();

  // Only now, since a later shape may have shown an earlier winner to be wrong.
  TuningResult result{.table = {key_},
                      .out_of_time = static_cast<int>(tasks.size() - timings.size())};
  for (size_t i = 0; i < timings.size(); ++i) choose(tasks[i], timings[i], result);
  return result;
}

}  // namespace simclr
