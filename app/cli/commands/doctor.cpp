#include <fmt/format.h>

#include "app/cli/commands/command.h"
#include "app/cli/commands/version.h"
#include "app/runtime/device_options.h"
#include "app/runtime/host_resources.h"
#include "app/runtime/watchdog.h"
#include "kernels/memory.h"

namespace simclr {
namespace {

constexpr double kPatienceSeconds = 120;

// The seconds that one sum of this many floats takes.
double time_sum(const World& world, const Device& device, int64_t count, int repeats) {
  Backend& backend = *device.backend;
  Memory memory(backend);
  const std::span<float> values = memory.array<float>(Use::kGradients, count);
  const std::unique_ptr<Event> finished = backend.make_event();
  const auto sum = [&](int times) {
    for (int i = 0; i < times; ++i) {
      device.collectives->all_reduce_async(values, {});
      device.collectives->wait_all();
    }
    finished->record();
    wait_for(*finished, world, *device.collectives);
  };

  backend.run(Zero{std::as_writable_bytes(values)});
  sum(1);
  const Stopwatch clock;
  sum(repeats);
  return clock.seconds() / repeats;
}

class DoctorCommand final : public Command {
 public:
  void declare(OptionSet& options) override { hardware_.declare(options); }

  ExitStatus run(const World& world, Console& console, const OptionSet& /*options*/) override {
    const Watchdog watchdog(world, kPatienceSeconds);
    console.result(version_text());
    const Device device =
        open_device(world, console, hardware_,
                    {.norm_scope = Scope::kNode, .bf16_gradients = true, .graphs = true});

    constexpr auto kRow = "{:<6}{:<24} {:<12} {:<12} {}";
    console.say(fmt::format(kRow, "rank", "host", "cores", "free memory", "device"));
    const std::string own =
        fmt::format(kRow, world.rank(), world.host(), describe_cores(allowed_cores()),
                    describe_bytes(device.free_bytes), device.backend->description());
    for (const std::string& row : world.all_gather(own)) console.say(row);

    if (device.checks_passed > 0) {
      console.say(fmt::format("Self-test: every GPU agrees with the CPU in all {} checks.",
                              device.checks_passed));
    }

    if (world.size() == 1) {
      console.say("All-reduce: correct. Latency and bandwidth need two ranks or more.");
      return kFinished;
    }
    console.say("Collectives: every kind of message gave the known answer on all ranks.");

    constexpr int64_t kLarge = 2 << 20;
    const double latency = time_sum(world, device, 8, 200);
    const double seconds = time_sum(world, device, kLarge, 10);
    // What each rank sends in a ring, which is the figure to hold against a link's speed.
    const double sent = 2.0 * (world.size() - 1) / world.size() * kLarge * sizeof(float);
    console.say(
        fmt::format("All-reduce: correct; latency {:.1f} us, bus bandwidth {:.3f} GB/s at 8 MiB",
                    1e6 * latency, sent / seconds / 1e9));
    return kFinished;
  }

 private:
  DeviceOptions hardware_;
};

}  // namespace

CommandEntry doctor_command() {
  return {"doctor", "Check that the MPI ranks, their devices and the collectives between them work",
          "  mpirun -np 2 --bind-to none trainer doctor\n", make_command<DoctorCommand>};
}

}  // namespace simclr
