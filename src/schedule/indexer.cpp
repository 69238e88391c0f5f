#include "schedule/indexer.h"

#include <numeric>

#include "base/integers.h"

namespace braze {
namespace {

constexpr int kLane = 0;
/// Up to this stride, wide loads that skip elements beat one load for each lane.
constexpr std::int64_t kMostSkippingStride = 4;

DType as_unsigned(DType dtype) { return dtype == DType::i32 ? DType::u32 : DType::u64; }

}  // namespace

Size lane_of(int lanes) { return variable(kLane, lanes); }
Size at_lane(const Size& index, const Size& lane) { return substitute_variable(index, kLane, lane); }

Size Indexer::bind(Reg value, const Size& extent) {
  return variable(intern(variables_, b.cast(value, index_dtype)), extent);
}

Reg Indexer::argument(const ScalarArgument& source, DType dtype) {
  using Kind = ScalarArgument::Kind;
  const int position = intern(scalars, source);
  if (position == count(b.kernel.scalars))
    b.kernel.scalars.push_back(source.kind == Kind::size || source.kind == Kind::is_followed ? DType::i64 : dtype);
  return b.cast(b.add({Code::parameter, {b.kernel.scalars[position]}, {}, position}), dtype);
}

Reg Indexer::emit(const Atom& atom) {
  if (atom.is_leaf())
    return atom.id == kLane ? b.add({Code::ramp, {index_dtype, static_cast<int>(atom.left.offset())}})
                            : variables_[atom.id];
  if (const std::optional<Size> left_in_row = lanes_left_in_row(atom)) {
    // One division serves all the lanes, since they lie in at most two rows.
    const Reg is_in_next = b.apply(ScalarOp::le, {emit(*left_in_row), emit(atom.left - at_lane(atom.left, 0))});
    return b.apply(ScalarOp::add,
                   {emit(floor_div(at_lane(atom.left, 0), atom.right)), b.cast(is_in_next, index_dtype)});
  }
  const Reg left = emit(atom.left);
  const Reg right = emit(atom.right);
  if (atom.kind != Atom::Kind::floor_div)
    return b.apply(atom.kind == Atom::Kind::min ? ScalarOp::min : ScalarOp::max, {left, right});
  const auto divide = [&](Reg value) {
    return b.cast(
        b.apply(ScalarOp::div, {b.cast(value, as_unsigned(index_dtype)), b.cast(right, as_unsigned(index_dtype))}),
        index_dtype);
  };
  if (provably_nonnegative(atom.left)) return divide(left);
  // For negative n, floor(n / d) is ~(~n / d).
  const Reg sign = b.apply(ScalarOp::shr, {left, b.like(left, 8 * bytes(index_dtype) - 1)});
  return b.apply(ScalarOp::bit_xor, {divide(b.apply(ScalarOp::bit_xor, {left, sign})), sign});
}

Reg Indexer::emit(const Size& index) {
  // Scalars are summed before vectors, and the constant late, so that neighbouring accesses share their work.
  std::array<Reg, 2> sums{b.number(0, index_dtype), b.number(0, index_dtype)};
  for (const Monomial& monomial : index.monomials()) {
    Size fixed = 1;
    Reg term = b.number(1, index_dtype);
    for (const AtomPtr& atom : monomial.factors) {
      if (atom->varies) term = b.apply(ScalarOp::mul, {term, emit(*atom)});
      else fixed = fixed * as_size(atom);
    }
    Reg scale = b.number(monomial.coefficient, index_dtype);
    if (fixed != 1) scale = b.apply(ScalarOp::mul, {argument({fixed}, index_dtype), scale});
    Reg& sum = sums.at(b.type(term).lanes > 1 ? 1 : 0);
    sum = b.apply(ScalarOp::add, {sum, b.apply(ScalarOp::mul, {term, scale})});
  }
  return b.apply(ScalarOp::add, {b.apply(ScalarOp::add, {sums[0], b.number(index.offset(), index_dtype)}), sums[1]});
}

bool Indexer::differs_by_lane(const Size& index) const {
  bool differs = false;
  for_each_atom(index, [&](const Atom& atom) {
    differs |= atom.kind == Atom::Kind::variable && (atom.id == kLane || b.type(variables_[atom.id]).lanes > 1);
  });
  return differs;
}

std::optional<Size> Indexer::lane_stride(const Size& index) const {
  std::optional<Size> stride = stride_of(index, kLane);
  return stride && !differs_by_lane(at_lane(index, 0)) ? stride : std::nullopt;
}

Reg Indexer::compare_lanes(ScalarOp op, const Size& offsets, Reg value) {
  constexpr std::int64_t kFar = 1 << 30;
  const Reg lanes = emit(offsets);
  if (index_dtype == DType::i32 || b.type(lanes).lanes == 1 || !provably_within(offsets + kFar / 2, kFar))
    return b.apply(op, {lanes, value});
  const Reg near = b.apply(ScalarOp::min, {b.apply(ScalarOp::max, {value, b.like(value, -kFar)}), b.like(value, kFar)});
  return b.apply(op, {b.cast(lanes, DType::i32), b.cast(near, DType::i32)});
}

Reg Indexer::holds(const std::vector<Size>& conditions) {
  std::array<Reg, 2> all{kNone, kNone};
  for (Size condition : conditions) {
    if (provably_nonnegative(condition)) continue;
    // 8 * p + lane - 64 has the sign of p - 8 in all eight lanes.
    for (const Monomial& monomial : condition.monomials()) {
      const Atom& atom = *monomial.factors.back();
      if (atom.kind != Atom::Kind::variable || atom.id != kLane) continue;
      if (const Size coarse = floor_div(condition, atom.left); !differs_by_lane(coarse)) condition = coarse;
      break;
    }
    // Comparing the lane's part with the rest saves an addition in each lane.
    const Size uniform = lane_stride(condition) ? at_lane(condition, 0) : Size(condition.offset());
    const Reg test = compare_lanes(ScalarOp::le, uniform - condition, emit(uniform));
    Reg& conjunction = all.at(b.type(test).lanes > 1 ? 1 : 0);
    conjunction = b.both(conjunction, test);
  }
  return b.both(all[0], all[1]);
}

void Indexer::loop(const Size& count, const std::function<void(const Size&)>& body) { loop(count, count, body); }

void Indexer::loop(const Size& count, const Size& limit, const std::function<void(const Size&)>& body) {
  if (count == 1) body(0);
  else if (count != 0) b.loop(emit(count), [&](Reg round) { body(bind(round, limit)); });
}

std::optional<std::vector<Size>> Indexer::at_ends(const std::vector<Size>& conditions, const Size& first,
                                                  const Size& last, bool worst) const {
  std::vector<Size> ends;
  for (const Size& condition : conditions) {
    const std::optional<Size> stride = lane_stride(condition);
    if (!stride || !stride->is_constant()) return std::nullopt;
    ends.push_back(at_lane(condition, (stride->offset() > 0) == worst ? first : last));
  }
  return ends;
}

Reg Indexer::access(Code code, int memory, int lanes, const Size& address, Reg guard, Reg mask, Reg value, Reg peer) {
  // A small constant goes into the instruction, so that neighbouring accesses share one address.
  constexpr std::int64_t kMostOffset = 1 << 19;
  const std::int64_t offset = std::abs(address.offset()) < kMostOffset ? address.offset() : 0;
  std::vector<Reg> operands{emit(address - offset), guard, mask};
  if (code == Code::store) operands.insert(operands.end(), {value, peer});
  return b.add({code, {b.kernel.memories[memory].dtype, lanes}, std::move(operands), offset, memory});
}

Reg Indexer::access_each_lane(Code code, int memory, int lanes, const Size& address,
                              const std::vector<Size>& conditions, Reg value, Reg peer) {
  const Reg valid = holds(conditions);
  const bool is_mask = valid != kNone && b.type(valid).lanes > 1;
  const bool is_consecutive = !device.is_gpu && lane_stride(address) == Size(1);
  // On a CPU, consecutive lanes need no alignment and take a mask. Anything else is a gather or a scatter.
  const Size index = is_consecutive ? at_lane(address, 0)
                                    : bind(b.splat(emit(address), lanes), std::numeric_limits<std::int32_t>::max());
  return access(code, memory, lanes, index, is_mask ? kNone : valid, is_mask ? valid : kNone, value, peer);
}

/// For (x + lane) / n, with n no less than the lanes: how many lanes it takes to reach the next quotient.
std::optional<Size> Indexer::lanes_left_in_row(const Atom& atom) const {
  if (atom.kind != Atom::Kind::floor_div || lane_stride(atom.left) != Size(1)) return std::nullopt;
  const Size start = at_lane(atom.left, 0);
  if (facts.less(atom.right, bounds(atom.left - start).value().high)) return std::nullopt;
  return atom.right - mod(start, atom.right);
}

/// The same for an address that depends on the lane through one such quotient alone.
std::optional<Size> Indexer::lanes_left_in_row(const Size& address) const {
  std::vector<std::optional<Size>> answers;
  for (const Monomial& monomial : address.monomials()) {
    for (const AtomPtr& atom : monomial.factors) {
      if (differs_by_lane(as_size(atom))) add_once(answers, lanes_left_in_row(*atom));
    }
  }
  return answers.size() == 1 ? answers[0] : std::nullopt;
}

Reg Indexer::load(int memory, const Size& address, const std::vector<Size>& conditions, int lanes) {
  const std::optional<Size> stride = lane_stride(address);
  const std::optional<std::vector<Size>> any_lane = at_ends(conditions, 0, lanes - 1, false);
  if (stride == Size(0) && any_lane) return access(Code::load, memory, 1, address, holds(*any_lane), kNone);
  if (device.is_gpu && stride && any_lane) return load_in_pieces(memory, address, *stride, conditions, lanes);
  if (stride && stride != Size(1) && is_near(*stride) && any_lane && b.kernel.memories[memory].use == Memory::Use::read)
    return load_span(memory, address, static_cast<int>(stride->offset()), conditions, lanes);
  if (const std::optional<Size> left_in_row = any_lane ? lanes_left_in_row(address) : std::nullopt) {
    // The lanes lie in at most two rows, and each row has one value.
    const Size left = bind(emit(*left_in_row), std::numeric_limits<std::int32_t>::max());
    std::vector<Size> reaches_next = at_ends(conditions, left, lanes - 1, false).value();
    reaches_next.push_back(lanes - 1 - left);
    const Reg own = access(Code::load, memory, 1, at_lane(address, 0),
                           holds(at_ends(conditions, 0, left - 1, false).value()), kNone);
    return b.select(holds({lane_of(lanes) - left}),
                    access(Code::load, memory, 1, at_lane(address, lanes - 1), holds(reaches_next), kNone), own);
  }
  if (stride != Size(-1) || !any_lane)
    return access_each_lane(Code::load, memory, lanes, address, conditions, kNone, kNone);
  const auto mirrored = [&](const Size& index) { return at_lane(index, lanes - 1 - lane_of(lanes)); };
  return b.pick({load(memory, mirrored(address), map(conditions, mirrored), lanes)},
                map(first_integers(lanes), [&](int lane) { return lanes - 1 - lane; }));
}

/// Loads the aligned pieces that hold a lane, and picks the lanes out of them. This covers
/// consecutive, reversed, shifted and slightly strided lanes alike.
Reg Indexer::load_in_pieces(int memory, const Size& address, const Size& stride, const std::vector<Size>& conditions,
                            int lanes) {
  const Memory target = b.kernel.memories[memory];
  const Size start = at_lane(address, 0);
  const Size aligned = start - start.offset();
  std::int64_t width = 1;
  if (stride.is_constant() && std::abs(stride.offset()) <= kMostSkippingStride) {
    const int span = power_above(lanes * std::abs(stride.offset()));
    width = std::gcd(
        std::gcd(common_factor(target.use == Memory::Use::read ? aligned : start), kGranule / bytes(target.dtype)),
        span);
    if (target.use != Memory::Use::read && stride != 1) width = 1;  // its neighbours may be another thread's
  }
  const int element_bytes = bytes(target.dtype);
  if (target.use == Memory::Use::read && stride == 1 && lanes * element_bytes == kGranule && lanes >= 4 * width) {
    return load_shifted(memory, start, conditions, lanes);
  }
  const auto piece_of = [&](int lane) { return floor_div(start.offset() + stride * lane, width); };
  std::vector<Reg> pieces;
  std::vector<int> picked;
  int loaded = 0;
  for (int first = 0, last = 0; first < lanes; first = ++last) {
    while (last + 1 < lanes && piece_of(last + 1) == piece_of(first)) ++last;
    const Reg guard = holds(at_ends(conditions, first, last, false).value());
    const int piece_lanes = first == last ? 1 : static_cast<int>(width);
    const Size piece_start = first == last ? start + stride * first : aligned + piece_of(first) * width;
    const Reg wanted =
        target.use == Memory::Use::read || first == last ? kNone : holds(map(conditions, [&](const Size& condition) {
          return at_lane(condition, first + lane_of(piece_lanes));
        }));
    pieces.push_back(access(Code::load, memory, piece_lanes, piece_start, guard, wanted == guard ? kNone : wanted));
    for (int lane = first; lane <= last; ++lane)
      picked.push_back(loaded + static_cast<int>((start + stride * lane - piece_start).offset()));
    loaded += piece_lanes;
  }
  return b.pick(pieces, picked);
}

/// Loads all from the first lane's element to the last one's: what lies between two valid lanes is valid too.
/// The vectors start on a grid, so that the loads of interleaved values share all but their ends.
Reg Indexer::load_span(int memory, const Size& address, int stride, const std::vector<Size>& conditions, int lanes) {
  const auto skipped = static_cast<int>(mod(address.offset(), stride).offset());
  const int last = (lanes - 1) * stride;
  std::vector<Reg> pieces;
  for (int first = -skipped; first <= last; first += lanes) {
    const Size element = first + lane_of(lanes);
    std::vector<Size> inside = map(conditions, [&](const Size& condition) {
      return at_lane(condition, 0) * stride + lane_stride(condition).value() * element;
    });
    inside.insert(inside.end(), {element, last - element});
    pieces.push_back(load(memory, at_lane(address, 0) + element, inside, lanes));
  }
  return b.pick(pieces, map(first_integers(lanes), [&](int lane) { return skipped + lane * stride; }));
}

/// Lanes whose alignment is known only at run time: loads the two aligned packs around them, and shifts.
Reg Indexer::load_shifted(int memory, const Size& start, const std::vector<Size>& conditions, int lanes) {
  const Size shift = bind(emit(mod(start, lanes)), lanes);
  const Size low = floor_div(start, lanes) * lanes;
  std::vector<Size> needs_high = at_ends(conditions, lanes - shift, lanes - 1, false).value();
  needs_high.push_back(shift - 1);
  std::vector<Reg> window{
      access(Code::load, memory, lanes, low, holds(at_ends(conditions, 0, lanes - 1 - shift, false).value()), kNone),
      access(Code::load, memory, lanes, low + lanes, holds(needs_high), kNone)};
  for (int step = lanes / 2; step > 0; step /= 2) {
    const auto from = [&](int first) {
      return b.pick(window,
                    map(first_integers(step == 1 ? lanes : lanes + step), [&](int lane) { return first + lane; }));
    };
    const Reg moves = b.apply(ScalarOp::bit_and, {emit(shift), b.number(step, index_dtype)});
    window = {b.select(b.cast(moves, DType::boolean), from(step), from(0))};
  }
  return window[0];
}

void Indexer::store(int memory, const Size& address, const std::vector<Size>& conditions, Reg value, Reg peer) {
  const int lanes = b.type(value).lanes;
  const std::optional<Size> stride = lane_stride(address);
  if (lanes == 1) access(Code::store, memory, 1, address, holds(conditions), kNone, value, peer);
  else if (device.is_gpu && stride && at_ends(conditions, 0, 0, true))
    store_in_pieces(memory, address, *stride, conditions, value, peer);
  else access_each_lane(Code::store, memory, lanes, address, conditions, value, peer);
}

void Indexer::store_in_pieces(int memory, const Size& address, const Size& stride, const std::vector<Size>& conditions,
                              Reg value, Reg peer) {
  const int lanes = b.type(value).lanes;
  const Size start = at_lane(address, 0);
  const int width =
      stride == 1
          ? static_cast<int>(std::gcd(std::gcd(common_factor(start), kGranule / bytes(b.type(value).dtype)), lanes))
          : 1;
  const auto store_piece = [&](int first, int piece_lanes) {
    const Reg whole = holds(at_ends(conditions, first, first + piece_lanes - 1, true).value());
    access(Code::store, memory, piece_lanes, start + stride * first, whole, kNone,
           b.lanes_of(value, first, piece_lanes), peer);
    return whole;
  };
  const Reg valid = holds(conditions);
  for (int first = 0; first < lanes; first += width) {
    const Reg whole = store_piece(first, width);
    if (width == 1 || valid == kNone || b.type(valid).lanes == 1) continue;
    // A piece on the edge of a row goes element by element.
    const Reg touched = holds(at_ends(conditions, first, first + width - 1, false).value());
    if (whole == kNone) continue;
    b.branch(b.both(touched, b.apply(ScalarOp::bit_not, {whole})), [&] {
      for (int lane = first; lane < first + width; ++lane) store_piece(lane, 1);
    });
  }
}

void Indexer::prefetch(int memory, const Size& address, const std::vector<Size>& conditions) {
  const Size start = at_lane(address, 0);
  if (const auto first_lane = at_ends(conditions, 0, 0, true); first_lane && !differs_by_lane(start)) {
    access(Code::prefetch, memory, 1, start, holds(*first_lane), kNone);
  }
}

}  // namespace braze
