// Gives each rank a GPU of its own, whether the launcher shows it one GPU or all of the node's.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "app/runtime/collective_check.h"
#include "app/runtime/cuda_tuning.h"
#include "app/runtime/device.h"
#include "app/runtime/nccl_collectives.h"
#include "app/runtime/nccl_library.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/self_test.h"

namespace simclr {
namespace {

// Only for trying several ranks on a machine with one GPU.
bool may_share_gpus() { return std::getenv("SIMCLR_SHARE_GPU") != nullptr; }

size_t count_distinct(const std::vector<std::string>& uuid_lists, size_t uuid_length) {
  std::set<std::string> uuids;
  for (const std::string& list : uuid_lists) {
    for (size_t at = 0; at < list.size(); at += uuid_length) {
      uuids.insert(list.substr(at, uuid_length));
    }
  }
  return uuids.size();
}

std::string visible_uuids() {
  std::string visible;
  for (int index = 0; index < cuda::gpu_count(); ++index) visible += cuda::describe_gpu(index).uuid;
  return visible;
}

void refuse_shared_gpus(const World& world, const cuda::Gpu& own) {
  const size_t gpus =
      count_distinct(world.all_gather(visible_uuids(), Scope::kNode), own.uuid.size());
  const size_t chosen = count_distinct(world.all_gather(own.uuid, Scope::kNode), own.uuid.size());
  const size_t ranks = world.size(Scope::kNode);
  world.sync_errors([&] {
    if (chosen == ranks || may_share_gpus()) return;
    if (gpus < ranks) {
      throw InputError(fmt::format(
          "{} has {} ranks but {} GPU{} for them; start one rank for each GPU, or use --device cpu",
          world.host(), ranks, gpus, gpus == 1 ? "" : "s"));
    }
    throw InputError(fmt::format(
        "two of the {} ranks on {} would share one of its {} GPUs; show every rank all of the "
        "node's GPUs (--gpus-per-node)",
        ranks, world.host(), gpus));
  });
}

// NCCL maps the memory of a node's other GPUs by their index, which a hidden GPU does not have.
std::optional<std::string> describe_hidden_gpus(const World& world, const cuda::Gpu& own) {
  const std::string visible = visible_uuids();
  if (std::ranges::all_of(world.all_gather(own.uuid, Scope::kNode), [&](const std::string& uuid) {
        return visible.find(uuid) != std::string::npos;
      })) {
    return std::nullopt;
  }
  return fmt::format(
      "the ranks on {} cannot see each other's GPUs, so NCCL may fail with \"invalid device "
      "ordinal\" or leave the links between them unused. Use --gpus-per-node (on whole nodes, "
      "srun --gpu-bind=none will do), and do not set CUDA_VISIBLE_DEVICES for each rank",
      world.host());
}

cuda::Gpu choose_gpu(const World& world, std::optional<DType> precision) {
  cuda::Gpu gpu;
  world.sync_errors([&] {
    if (const auto why = cuda::why_no_gpu()) {
      throw InputError(
          fmt::format("{} has no GPU to use: {}; try --device cpu", world.host(), *why));
    }
    if (const auto why = world.size() > 1 ? why_no_nccl() : std::nullopt)
      throw InputError(fmt::format("{}. One rank, or --device cpu, runs without it", *why));
    gpu = cuda::describe_gpu(world.rank(Scope::kNode) % cuda::gpu_count());
    if (const auto why = cuda::why_unfit(gpu, precision)) throw InputError(*why);
  });
  refuse_shared_gpus(world, gpu);
  return gpu;
}

// NCCL reads its environment once, so this comes before the first call of it.
void configure_nccl(const World& world) {
  // Left to itself NCCL registers the buffers of captured calls with the network. A large message
  // on such a buffer can then hang without an error when it follows a small one, as a gradient
  // bucket follows a norm's sums. The user's own setting stands.
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
  // This variable would override the communicators' own setting.
  setenv("NCCL_COMM_BLOCKING", "1", 1);
  // NCCL refuses two ranks on one GPU unless it takes them for different hosts.
  if (may_share_gpus()) setenv("NCCL_HOSTID", fmt::format("rank-{}", world.rank()).c_str(), 1);
}

// A default gradient bucket. Like the self-test, the check is smaller on a very small GPU.
int64_t largest_checked_message(const World& world, const cuda::Gpu& gpu) {
  return std::min<int64_t>(world.all_reduce_max(gpu.multiprocessors) << 16, 1 << 21);
}

}  // namespace

std::optional<std::string> why_no_gpu() { return cuda::why_no_gpu(); }

bool has_unusable_gpu() { return cuda::has_unusable_gpu(); }

Device open_cuda_device(const World& world, std::optional<DType> precision,
                        const CollectiveUse& use, const Warn& warn) {
  const cuda::Gpu gpu = choose_gpu(world, precision);
  const std::optional<std::string> hidden_gpus = describe_hidden_gpus(world, gpu);
  warn(hidden_gpus);
  cuda::Target target = cuda::target_for(gpu, precision);
  // One T4 among newer GPUs makes them all use fp16, since they have to share a loss scale.
  if (world.all_reduce_max(target.type == DType::kF16 ? 1 : 0) == 1)
    target = cuda::target_for(gpu, DType::kF16);
  configure_nccl(world);

  std::unique_ptr<cuda::CudaBackend> backend;
  const std::vector<cuda::Check> checks = cuda::self_test_checks(target);
  world.sync_errors([&] {
    backend = std::make_unique<cuda::CudaBackend>(gpu, target);
    const std::unique_ptr<Backend> cpu = make_cpu_backend(1);
    for (const cuda::Check& check : checks) cuda::run_check(check, *backend, *cpu);
  });
  cuda::CudaBackend& cuda_backend = *backend;
  Device device{.backend = std::move(backend),
                .checks_passed = static_cast<int>(checks.size()),
                .gpu = make_tunable(gpu, cuda_backend)};
  try {
    device.collectives = make_nccl_collectives(world, cuda_backend, use.norm_scope);
    check_collectives(world, device, use, largest_checked_message(world, gpu));
  } catch (const NcclError& error) {
    // The same launch would fail again, so this must not pass for a lost rank.
    if (hidden_gpus) throw InputError(fmt::format("{}; {}", error.what(), *hidden_gpus));
    throw ConnectionError(error.what());
  }
  // Only now: NCCL allocates an algorithm's buffers when it first uses that algorithm.
  device.free_bytes = cuda::free_device_bytes();
  return device;
}

std::optional<std::string> gpu_libraries() { return describe_nccl(); }

}  // namespace simclr
