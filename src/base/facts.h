#pragma once

#include <unordered_map>
#include <unordered_set>

#include "base/containers.h"
#include "base/index.h"

namespace braze {

/// The claim that a size lies in [low, high].
struct Fact {
  Size size;
  std::int64_t low, high;
};

bool all_hold(std::span<const Fact> facts, std::span<const std::int64_t> symbols);

/// Answers the compiler's questions about the sizes of one call, and records the answers.
/// The compiler learns sizes in no other way, so its result suits every call that gives the same answers.
class Facts {
 public:
  explicit Facts(std::vector<std::int64_t> symbols = {}) : symbols_(std::move(symbols)) {}

  bool less(const Size& a, const Size& b);
  bool equal(const Size& a, const Size& b);
  bool divisible(const Size& size, std::int64_t divisor) { return equal(mod(size, divisor), 0); }
  /// The size class: an upper bound that is less than twice `size`, and exact for a constant.
  /// Each of `finer` bits doubles the number of classes, and halves the slack.
  std::int64_t ceiling(const Size& size, int finer = 0);
  /// The exact value, which every later call must then share.
  std::int64_t fix(const Size& size);
  /// Looks for divisions of a symbol in `size` that come out even.
  void note_even_divisions(const Size& size);
  /// From now on `settle` gives this symbol its value.
  void pin(int symbol) { pinned_.insert(symbol); }
  /// `size` in the simplest form that the facts allow: a symbol below 2 is its value, one that
  /// divides evenly by 4 is 4 * (s / 4), and a minimum or maximum is the side that wins.
  Size settle(const Size& size);

  const std::vector<Fact>& recorded() const { return recorded_; }

 private:
  Size settle(const Atom& atom);
  void record(const Size& size, std::int64_t low, std::int64_t high);

  std::vector<std::int64_t> symbols_;
  std::unordered_map<int, std::int64_t> divisors_;
  std::unordered_set<int> pinned_;
  std::vector<Fact> recorded_;
  std::unordered_map<Size, int, boost::hash<Size>> positions_;
};

}  // namespace braze
