#include "tests/cuda_on_cpu/wgmma.h"

#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include "tests/cuda_on_cpu/executor.h"
#include "tests/cuda_on_cpu/machine.h"
#include "tests/cuda_on_cpu/tensor_core.h"

namespace cuda_on_cpu {
namespace {

constexpr int kWarpsInGroup = 4;
constexpr int kSizeM = 64;
constexpr int kSizeN = 128;
constexpr int kSizeK = 16;
constexpr int kChunkValues = 8;

// The bits of one lane's sums.
using Registers = std::array<uint32_t, kWgmmaSums>;

constexpr Registers kPoison = [] {
  Registers registers{};
  registers.fill(0x7FC0DEAD);  // a NaN that no arithmetic produces
  return registers;
}();

// A warp's sums, from a wgmma.fence until no wgmma on them is in flight.
struct Sums {
  std::array<void*, kLanes> registers{};
  std::array<Registers, kLanes> values{};
  int in_flight = 0;
};

struct Pending {
  Wgmma instruction;
  const void* sums;
  int group;
};

struct Warp {
  std::map<const void*, Sums> sums;  // by the address of lane 0's
  std::deque<Pending> pending;
  int open_group = 0;
  size_t issued = 0;
};

std::vector<Warp> warps;                 // none until the block needs them
std::vector<std::vector<Wgmma>> issued;  // by the foremost warp of each warpgroup

int own_warp_index() { return static_cast<int>(threadIdx.x) / kLanes; }

Warp& own_warp() {
  if (warps.empty()) {
    if (!code_has_wgmma()) fail_kernel("wgmma needs sm_90a");
    if (blockDim.x % (kWarpsInGroup * kLanes) != 0) fail_kernel("wgmma needs whole warpgroups");
    warps.resize(blockDim.x / kLanes);
    issued.assign(warps.size() / kWarpsInGroup, {});
  }
  return warps[own_warp_index()];
}

// Calls visit(offset, mn, k) for each 16 bytes of an operand. They hold eight values from (mn, k)
// on, which run along K, or along M or N if it is transposed.
//
// A matrix consists of atoms of eight rows, and a row is as long as the swizzle is wide. The
// descriptor's stride offset leads to the atom with the next eight rows, and its leading offset to
// the atom that continues the same rows.
template <class Visit>
void for_each_chunk(const WgmmaOperand& operand, int size_mn, const Visit& visit) {
  constexpr uint64_t kEmulatedBits = 0xC000'3FFF'3FFF'3FFF;  // all but the base offset
  const uint64_t bits = operand.descriptor ^ settings().flipped_descriptor_bits;
  const auto field = [&](int first) { return static_cast<uint32_t>(bits >> first & 0x3FFF) << 4; };
  const auto swizzle = static_cast<int>(bits >> 62);
  if ((bits & ~kEmulatedBits) != 0 || swizzle == 0) {
    fail_kernel("a wgmma descriptor has no swizzle, a base offset or a reserved bit");
  }
  const uint32_t start = field(0);
  const uint32_t leading = field(16);
  const uint32_t stride = field(32);
  const uint32_t width = 16 >> swizzle;  // in chunks
  const uint32_t rows = operand.transposed ? kSizeK : size_mn;
  const uint32_t chunks = (operand.transposed ? size_mn : kSizeK) / kChunkValues;
  for (uint32_t row = 0; row < rows; ++row) {
    for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
      const uint32_t plain = start + row / 8 * stride + chunk / width * leading +
                             (row % 8 * width + chunk % width) * uint32_t{kChunkBytes};
      const uint32_t address = plain ^ (plain >> 7 & (width - 1)) << 4;
      if (address < kSharedStart) fail_kernel("a wgmma descriptor points before shared memory");
      const uint32_t along = chunk * kChunkValues;
      visit(address - kSharedStart, operand.transposed ? along : row,
            operand.transposed ? row : along);
    }
  }
}

// A word holds two values that are neighbours along K, as in a MatrixProduct.
template <int kSizeMN>
struct Matrix {
  uint32_t words[kSizeK / 2][kSizeMN] = {};

  explicit Matrix(const WgmmaOperand& operand) {
    for_each_chunk(operand, kSizeMN, [&](uint32_t offset, uint32_t mn, uint32_t k) {
      uint16_t values[kChunkValues];
      shared_memory().finish_wgmma_read(own_warp_index(), offset, values);
      if (operand.transposed) {
        for (int i = 0; i < kChunkValues; ++i)
          words[k / 2][mn + i] |= uint32_t{values[i]} << k % 2 * 16;
      } else {
        for (int i = 0; i < kChunkValues; i += 2)
          std::memcpy(&words[(k + i) / 2][mn], values + i, 4);
      }
    });
  }
};

void multiply(const Wgmma& instruction, Sums& sums) {
  const Matrix<kSizeM> a(instruction.a);
  const Matrix<kSizeN> b(instruction.b);
  MatrixProduct product;
  const int first_row = own_warp_index() % kWarpsInGroup * MatrixProduct::kRows;
  for (int pair = 0; pair < MatrixProduct::kPairs; ++pair) {
    std::memcpy(product.a[pair], &a.words[pair][first_row], sizeof product.a[pair]);
  }
  for (int column = 0; column < kSizeN; column += MatrixProduct::kColumns) {
    for (int pair = 0; pair < MatrixProduct::kPairs; ++pair) {
      std::memcpy(product.b[pair], &b.words[pair][column], sizeof product.b[pair]);
    }
    const auto for_each_two_sums = [&](const auto& visit) {
      for (int lane = 0; lane < kLanes; ++lane) {
        for (int half = 0; half < 2; ++half) {
          visit(&product.sums[lane / 4 + 8 * half][lane % 4 * 2],
                &sums.values[lane][column / 2 + 2 * half]);
        }
      }
    };
    for_each_two_sums([](float* sum, const uint32_t* own) { std::memcpy(sum, own, 8); });
    run_tensor_core(instruction.format, kSizeK, product);
    for_each_two_sums([](const float* sum, uint32_t* own) { std::memcpy(own, sum, 8); });
  }
}

bool holds(const void* registers, const Registers& values) {
  return std::memcmp(registers, values.data(), sizeof values) == 0;
}

void run_fence(void* const* operands) {
  Sums& sums = own_warp().sums[operands[0]];
  if (sums.in_flight > 0) return;
  for (int lane = 0; lane < kLanes; ++lane) {
    sums.registers[lane] = operands[lane];
    std::memcpy(sums.values[lane].data(), operands[lane], sizeof(Registers));
  }
}

struct Issue {
  Wgmma instruction;
  float* sums;
};

void run_issue(void* const* operands) {
  Warp& warp = own_warp();
  const Issue& first = *static_cast<Issue*>(operands[0]);
  std::vector<Wgmma>& of_group = issued[own_warp_index() / kWarpsInGroup];
  if (warp.issued == of_group.size()) of_group.push_back(first.instruction);
  const auto fenced = warp.sums.find(first.sums);
  if (fenced == warp.sums.end()) fail_kernel("no wgmma.fence before a wgmma");
  Sums& sums = fenced->second;
  for (int lane = 0; lane < kLanes; ++lane) {
    const Issue& own = *static_cast<Issue*>(operands[lane]);
    if (own.instruction != of_group[warp.issued]) {
      fail_kernel("the threads of a warpgroup issue different wgmma instructions");
    }
    if (sums.in_flight > 0) continue;
    if (!holds(own.sums, sums.values[lane])) {
      fail_kernel("no wgmma.fence between a write to the sums and a wgmma");
    }
    std::memcpy(own.sums, kPoison.data(), sizeof kPoison);
  }
  const auto start = [](uint32_t offset, uint32_t /*mn*/, uint32_t /*k*/) {
    shared_memory().start_wgmma_read(own_warp_index(), offset);
  };
  for_each_chunk(first.instruction.a, kSizeM, start);
  for_each_chunk(first.instruction.b, kSizeN, start);
  ++warp.issued;
  ++sums.in_flight;
  warp.pending.push_back({first.instruction, first.sums, warp.open_group});
}

void run_wait(void* const* operands) {
  Warp& warp = own_warp();
  const int end_group = warp.open_group - *static_cast<int*>(operands[0]);
  for (; !warp.pending.empty() && warp.pending[0].group < end_group; warp.pending.pop_front()) {
    Sums& sums = warp.sums.at(warp.pending[0].sums);
    multiply(warp.pending[0].instruction, sums);
    if (--sums.in_flight > 0) continue;
    for (int lane = 0; lane < kLanes; ++lane) {
      if (!holds(sums.registers[lane], kPoison)) {
        fail_kernel("a write to the sums of a wgmma in flight");
      }
      std::memcpy(sums.registers[lane], sums.values[lane].data(), sizeof(Registers));
    }
    warp.sums.erase(warp.pending[0].sums);
  }
}

}  // namespace

void fence_proxy_async() {
  if (code_architecture() < 90) fail_kernel("fence.proxy.async needs sm_90");
  if (!settings().drops_proxy_fences)
    shared_memory().pass_proxy_fence(static_cast<int>(threadIdx.x));
}

void wgmma_fence(float* sums) {
  if (!settings().drops_wgmma_fences) run_with_warp(run_fence, sums);
}

void wgmma(const Wgmma& instruction, float* sums) {
  Issue operands{instruction, sums};
  run_with_warp(run_issue, &operands);
}

void wgmma_commit() {
  run_with_warp([](void* const* /*operands*/) { ++own_warp().open_group; }, nullptr);
}

void wgmma_wait(int pending_groups) {
  if (pending_groups != settings().dropped_wgmma_wait) run_with_warp(run_wait, &pending_groups);
}

void reset_wgmma() { warps.clear(); }

void check_wgmma_at_exit(bool is_last_thread) {
  if (warps.empty()) return;
  if (!own_warp().pending.empty()) fail_kernel("a thread ended with a wgmma in flight");
  for (size_t warp = 0; is_last_thread && warp < warps.size(); ++warp) {
    if (warps[warp].issued != issued[warp / kWarpsInGroup].size()) {
      fail_kernel("a warp has left out a wgmma of its warpgroup");
    }
  }
}

}  // namespace cuda_on_cpu
