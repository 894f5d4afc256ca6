// The two implementations of attention: on tensor cores for 16-bit types, and plain for fp32.
#pragma once

#include "kernels/cuda/attention/plan.h"
#include "kernels/cuda/queue.h"

namespace simclr::cuda {

void launch_mma_attention(const Queue& queue, const Attention& op);
void launch_mma_attention(const Queue& queue, const AttentionBackward& op, QueryTerms* terms);

void launch_plain_attention(const Queue& queue, const Attention& op);
void launch_plain_attention(const Queue& queue, const AttentionBackward& op, QueryTerms* terms);

}  // namespace simclr::cuda
