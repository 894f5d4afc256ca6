// Each symbol's place depends on the length of the one before, so the time is that of one chain:
// shift, look up, shift. Refilling the window and extracting the value stay off that chain, and
// have no branches.
#include "io/image/huffman_scan.h"

#include <algorithm>
#include <utility>

#include "io/image/jpeg_bits.h"

namespace simclr {
namespace {

// An MCU cannot read further than this: a symbol has at most 31 bits, and a refill looks ahead.
constexpr int kScanPadding = D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 32;

// A run or an end of block may go past the last coefficient, and then stands for it, as in libjpeg.
constexpr std::array<uint8_t, 2 * DCTSIZE2> kFromZigzag = [] {
  std::array<uint8_t, 2 * DCTSIZE2> places{};
  places.fill(DCTSIZE2 - 1);
  int next = 0;
  for (int diagonal = 0; diagonal < 2 * DCTSIZE - 1; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int row = diagonal % 2 == 1 ? step : diagonal - step;
      const int column = diagonal - row;
      if (row < DCTSIZE && column < DCTSIZE) places[next++] = row * DCTSIZE + column;
    }
  }
  return places;
}();

}  // namespace

void HuffmanScan::Table::build(const JHUFF_TBL& source, bool is_dc) {
  Symbol* next = by_prefix.data();
  int code = 0;
  int index = 0;
  for (int length = 1; length <= 16; ++length, code *= 2) {
    offset[length] = index - code;
    for (int i = 0; i < source.bits[length]; ++i, ++code, ++index) {
      const int run = source.huffval[index] / 16;
      const int size = source.huffval[index] % 16;
      const bool ends_block = !is_dc && size == 0 && run != 15;
      in_order[index] = {static_cast<uint8_t>(length + size),
                         static_cast<uint8_t>(ends_block ? DCTSIZE2 : run + 1),
                         static_cast<uint16_t>((1 << size) - 1)};
      if (length <= kLookupBits) {
        next = std::fill_n(next, 1 << (kLookupBits - length), Symbol(in_order[index]));
      }
    }
    end[length] = code;
  }
  std::fill(next, by_prefix.data() + by_prefix.size(), Symbol{});
}

const HuffmanScan::Symbol* HuffmanScan::Table::find_long(uint64_t window) const {
  for (int length = kLookupBits + 1; length <= 16; ++length) {
    const auto code = static_cast<int>(window >> (64 - length));
    if (code < end[length]) return &in_order[code + offset[length]];
  }
  static constexpr Symbol kInvalid{.advance = DCTSIZE2};
  return &kInvalid;
}

HuffmanScan::HuffmanScan(const jpeg_decompress_struct& state, std::string_view bytes) {
  bool has_dc[NUM_HUFF_TBLS] = {};
  bool has_ac[NUM_HUFF_TBLS] = {};
  for (int component = 0; component < state.comps_in_scan; ++component) {
    const int dc = state.cur_comp_info[component]->dc_tbl_no;
    const int ac = state.cur_comp_info[component]->ac_tbl_no;
    if (!std::exchange(has_dc[dc], true)) dc_tables_[dc].build(*state.dc_huff_tbl_ptrs[dc], true);
    if (!std::exchange(has_ac[ac], true)) ac_tables_[ac].build(*state.ac_huff_tbl_ptrs[ac], false);
    blocks_.insert(blocks_.end(), state.cur_comp_info[component]->MCU_blocks,
                   {&dc_tables_[dc], &ac_tables_[ac], component});
  }

  data_bits_ = 8 * take_unstuffed(bytes, kScanPadding, data_);
}

void HuffmanScan::decode_mcu(JBLOCKROW* blocks) {
  if (damaged_) return;
  BitWindow window(data_.data(), position_);
  JBLOCK unused;
  for (const Block& block : blocks_) {
    JCOEF* coefficients = blocks != nullptr ? **blocks++ : unused;
    int64_t place = -1;
    const auto decode = [&](const Table& table) __attribute__((always_inline)) {
      // At least 25 bits are left, so the lookup need not wait for the refill.
      const Symbol* found = &table.by_prefix[window.bits() >> (64 - kLookupBits)];
      if (found->bits == 0) [[unlikely]] {
        found = table.find_long(window.bits());
        damaged_ |= found->bits == 0;
      }
      window.refill();
      const int mask = found->mask;
      const int value = window.take(found->bits) & mask;
      place += found->advance;
      // The lower half of the values stands for the negative ones.
      return value - (mask & (2 * value - mask) >> 31);
    };
    coefficients[0] = last_dc_[block.component] += decode(*block.dc);
    const Table& ac = *block.ac;
    while (place < DCTSIZE2 - 1) {
      const int value = decode(ac);
      coefficients[kFromZigzag[place]] = value;
    }
  }
  position_ = window.position(data_.data());
  damaged_ |= position_ > data_bits_;
}

}  // namespace simclr
