#pragma once

#include "reference.h"

namespace braze::fuzz {

/// A graph whose results are the same in any order of summation, and the values of its symbols.
struct Case {
  Graph graph;
  std::vector<std::int64_t> symbols;
};

/// Fewer `steps` give the beginning of the same graph.
Case random_case(std::uint64_t seed, int steps, std::int64_t most_elements);

}  // namespace braze::fuzz
