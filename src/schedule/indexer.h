#pragma once

#include "base/index.h"
#include "kernel/builder.h"
#include "schedule/schedule.h"

namespace braze {

/// The position within a vector of `lanes`, as a variable of index maps.
Size lane_of(int lanes);
Size at_lane(const Size& index, const Size& lane);

/// Whether a CPU loads lanes that are this far apart as whole vectors, and shuffles them.
inline bool is_near(const Size& stride) {
  constexpr int kMostNearStride = 9;  // beyond it, a gather moves less
  return stride.is_constant() && stride.offset() > 0 && stride.offset() <= kMostNearStride;
}

/// Turns index maps into instructions: arithmetic, conditions, loops and memory accesses.
/// A condition is an index map that must be at least 0.
class Indexer {
 public:
  Indexer(const Device& device, Facts& facts, DType index_dtype)
      : device(device), facts(facts), b(device), index_dtype(index_dtype) {}

  /// A variable that stands for `value`, which lies in [0, extent).
  Size bind(Reg value, const Size& extent);
  Reg emit(const Size& index);
  Reg argument(const ScalarArgument& source, DType dtype);

  /// `op` of small offsets that differ by lane and a value, in 32 bits where that saves half of the work.
  Reg compare_lanes(ScalarOp op, const Size& offsets, Reg value);
  /// Whether all the conditions hold, in each lane; kNone if they always do.
  Reg holds(const std::vector<Size>& conditions);
  void loop(const Size& count, const std::function<void(const Size&)>& body);
  /// The same with a count that varies, up to `limit`.
  void loop(const Size& count, const Size& limit, const std::function<void(const Size&)>& body);
  /// Conditions that are the same in all lanes, and hold if those of a pack hold in some lane.
  std::vector<Size> in_any_lane(const std::vector<Size>& conditions, int lanes) const {
    return at_ends(conditions, 0, lanes - 1, false).value();
  }
  /// The step of `index` from lane to lane, if it is the same throughout.
  std::optional<Size> lane_stride(const Size& index) const;
  void when(const std::vector<Size>& conditions, const std::function<void()>& body) {
    b.branch(holds(conditions), body);
  }

  /// The accesses are as wide as the address allows. A load that is the same in every lane gives a scalar.
  Reg load(int memory, const Size& address, const std::vector<Size>& conditions, int lanes);
  void store(int memory, const Size& address, const std::vector<Size>& conditions, Reg value, Reg peer = kNone);
  void prefetch(int memory, const Size& address, const std::vector<Size>& conditions);
  int shared(DType dtype, std::int64_t elements) { return b.memory({Memory::Use::shared, dtype, elements}); }

  const Device& device;
  Facts& facts;
  Builder b;
  const DType index_dtype;
  std::vector<ScalarArgument> scalars;

 private:
  Reg emit(const Atom& atom);
  bool differs_by_lane(const Size& index) const;
  /// Each condition at the lane in [first, last] that favours it, or with `worst` at the one that does not.
  std::optional<std::vector<Size>> at_ends(const std::vector<Size>& conditions, const Size& first, const Size& last,
                                           bool worst) const;
  std::optional<Size> lanes_left_in_row(const Atom& atom) const;
  std::optional<Size> lanes_left_in_row(const Size& address) const;
  Reg access(Code code, int memory, int lanes, const Size& address, Reg guard, Reg mask, Reg value = kNone,
             Reg peer = kNone);
  Reg access_each_lane(Code code, int memory, int lanes, const Size& address, const std::vector<Size>& conditions,
                       Reg value, Reg peer);
  Reg load_in_pieces(int memory, const Size& address, const Size& stride, const std::vector<Size>& conditions,
                     int lanes);
  Reg load_span(int memory, const Size& address, int stride, const std::vector<Size>& conditions, int lanes);
  Reg load_shifted(int memory, const Size& start, const std::vector<Size>& conditions, int lanes);
  void store_in_pieces(int memory, const Size& address, const Size& stride, const std::vector<Size>& conditions,
                       Reg value, Reg peer);

  std::vector<Reg> variables_{kNone};  // the lane comes first
};

}  // namespace braze
