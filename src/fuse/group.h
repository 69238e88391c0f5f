// A group is one loop nest: its axes, a graph of scalar terms over them, and its stores.
#pragma once

#include <unordered_map>

#include "base/facts.h"
#include "base/scalar.h"
#include "braze/graph.h"

namespace braze {

using BufferId = int;
using TermId = int;

struct Buffer {
  TensorType type;
  Shape strides{};
  Size offset{};  // elements past the 16-byte boundary that its address is rounded down to
  NodeId node = -1;
  bool is_input = false;
  bool has_disjoint_writers = false;
};

struct Axis {
  Size extent;
  bool reduced = false;
};

struct Term {
  enum class Kind : std::uint8_t {
    constant,
    index,     // `index` as a value
    test,      // whether `index` is at least 0
    load,      // from `buffer` at `index`
    argument,  // the host reads the 0-dim `buffer`, and passes it by value
    apply,
    cast,
    bitcast,
    random,  // word `index` of the stream `function`, for the key in its operand
    check,   // its operand, once that is known to be below `index`, or for a divisor not zero
    reduce,  // argmax and argmin have the position as a second operand
    scan,
  };

  Kind kind = Kind::constant;
  DType dtype = DType::f32;
  std::vector<TermId> operands{};
  int function = 0;  // a ScalarOp, a ReduceOp or a Fault
  Size index{};
  std::vector<Size> guards{};  // a load or a check happens only where all of these are at least 0
  BufferId buffer = -1;
  Scalar constant{};
  bool across = false;       // a reduction over the kept axes instead of the reduced ones
  bool ignores_nan = false;  // a max or min whose answer to a NaN nobody can see

  bool operator==(const Term&) const = default;
  bool applies(ScalarOp op) const { return kind == Kind::apply && function == static_cast<int>(op); }
  bool reduces(ReduceOp op) const { return kind == Kind::reduce && function == static_cast<int>(op); }
};

/// What a term or a store differs along, as bits.
enum Level : std::uint8_t { kUniform = 0, kKept = 1, kReduced = 2, kElement = kKept | kReduced, kAfterAcross = 4 };

struct Store {
  BufferId buffer;
  Size address;
  TermId value;
  bool scatters = false;  // it runs at every point, whatever its address depends on
};

struct Group {
  Place place;
  std::vector<Axis> axes;   // outermost first; axis `i` is the variable with id `i`
  std::vector<Term> terms;  // operands first; a lookup's id is a term's
  std::vector<Store> stores;
  std::vector<NodeId> nodes;  // for reports

  Size position(int axis) const { return variable(axis, axes[axis].extent); }
  std::vector<Size> positions() const;
  /// The address of a point, if all the points lay in memory in the order of the axes.
  Size dense_position() const { return dense_position(first_integers(count(axes))); }
  /// The same among the points of these axes alone.
  Size dense_position(const std::vector<int>& which) const;
  std::vector<int> axes_where(bool reduced) const;
  Shape extents(const std::vector<int>& which) const;
  bool has(Term::Kind kind) const;
  bool reduces_across() const;
};

/// Adds terms to a group, each only once.
class TermTable {
 public:
  explicit TermTable(Group& group) : group_(group) {}
  TermId add(Term term);
  TermId apply(ScalarOp op, std::vector<TermId> operands);

 private:
  Group& group_;
  std::unordered_multimap<std::size_t, TermId> seen_;
};

/// The operands of a term, and the terms that its addresses look up.
std::vector<TermId> inputs_of(const Term& term);
std::vector<TermId> lookups_in(const Size& index);
/// Whether a load happens at every point, at an address that depends on no data.
inline bool is_plain(const Term& load) { return load.guards.empty() && lookups_in(load.index).empty(); }
/// Marks `roots` and all they depend on, without going past a term where `stop` holds.
std::vector<bool> reachable(const Group& group, const std::vector<TermId>& roots,
                            const std::function<bool(TermId)>& stop = {});
std::vector<TermId> inputs_of(const Store& store);

std::vector<int> levels(const Group& group);
int level_of(const Group& group, const Store& store);

struct Access {
  BufferId buffer;
  Size address;
  DType dtype;
  bool is_store;
  int id;  // of the term or the store

  bool operator==(const Access&) const = default;
};
std::vector<Access> accesses(const Group& group);
inline bool is_plain(const Group& group, const Access& access) {
  return access.is_store ? !group.stores[access.id].scatters : is_plain(group.terms[access.id]);
}
/// The bytes that an access touches, by the size classes of the call.
double footprint(const Group& group, const Access& access, Facts& facts);

/// Copies the stores of `source`, and the terms they need, into `target`. Axis `i` becomes `positions[i]`.
/// `replace` sees each term as it would be added, and may change it or answer with a term of `target`.
void copy_body(const Group& source, const std::vector<Size>& positions, Group& target, TermTable& table,
               const std::function<std::optional<TermId>(Term&, TermId)>& replace = {});
/// The group over other axes, without unused terms.
Group with_axes(const Group& group, std::vector<Axis> axes, const std::vector<Size>& positions);
Group without_unused_terms(const Group& group);

std::string to_text(const Group& group);

}  // namespace braze
