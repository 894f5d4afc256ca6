// The one way in which a value is turned into bytes for another rank, and back.
#pragma once

#include <cstddef>
#include <ranges>
#include <span>
#include <tuple>
#include <type_traits>

namespace simclr {

// Calls transfer(bytes) on each flat piece of `value`, in a fixed order. The sender's `transfer`
// reads them and the receiver's fills them, so containers take their length as it arrives.
//
// A value is trivially copyable and holds no pointer, or is a string, a vector or a tuple of
// values, or has a member fields() that ties all of its own.
template <class T, class Transfer>
void serialize(T& value, const Transfer& transfer) {
  static_assert(!std::is_pointer_v<T> && !std::ranges::view<T>, "an address means nothing there");
  if constexpr (std::is_trivially_copyable_v<T>) {
    transfer(std::span<std::byte>(std::as_writable_bytes(std::span(&value, 1))));
  } else if constexpr (std::ranges::contiguous_range<T>) {
    size_t length = value.size();
    serialize(length, transfer);
    value.resize(length);
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      transfer(std::as_writable_bytes(std::span(value)));
    } else {
      for (auto& element : value) serialize(element, transfer);
    }
  } else if constexpr (requires { value.fields(); }) {
    std::apply([&](auto&... field) { (serialize(field, transfer), ...); }, value.fields());
  } else {
    std::apply([&](auto&... field) { (serialize(field, transfer), ...); }, value);
  }
}

}  // namespace simclr
