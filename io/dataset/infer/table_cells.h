// Where a table's cells end.
#pragma once

#include "io/dataset/labels/cell_table.h"

namespace simclr {

// By its extension.
void refuse_spreadsheet(const std::string& path);

// Without a byte-order mark. Refuses what is not UTF-8 text.
std::string_view checked_table_text(std::string_view text, const std::string& where);

// Cut at the first of tab, semicolon, comma and bar that splits most rows, or else at blanks where
// they part columns. One line with a label for each of the `images` becomes a column. `wanted` is
// the column that was asked for, if any.
CellTable split_into_cells(std::string_view text, const std::string& wanted, int64_t images);

// Cut at spaces, or at the gaps between columns that are lined up.
CellTable split_at_blanks(std::string_view text);

}  // namespace simclr
