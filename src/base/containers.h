#pragma once

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <iterator>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

namespace braze {

template <typename Range>
int count(const Range& range) {
  return static_cast<int>(std::size(range));
}

template <typename Range, typename Item>
bool contains(const Range& range, const Item& item) {
  return std::ranges::find(range, item) != std::ranges::end(range);
}

template <typename Item>
void add_once(std::vector<Item>& items, const Item& item) {
  if (!contains(items, item)) items.push_back(item);
}

/// The position of `item`, which is appended if it is new.
template <typename Item>
int intern(std::vector<Item>& items, const Item& item) {
  const auto position = std::ranges::find(items, item) - items.begin();
  if (position == std::ssize(items)) items.push_back(item);
  return static_cast<int>(position);
}

template <typename Range, typename Function>
auto map(const Range& range, const Function& function) {
  std::vector<std::decay_t<decltype(function(*std::begin(range)))>> results;
  results.reserve(std::size(range));
  for (const auto& item : range) results.push_back(function(item));
  return results;
}

inline std::vector<int> first_integers(int how_many) {
  std::vector<int> integers(how_many);
  for (int i = 0; i < how_many; ++i) integers[i] = i;
  return integers;
}

template <typename... Items>
std::size_t hash_all(const Items&... items) {
  std::size_t seed = 0;
  (boost::hash_combine(seed, items), ...);
  return seed;
}

}  // namespace braze
