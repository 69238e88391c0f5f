#pragma once

#include "schedule/lowering.h"

namespace braze {

/// How the lanes of a pack lie in a group's space.
struct Lanes {
  enum class Fit : std::uint8_t {
    along,   // along the last axis, from its start
    window,  // the same, but shifted to the 16-byte grid of `anchor`, with the edges masked
    flat,    // through all the axes, as if they were one
  };

  int count = 1;
  Fit fit = Fit::along;
  Size anchor{};
  int padded_packs = 0;  // if not 0, the last axis counts as this many packs, which neighbouring threads take

  /// The ways that packs can lie in the 16-byte grid.
  int shifts() const { return fit == Fit::window ? count : 1; }
};

/// Numbers the packs that cover some of a group's axes.
class Walk {
 public:
  Walk(const Group& group, std::vector<int> axes, Lanes lanes = {});

  const Size& packs() const { return packs_; }
  /// Sets those axes of `pack` to the pack number `position`, which may be past the end.
  void enter(Pack& pack, const Size& position) const;

 private:
  std::vector<int> axes_;
  Lanes lanes_;
  Shape extents_;
  Size inner_packs_ = 1, packs_ = 1;
};

/// A pack of the same row, with nothing computed yet.
inline Pack within(Pack& row) { return {row.at, row.conditions, row.lanes, &row}; }
inline Pack origin_of(const Group& group) { return {std::vector<Size>(group.axes.size())}; }

/// The accesses that touch a good share of the group's largest footprint, the largest first.
std::vector<Access> major_accesses(const Group& group, Facts& facts);

}  // namespace braze
