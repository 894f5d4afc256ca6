// Gives each rank a GPU of its own, whether the launcher shows it one GPU or all of the node's.
#include <fmt/format.h>

#include <cstdlib>
#include <set>

#include "app/comm/device.h"
#include "app/comm/nccl_collectives.h"
#include "app/comm/nccl_library.h"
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

void refuse_shared_gpus(const World& world, const cuda::Gpu& own) {
  std::string visible;
  for (int index = 0; index < cuda::gpu_count(); ++index) visible += cuda::describe_gpu(index).uuid;
  const size_t gpus = count_distinct(world.gather(visible, Scope::kNode), own.uuid.size());
  const size_t chosen = count_distinct(world.gather(own.uuid, Scope::kNode), own.uuid.size());
  const size_t ranks = world.size(Scope::kNode);
  world.together([&] {
    if (chosen == ranks || may_share_gpus()) return;
    if (gpus < ranks) {
      throw InputError(fmt::format(
          "{} has {} ranks but {} GPU{} for them; start one rank for each GPU, or use --device cpu",
          world.host(), ranks, gpus, gpus == 1 ? "" : "s"));
    }
    throw InputError(fmt::format(
        "two of the {} ranks on {} would share one of its {} GPUs; show every rank either all "
        "GPUs (--gpus-per-node) or one of its own",
        ranks, world.host(), gpus));
  });
}

cuda::Gpu choose_gpu(const World& world, std::optional<DType> precision) {
  cuda::Gpu gpu;
  world.together([&] {
    if (const auto why = cuda::why_no_gpu()) {
      throw InputError(
          fmt::format("{} has no GPU to use: {}; try --device cpu", world.host(), *why));
    }
    if (const auto why = why_no_nccl())
      throw InputError(fmt::format("{}. --device cpu runs without it", *why));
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
  // NCCL refuses two ranks on one GPU unless it takes them for different hosts.
  if (may_share_gpus()) setenv("NCCL_HOSTID", fmt::format("rank-{}", world.rank()).c_str(), 1);
}

}  // namespace

std::optional<std::string> why_no_gpu() { return cuda::why_no_gpu(); }

Device open_cuda_device(const World& world, std::optional<DType> precision, Scope norm_scope) {
  const cuda::Gpu gpu = choose_gpu(world, precision);
  cuda::Target target = cuda::target_for(gpu, precision);
  // One T4 among newer GPUs makes them all use fp16, since they have to share a loss scale.
  if (world.max(target.type == DType::kF16 ? 1 : 0) == 1)
    target = cuda::target_for(gpu, DType::kF16);
  configure_nccl(world);

  std::unique_ptr<cuda::CudaBackend> backend;
  const std::vector<cuda::Check> checks = cuda::self_test_checks(gpu.multiprocessors);
  world.together([&] {
    backend = std::make_unique<cuda::CudaBackend>(gpu, target);
    const std::unique_ptr<Backend> cpu = make_cpu_backend(1);
    for (const cuda::Check& check : checks) cuda::run_check(check, *backend, *cpu);
  });
  auto collectives = make_nccl_collectives(world, *backend, norm_scope);
  return {std::move(backend), std::move(collectives), cuda::free_device_bytes(),
          static_cast<int>(checks.size())};
}

std::optional<std::string> gpu_libraries() { return describe_nccl(); }

}  // namespace simclr
