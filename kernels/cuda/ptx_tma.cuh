// The inline PTX of Hopper's asynchronous pipelines: the Tensor Memory Accelerator (TMA), the
// mbarriers that its copies complete on, and the registers of a specialised warpgroup.
//
// An mbarrier is eight bytes of shared memory. A phase ends when it has had its count of arrivals
// and all the bytes that were announced to it.
#pragma once

#include <cuda.h>

#include "kernels/cuda/ptx.cuh"

namespace simclr::cuda::ptx {

// True in one lane. The whole warp calls it.
SIMCLR_DEVICE bool elect_one() {
  uint32_t is_elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p;}"
               : "=r"(is_elected));
  return is_elected != 0;
}

// A proxy fence, and then a barrier of the block, must lie between this and any use.
SIMCLR_DEVICE void mbarrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}

// One arrival, for all that the warp's lanes have done so far.
SIMCLR_DEVICE void mbarrier_arrive_warp(uint32_t barrier) {
  __syncwarp();
  if (threadIdx.x % kWarpSize != 0) return;
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

// One arrival, which also announces the bytes that copies will bring in this phase.
SIMCLR_DEVICE void mbarrier_arrive_expect_tx(uint32_t barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

// Waits while the current phase has this parity. The first phase is even, so a wait for 1 passes on
// a new mbarrier.
SIMCLR_DEVICE void mbarrier_wait(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{.reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; "
      "@!ended bra again;}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// Starts a copy of a tensor map's box from this corner on. What lies outside the tensor arrives as
// zeros, and counts towards the barrier's bytes. The map is a __grid_constant__ argument.
SIMCLR_DEVICE void tma_load_4d(uint32_t offset, const CUtensorMap& map, int channel, int column,
                               int row, int image, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(shared_address(offset)),
      "l"(&map), "r"(shared_address(barrier)), "r"(channel), "r"(column), "r"(row), "r"(image)
      : "memory");
}

// Starts a copy of contiguous bytes. Their count and both addresses are multiples of 16.
SIMCLR_DEVICE void tma_load_bytes(uint32_t offset, const void* source, int bytes,
                                  uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(offset)),
      "l"(source), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

// A whole warpgroup gives up registers, or waits until it has got some that another gave up.
template <int kRegisters>
SIMCLR_DEVICE void setmaxnreg_decrease() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
SIMCLR_DEVICE void setmaxnreg_increase() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace simclr::cuda::ptx
