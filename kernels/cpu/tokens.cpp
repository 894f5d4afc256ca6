// The operations before and after a transformer's blocks. They run once a step, in plain loops.
#include <array>

#include "kernels/cpu/element.h"
#include "kernels/cpu/workers.h"
#include "kernels/math/drop_path.h"

namespace simclr::cpu {
namespace {

// Rows are taken in pieces that fit on the stack.
constexpr int kMostValues = 512;
using Piece = std::array<float, kMostValues>;

// Calls task(row, first column, columns) for each piece of each row.
template <class Task>
void for_each_piece(const Workers& workers, int64_t rows, int width, const Task& task) {
  const Blocks pieces(width, kMostValues, kChannelMultiple);
  workers.for_each(rows * pieces.count, [&](int64_t index, float*) {
    const int64_t piece = index % pieces.count;
    task(index / pieces.count, pieces.first(piece), static_cast<size_t>(pieces.length(piece)));
  });
}

void add_multiple(float factor, const float* values, std::span<float> sums) {
#pragma omp simd
  for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * values[i];
}

template <class T>
void cut_patch(const Patchify& op, int64_t patch) {
  const Shape views = op.views.shape;
  const int side = op.patch_size;
  const int grid = views.w / side;
  const int64_t corner = patch / grid * side * views.w + patch % grid * side;
  T* out = op.patches.as<T>() + patch * op.patches.shape.c;
  T* const end = out + op.patches.shape.c;
  for (int channel = 0; channel < op.channels; ++channel) {
    for (int y = 0; y < side; ++y) {
      const T* const row = op.views.as<T>() + (corner + y * views.w) * views.c + channel;
      for (int x = 0; x < side; ++x) *out++ = row[x * views.c];
    }
  }
  std::fill(out, end, T{});
}

// A token's rows of the tables. A patch has no learned value, and another token may have no
// position.
template <class Float>
struct TableRows {
  TableRows(const TokenTables<Float>& tables, int token, int prefix, int width) {
    if (token >= prefix) {
      position = &tables.patch_positions[int64_t{token - prefix} * width];
      return;
    }
    learned = token == 0 ? tables.class_token.data() : &tables.registers[(token - 1) * width];
    if (!tables.prefix_positions.empty()) position = &tables.prefix_positions[token * width];
  }

  Float* learned = nullptr;
  Float* position = nullptr;
};

}  // namespace

void run(Workers& workers, const Patchify& op) {
  workers.for_each(op.patches.shape.pixels(), [&](int64_t patch, float*) {
    if (op.views.type == DType::kBF16) return cut_patch<Bf16>(op, patch);
    cut_patch<float>(op, patch);
  });
}

void run(Workers& workers, const EmbedTokens& op) {
  const Shape shape = op.tokens.shape;
  const int prefix = shape.h - op.patches.shape.h;
  workers.for_each(shape.pixels(), [&](int64_t row, float*) {
    const TableRows table(op.tables, row % shape.h, prefix, shape.c);
    const std::span<float> out(op.tokens.as<float>() + row * shape.c, shape.c);
    if (table.learned != nullptr) {
      std::copy_n(table.learned, shape.c, out.data());
    } else {
      widen(op.patches, (row - (row / shape.h + 1) * prefix) * shape.c, out);
    }
    if (table.position != nullptr) add_multiple(1, table.position, out);
  });
}

void run(Workers& workers, const EmbedTokensBackward& op) {
  const Shape shape = op.tokens_gradient.shape;
  const int patches = op.patches_gradient.shape.h;
  const int prefix = shape.h - patches;
  for_each_piece(workers, shape.h, shape.c, [&](int64_t token, int64_t first, size_t count) {
    std::array<double, kMostValues> sums{};
    for (int64_t view = 0; view < shape.n; ++view) {
      const float* const gradient =
          op.tokens_gradient.as<float>() + (view * shape.h + token) * shape.c + first;
#pragma omp simd
      for (size_t i = 0; i < count; ++i) sums[i] += gradient[i];
      if (token < prefix) continue;
      narrow({gradient, count}, op.patches_gradient,
             (view * patches + token - prefix) * shape.c + first);
    }
    const TableRows table(op.gradients, token, prefix, shape.c);
    for (float* const out : {table.learned, table.position}) {
      if (out != nullptr) std::copy_n(sums.data(), count, out + first);
    }
  });
}

void run(Workers& workers, const ResizeAxis& op) {
  const int from = op.in.shape.h;
  const Shape shape = op.out.shape;
  for_each_piece(workers, shape.pixels(), shape.c, [&](int64_t row, int64_t first, size_t count) {
    const std::span<float> out(op.out.as<float>() + row * shape.c + first, count);
    const float* const in = op.in.as<float>() + row / shape.h * from * shape.c + first;
    std::ranges::fill(out, 0.0F);
    for (int64_t j = 0; j < from; ++j)
      add_multiple(op.weights[row % shape.h * from + j], in + j * shape.c, out);
  });
}

void run(Workers& workers, const PoolTokens& op) {
  const Shape shape = op.tokens.shape;
  for_each_piece(workers, shape.n, shape.c, [&](int64_t view, int64_t first, size_t count) {
    Piece sums{};
    Piece values;
    for (int token = op.range.first; token < op.range.first + op.range.count; ++token) {
      widen(op.tokens, (view * shape.h + token) * shape.c + first, {values.data(), count});
      add_multiple(1, values.data(), {sums.data(), count});
    }
    for (size_t i = 0; i < count; ++i) sums[i] /= op.range.count;
    narrow({sums.data(), count}, op.pooled, view * shape.c + first);
  });
}

void run(Workers& workers, const PoolTokensBackward& op) {
  const Shape shape = op.tokens_gradient.shape;
  for_each_piece(workers, shape.n, shape.c, [&](int64_t view, int64_t first, size_t count) {
    const Piece zeros{};
    Piece share;
    widen(op.pooled_gradient, view * shape.c + first, {share.data(), count});
    for (size_t i = 0; i < count; ++i) share[i] /= op.range.count;
    for (int token = 0; token < shape.h; ++token) {
      const bool pooled = token >= op.range.first && token < op.range.first + op.range.count;
      narrow({pooled ? share.data() : zeros.data(), count}, op.tokens_gradient,
             (view * shape.h + token) * shape.c + first);
    }
  });
}

void run(Workers& /*workers*/, const DropPathScales& op) {
  auto scale = op.scales.begin();
  for (size_t branch = 0; branch < op.rates.size(); ++branch) {
    for (const AugmentParams& view : op.params)
      *scale++ = drop_path_scale(view.key, branch, op.rates[branch]);
  }
}

}  // namespace simclr::cpu
