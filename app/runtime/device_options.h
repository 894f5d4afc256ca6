// The options that choose a rank's hardware.
#pragma once

#include "app/cli/console.h"
#include "app/cli/option_set.h"
#include "app/runtime/device.h"

namespace simclr {

enum class DeviceChoice : uint8_t { kAuto, kCpu, kCuda };
enum class Precision : uint8_t { kAuto, kF32, kBF16, kF16 };

struct DeviceOptions {
  void declare(OptionSet& options);
  // Nothing for kAuto.
  std::optional<DType> activation_type() const;

  DeviceChoice device = DeviceChoice::kAuto;
  Precision precision = Precision::kAuto;
  int threads = 0;
};

// Collective. Prints the warning of the lowest rank that has one.
void warn_once(const World& world, Console& console, const std::optional<std::string>& own);

// Collective. All ranks get the same kind of device.
Device open_device(const World& world, Console& console, const DeviceOptions& options,
                   const CollectiveUse& use = {});

// Polls the transport meanwhile and at the end, so that its failure is noticed.
void wait_for(Event& event, const World& world, Collectives& collectives);

}  // namespace simclr
