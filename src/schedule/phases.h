#pragma once

#include "schedule/states.h"

namespace braze {

/// One pass along the reduced axes.
struct Sweep {
  std::vector<Reduction> reductions;
  std::vector<TermId> column_sums;  // the reductions across rows that it adds to
  std::vector<int> stores;
  std::vector<TermId> keeps;  // computed here, and held for later sweeps
  std::vector<TermId> roots;
};

/// When each part of a group runs. A softmax takes three sweeps, or two if its max and its sum are paired.
struct Phases {
  std::vector<Sweep> sweeps;
  std::vector<int> row_stores;
  int held_bytes = 0;  // for each element
  int column_sums = 0;
};

/// With `pair`, a variance shares the sweep of its mean, and a sum of exponentials that of its max.
Phases make_phases(const Group& group, bool pair);

}  // namespace braze
