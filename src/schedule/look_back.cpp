// Totals form a tree. With a radix of 10, block 325 adds up 3 totals of 100 blocks, 2 of 10 and 5 of one, and block
// 329 publishes a total of 10. So the order of every sum is fixed, and no chain of waits is longer than the tree is
// high. A block waits only for those that took their ticket earlier, which are running or done.
#include "schedule/look_back.h"

#include "base/integers.h"

namespace braze {
namespace {

/// A word holds 32 bits of a total, under a bit that says it is there. It arrives whole, and so needs no fence.
constexpr int kPayloadBits = 32;
/// A smaller radix makes a higher tree, and a larger one more to read.
constexpr int kLeastRadix = 8;

class Totals {
 public:
  Totals(Lowering& l, Team& team, const GpuTiling& tiling, const Term& scan, int columns)
      : l_(l),
        b_(l.b),
        team_(team),
        reductions_{{Reduction::Kind::plain, static_cast<ReduceOp>(scan.function), scan.dtype, {}, {}}},
        dtype_(scan.dtype),
        words_(bytes(dtype_) * 8 > kPayloadBits ? 2 : 1),
        columns_(columns),
        readers_(tiling.threads() / columns),
        radix_(std::max(readers_, kLeastRadix)) {
    Size totals = 0;
    for (std::int64_t span = 1; span == 1 || l.facts.less(span, tiling.splits); span *= radix_) {
      levels_.push_back({span, totals});
      totals = totals + ceil_div(tiling.splits, span);
    }
    first_ = team.tile * totals;
    memory_ = l.scratch(DType::u64, tiling.tiles * totals * words_ * columns, Memory::Use::polled).second;
  }

  /// The last block of each run publishes the run's total too.
  void publish(Reg total, int level = 0) {
    const Reg bits = to_bits(total);
    for (int word = 0; word < words_; ++word) {
      const Reg payload = b_.cast(b_.apply(ScalarOp::shr, {bits, b_.like(bits, word * kPayloadBits)}), DType::u32);
      l_.store(memory_, address(level, own(level), word), {columns_ - 1 - team_.thread},
               b_.apply(ScalarOp::bit_or, {b_.cast(payload, DType::u64), b_.like(bits, 1LL << kPayloadBits)}));
    }
    if (level + 1 == count(levels_)) return;
    l_.when({mod(own(level), radix_) - (radix_ - 1)},
            [&] { publish(b_.apply(reductions_[0].combines_with(), {earlier({level}), total}), level + 1); });
  }

  Reg before_this_block() { return earlier(first_integers(count(levels_))); }

 private:
  struct Level {
    std::int64_t span;  // the blocks that one total covers
    Size start;
  };

  Size own(int level) const { return floor_div(team_.part, levels_[level].span); }

  Size address(int level, const Size& number, int word) const {
    return ((first_ + levels_[level].start + number) * words_ + word) * columns_ + mod(team_.thread, columns_);
  }

  DType carrier() const { return is_float(dtype_) ? (words_ == 2 ? DType::f64 : DType::f32) : integer(); }
  DType integer() const { return words_ == 2 ? DType::u64 : DType::u32; }
  Reg reinterpret(Reg value, DType dtype) {
    return b_.type(value).dtype == dtype ? value : b_.add({Code::bitcast, {dtype}, {value}});
  }
  Reg to_bits(Reg value) { return b_.cast(reinterpret(b_.cast(value, carrier()), integer()), DType::u64); }
  Reg from_bits(Reg bits) { return b_.cast(reinterpret(b_.cast(bits, integer()), carrier()), dtype_); }

  /// Combines the totals that precede this block's own in its run, at each of these levels.
  Reg earlier(const std::vector<int>& levels) {
    std::vector<Reg> addresses, wanted;
    for (const int level : levels) {
      for (int first = 0; first < radix_; first += readers_) {
        const Size digit = first + floor_div(team_.thread, columns_);
        const Size own_digit = mod(own(level), radix_);
        for (int word = 0; word < words_; ++word) {
          addresses.push_back(l_.emit(address(level, own(level) - own_digit + digit, word)));
          wanted.push_back(l_.holds({own_digit - 1 - digit}));
        }
      }
    }
    // One load asks for them all, so that their waits overlap.
    const std::vector<int> lanes = first_integers(count(addresses));
    const Reg mask = b_.pick(wanted, lanes);
    const bool is_scalar = lanes.size() == 1;
    const Reg words = b_.add({Code::load,
                              {DType::u64, count(lanes)},
                              {b_.pick(addresses, lanes), is_scalar ? mask : kNone, is_scalar ? kNone : mask},
                              0,
                              memory_});
    const State nothing = initial_states(l_, reductions_, 1)[0];
    std::vector<States> totals;
    for (int lane = 0; lane < count(lanes); lane += words_) {
      Reg bits = b_.cast(b_.cast(b_.lanes_of(words, lane, 1), DType::u32), DType::u64);
      if (words_ == 2) {
        const Reg high = b_.apply(ScalarOp::shl, {b_.lanes_of(words, lane + 1, 1), b_.like(bits, kPayloadBits)});
        bits = b_.apply(ScalarOp::bit_or, {bits, high});
      }
      totals.push_back({{b_.select(wanted[lane], from_bits(bits), nothing[0])}});
    }
    return team_.combine_columns(reductions_, merge_each(b_, reductions_, totals), columns_)[0][0];
  }

  Lowering& l_;
  Builder& b_;
  Team& team_;
  const Reductions reductions_;
  const DType dtype_;
  const int words_, columns_, readers_, radix_;
  std::vector<Level> levels_;
  Size first_;
  int memory_ = 0;
};

}  // namespace

Reg look_back(Lowering& l, Team& team, const GpuTiling& tiling, const Term& scan, Reg total) {
  // Here each thread has one column, where in the scan it has a pack of them.
  const int lanes = tiling.along_rows ? 1 : tiling.lanes.count;
  const int columns = tiling.slots * lanes;
  const Size pack = team.slot * lanes + lane_of(lanes);
  const Size column = mod(team.thread, columns);
  const auto regroup = [&](Reg value, const Size& from, const Size& speaks, const Size& to, int wanted_lanes) {
    if (lanes == 1) return value;
    const int table = l.shared(scan.dtype, columns);
    l.store(table, from, {speaks}, value);
    l.b.add({Code::barrier});
    return l.load(table, to, {}, wanted_lanes);
  };
  Totals totals(l, team, tiling, scan, columns);
  totals.publish(regroup(total, pack, -team.member, column, 1));
  return regroup(totals.before_this_block(), column, columns - 1 - team.thread, pack, lanes);
}

}  // namespace braze
