// A transformer's operations as plain loops in double, written from their definitions.
#pragma once

#include "tests/reference/reference.h"

namespace simclr::reference {

// ---- Linear layers ----

Values linear(const Values& x, const Values& weights, const Values& bias);
Values gelu(Values values);
Values gelu_derivative(Values values);
// An empty scale is 1.
Values scaled_branch(Shape shape, Values values, const Values& layer_scale,
                     const Values& drop_path);

// ---- Layer normalisation ----

// One entry per row.
struct RowMoments {
  Values means;
  Values inverse_stddevs;
};
RowMoments row_moments(const Values& x, int width, double epsilon);
Values standardized(Values x, const RowMoments& moments);
Values layer_norm(const Values& x, const RowMoments& moments, const Values& weight,
                  const Values& bias);
Values layer_norm_input_gradient(const Values& x, const RowMoments& moments, const Values& weight,
                                 const Values& dy);

// ---- Attention ----
// Rows are [views, tokens, heads, head_size], and matrices are [views, heads, tokens, tokens].

struct Qkv {
  Values q;
  Values k;
  Values v;
};
Qkv split_qkv(const AttentionShape& shape, const Values& qkv);
// For each head: a b^T, matrix rows, and matrix^T rows.
Values row_products(const AttentionShape& shape, const Values& a, const Values& b);
Values mix_rows(const AttentionShape& shape, const Values& matrix, const Values& rows);
Values mix_rows_transposed(const AttentionShape& shape, const Values& matrix, const Values& rows);

struct Attended {
  Values probabilities;
  Values log_sums;
  Values out;
};
Attended attention(const AttentionShape& shape, const Qkv& qkv);
// With respect to q k^T, before it is scaled.
Values score_gradient(const AttentionShape& shape, const Qkv& qkv, const Values& out_gradient);
Qkv attention_gradient(const AttentionShape& shape, const Qkv& qkv, const Values& out_gradient);

// ---- Tokens ----

Values patchify(Shape shape, const Values& views, int channels, int patch_size);
// `prefix` is the class token and the registers, and there is a position for every token.
Values embed_tokens(Shape patches_shape, const Values& patches, const Values& prefix,
                    const Values& positions);
// The tokens of each view that are in the range.
Values select_tokens(Shape shape, const Values& tokens, TokenRange range);
Values resize_axis(Shape shape, const Values& in, const Values& weights);
Values pool_tokens(Shape shape, const Values& tokens, TokenRange range);
Values pool_tokens_gradient(Shape shape, const Values& pooled_gradient, TokenRange range);
Values drop_path_scales(const std::vector<uint64_t>& keys, const Values& rates);

}  // namespace simclr::reference
