// How the cells of a table's row give the path of a file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace simclr {

// Such as "{patient_id}/{image_id:05}.png". A doubled brace stands for itself.
struct PathTemplate {
  // Throws InputError with what is expected.
  explicit PathTemplate(std::string_view text);

  // `cells` has one for each field. Empty if a cell is, or is no whole number where its field needs
  // one. With `mends_numbers`, 12.0 is written as 12 in every field.
  std::string fill(const std::vector<std::string_view>& cells, bool mends_numbers) const;

  struct Field {
    std::string before;
    std::string column;
    int digits = -1;  // if not negative, the cell is a whole number, padded with zeros to this many
  };
  std::vector<Field> fields;
  std::string end;
};

// The whole number that an identifier or a fold is, also as 12.0 or 1.20e+01. Nothing where that is
// in doubt: 1.000 may be a thousand, 12e3 hexadecimal, and a spreadsheet's 1.23E+11 has lost
// digits.
std::optional<int64_t> identifying_number(std::string_view text);

}  // namespace simclr
