#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace simclr {

// Millions of short strings, at eight bytes each beyond their letters.
class NameList {
 public:
  void push_back(std::string_view name) {
    letters_ += name;
    ends_.push_back(letters_.size());
  }
  void shrink_to_fit() {
    letters_.shrink_to_fit();
    ends_.shrink_to_fit();
  }

  int64_t size() const { return std::ssize(ends_); }
  std::string_view operator[](int64_t index) const {
    const size_t start = index == 0 ? 0 : ends_[index - 1];
    return std::string_view(letters_).substr(start, ends_[index] - start);
  }

 private:
  std::string letters_;
  std::vector<size_t> ends_;
};

}  // namespace simclr
