// Attention in tiles of keys by queries, as in FlashAttention. With S' = K Q':
//
//   forward    P' = exp(S' scale - largest)     O += P V, with an online softmax
//   backward   P' = exp(S' scale - log_sums)    dS' = P' (V dO' - O . dO) scale
//              dV += P' dO    dK += dS' Q    dQ += dS K
//
// A forward task is one block of a head's queries. A backward task is a whole head, so that it owns
// all three sums. In bf16, P and dS are rounded for their products.
#include <cmath>
#include <utility>

#include "kernels/cpu/attention_tiles.h"
#include "kernels/cpu/element.h"

namespace simclr::cpu {
namespace {

constexpr int kMostKeys = 16 * kTileRows;  // of a tile

enum Part : int { kQ, kK, kV };

struct Tiling {
  explicit Tiling(const AttentionShape& shape)
      : shape(shape),
        queries(shape.tokens, kMostQueries, kWidestVector),
        keys(shape.tokens, kMostKeys, kTileRows),
        tile_stride(padded_stride(queries.size)),
        head_stride(padded_stride(shape.head_size)),
        scale(1 / std::sqrt(static_cast<float>(shape.head_size))) {}

  // Of all views.
  int64_t heads() const { return int64_t{shape.views} * shape.heads; }

  AttentionShape shape;
  Blocks queries;
  Blocks keys;
  int64_t tile_stride;  // of rows with a value for each query
  int64_t head_stride;  // of rows with a value for each channel
  float scale;
};

// Consecutive tokens of one head.
struct Tokens {
  Tokens(const Tiling& tiling, int64_t head)
      : row(head / tiling.shape.heads * tiling.shape.tokens),
        column(head % tiling.shape.heads * tiling.shape.head_size),
        count(tiling.shape.tokens),
        head_size(tiling.shape.head_size),
        width(tiling.shape.width()) {}

  Tokens block(const Blocks& blocks, int64_t index) const {
    Tokens tokens = *this;
    tokens.row += blocks.first(index);
    tokens.count = blocks.length(index);
    return tokens;
  }

  // The tensor from their first value on.
  Tensor start_in(const Tensor& tensor, int part = kQ) const {
    return {address_of(tensor, row * tensor.shape.c + part * width + column), tensor.type,
            tensor.shape};
  }
  Rows of(const Tensor& tensor, int part = kQ) const {
    return {start_in(tensor, part).as<std::byte>(), tensor.type, count, head_size, tensor.shape.c};
  }

  int64_t row;
  int column;
  int count;
  int head_size;
  int width;
};

// Where each matrix lies in a thread's scratch memory, in floats.
struct Layout {
  explicit Layout(const Tiling& t) {
    const auto take = [&](int64_t rows, int64_t stride) {
      return std::exchange(floats, floats + rows * stride);
    };
    q_columns = take(t.shape.head_size, t.tile_stride);
    scores = take(t.keys.size, t.tile_stride);
    key_rows = take(t.keys.size, t.head_stride);
    query_sums = take(t.queries.size, t.head_stride);
    do_columns = take(t.shape.head_size, t.tile_stride);
    q_rows = take(t.queries.size, t.head_stride);
    do_rows = take(t.queries.size, t.head_stride);
    gradient = take(t.keys.size, t.tile_stride);
    gradient_by_key = take(t.keys.size / 2, t.tile_stride);
    dk = take(t.shape.tokens, t.head_stride);
    dv = take(t.shape.tokens, t.head_stride);
  }

  int64_t floats = 0;
  int64_t q_columns;
  int64_t scores;
  int64_t key_rows;    // V, or K in the backward pass
  int64_t query_sums;  // O, or dQ
  // Only for the backward pass.
  int64_t do_columns;
  int64_t q_rows;
  int64_t do_rows;
  int64_t gradient;
  int64_t gradient_by_key;
  int64_t dk;
  int64_t dv;
};

// The products of one tile. A `tile` is [keys, queries], `rows` are packed tokens, and `sums` are
// fp32 rows of a head's channels.
struct Products {
  // tile = keys columns
  void scores(const Rows& keys, const float* columns, float* out) const {
    const int per_word = values_a_word(tile.type);
    gemm({.m = tile.keys,
          .n = tile.queries,
          .k = keys.length / per_word,
          .type = tile.type,
          .a = reinterpret_cast<const float*>(keys.data),
          .a_stride_m = keys.stride / per_word,
          .b = columns,
          .b_stride_k = tile.stride,
          .b_stride_panel = panel_width(),
          .c = out,
          .c_stride_m = tile.stride,
          .lookahead = &lookahead});
  }

  // sums (+)= tile' rows
  void over_keys(const float* words, const float* rows, float* sums, bool accumulate) const {
    mix({.m = tile.queries, .k = tile.keys, .a = words, .a_stride_k = tile.stride}, rows, sums,
        accumulate);
  }

  // sums (+)= tile rows
  void over_queries(const float* words, const float* rows, float* sums, bool accumulate) const {
    mix({.m = tile.keys, .k = tile.queries, .a = words, .a_stride_m = tile.stride}, rows, sums,
        accumulate);
  }

  void mix(GemmArgs args, const float* rows, float* sums, bool accumulate) const {
    args.n = tiling.shape.head_size;
    args.k = divide_up(args.k, values_a_word(tile.type));
    args.type = tile.type;
    args.b = rows;
    args.b_stride_k = args.c_stride_m = tiling.head_stride;
    args.b_stride_panel = panel_width();
    args.c = sums;
    args.accumulate = accumulate;
    args.lookahead = &lookahead;
    gemm(args);
  }

  const Tiling& tiling;
  ScoreTile tile;
  Lookahead& lookahead;
};

void pack(const Tiling& tiling, const Rows& rows, float* out) {
  pack_rows(rows, out, tiling.head_stride, panel_width());
}

Rows rows_of_sums(const Tiling& tiling, const float* sums, int count) {
  return {reinterpret_cast<const std::byte*>(sums), DType::kF32, count, tiling.shape.head_size,
          tiling.head_stride};
}

// A head's rows are short and far apart, which memory serves slowly. So where two views fit in L2,
// each task prefetches a contiguous share of the next view. Otherwise it takes the next head's
// rows.
void look_ahead(const Tiling& tiling, int64_t head, int64_t query_block,
                std::initializer_list<Tensor> inputs, Lookahead& lookahead) {
  constexpr size_t kMostBytesAView = 320 << 10;
  const AttentionShape& shape = tiling.shape;
  size_t bytes = 0;
  for (const Tensor& input : inputs) bytes += input.size_bytes();
  const bool whole_views = bytes / shape.views <= kMostBytesAView;
  const int64_t next_head = head + (whole_views ? shape.heads : 1);
  if (next_head >= tiling.heads()) return;
  const Tokens next = Tokens(tiling, next_head).block(tiling.queries, query_block);
  for (const Tensor& input : inputs) {
    const int parts = input.shape.c / shape.width();
    if (whole_views) {
      const int64_t first = next_head * shape.tokens + tiling.queries.first(query_block);
      const int values = parts * shape.head_size;
      lookahead.add(address_of(input, first * values), next.count * values * size_of(input.type));
    } else {
      for (int part = 0; part < parts; ++part) next.of(input, part).add_to(lookahead);
    }
  }
}

// About how often a product of all keys with these queries takes a step of its lookahead.
int64_t steps_a_product(const Tiling& tiling, DType type, int queries) {
  return lookahead_steps(tiling.shape.tokens, queries,
                         tiling.shape.head_size / values_a_word(type));
}

void attend(const Attention& op, const Tiling& tiling, int64_t head, int64_t query_block,
            float* scratch) {
  const Layout at(tiling);
  const DType type = op.qkv.type;
  const Tokens all(tiling, head);
  const Tokens queries = all.block(tiling.queries, query_block);
  Lookahead lookahead;
  look_ahead(tiling, head, query_block, {op.qkv}, lookahead);
  // The products that sum over tokens take fewer steps.
  lookahead.pace(3 * steps_a_product(tiling, type, queries.count) / 2);

  transpose(queries.of(op.qkv, kQ), scratch + at.q_columns, tiling.tile_stride);
  float* const sums = scratch + at.query_sums;
  const Rows sum_rows = rows_of_sums(tiling, sums, queries.count);
  OnlineSoftmax softmax;
  std::ranges::fill(softmax.largest, -INFINITY);
  std::ranges::fill(softmax.sums, 0.0F);
  for (int64_t block = 0; block < tiling.keys.count; ++block) {
    const Tokens keys = all.block(tiling.keys, block);
    const Products products{
        tiling, {keys.count, queries.count, tiling.tile_stride, tiling.scale, type}, lookahead};
    products.scores(keys.of(op.qkv, kK), scratch + at.q_columns, scratch + at.scores);
    exponentiate_scores(products.tile, scratch + at.scores, softmax);
    if (block > 0) {
      store_rows(sum_rows, softmax.corrections,
                 {sums, DType::kF32, {queries.count, 1, 1, static_cast<int>(tiling.head_stride)}});
    }
    pack(tiling, keys.of(op.qkv, kV), scratch + at.key_rows);
    products.over_keys(scratch + at.scores, scratch + at.key_rows, sums, block > 0);
  }

  float* const log_sums = &op.log_sums[head * all.count + tiling.queries.first(query_block)];
  float inverses[kMostQueries];
  for (int i = 0; i < queries.count; ++i) {
    log_sums[i] = softmax.largest[i] * tiling.scale + std::log(softmax.sums[i]);
    inverses[i] = 1 / softmax.sums[i];
  }
  store_rows(sum_rows, inverses, queries.start_in(op.out));
}

// Stores these queries' dQ, and adds their share to the head's dK and dV.
void backpropagate(const AttentionBackward& op, const Tiling& tiling, int64_t head,
                   int64_t query_block, float* scratch) {
  const Layout at(tiling);
  const DType type = op.qkv.type;
  const Tokens all(tiling, head);
  const Tokens queries = all.block(tiling.queries, query_block);
  Lookahead lookahead;
  look_ahead(tiling, head, query_block, {op.qkv, op.out, op.out_gradient}, lookahead);
  lookahead.pace(4 * steps_a_product(tiling, type, queries.count));

  const Rows q = queries.of(op.qkv, kQ);
  const Rows out_gradient = queries.of(op.out_gradient);
  pack(tiling, q, scratch + at.q_rows);
  pack(tiling, out_gradient, scratch + at.do_rows);
  transpose(q, scratch + at.q_columns, tiling.tile_stride);
  transpose(out_gradient, scratch + at.do_columns, tiling.tile_stride);
  float log_sums[kMostQueries] = {};
  float deltas[kMostQueries] = {};
  std::copy_n(&op.log_sums[head * all.count + tiling.queries.first(query_block)], queries.count,
              log_sums);
  dot_rows(queries.of(op.out), out_gradient, deltas);

  const SoftmaxGradient pass{log_sums, deltas, scratch + at.scores, scratch + at.gradient,
                             scratch + (type == DType::kF32 ? at.gradient : at.gradient_by_key)};
  float* const dq = scratch + at.query_sums;
  for (int64_t block = 0; block < tiling.keys.count; ++block) {
    const Tokens keys = all.block(tiling.keys, block);
    const Products products{
        tiling, {keys.count, queries.count, tiling.tile_stride, tiling.scale, type}, lookahead};
    products.scores(keys.of(op.qkv, kK), scratch + at.q_columns, pass.scores);
    products.scores(keys.of(op.qkv, kV), scratch + at.do_columns, pass.gradient);
    backpropagate_softmax(products.tile, pass);
    float* const key_sums = scratch + tiling.keys.first(block) * tiling.head_stride;
    products.over_queries(pass.scores, scratch + at.do_rows, key_sums + at.dv, query_block > 0);
    products.over_queries(pass.gradient, scratch + at.q_rows, key_sums + at.dk, query_block > 0);
    pack(tiling, keys.of(op.qkv, kK), scratch + at.key_rows);
    products.over_keys(pass.gradient_by_key, scratch + at.key_rows, dq, block > 0);
  }
  store_rows(rows_of_sums(tiling, dq, queries.count), nullptr,
             queries.start_in(op.qkv_gradient, kQ));
}

}  // namespace

void prepare(Workers& workers, const AttentionShape& shape) {
  workers.reserve(0, Layout(Tiling(shape)).floats);
}

void run(Workers& workers, const Attention& op) {
  const Tiling tiling(op.shape);
  workers.for_each(tiling.heads() * tiling.queries.count, [&](int64_t task, float* scratch) {
    attend(op, tiling, task / tiling.queries.count, task % tiling.queries.count, scratch);
  });
}

void run(Workers& workers, const AttentionBackward& op) {
  const Tiling tiling(op.shape);
  const Layout at(tiling);
  workers.for_each(tiling.heads(), [&](int64_t head, float* scratch) {
    for (int64_t block = 0; block < tiling.queries.count; ++block)
      backpropagate(op, tiling, head, block, scratch);
    const Tokens all(tiling, head);
    for (const auto& [part, sums] : {std::pair(kK, at.dk), std::pair(kV, at.dv)}) {
      store_rows(rows_of_sums(tiling, scratch + sums, all.count), nullptr,
                 all.start_in(op.qkv_gradient, part));
    }
  });
}

}  // namespace simclr::cpu
