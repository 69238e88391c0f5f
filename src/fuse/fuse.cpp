// Greedy fusion: each group in turn joins the earlier group that it shares most bytes with, and tries again.
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "fuse/join.h"
#include "fuse/steps.h"

namespace braze {
namespace {

/// How many earlier readers of a buffer a group considers. This keeps fusion linear in the size of the graph.
constexpr int kMostSiblings = 8;

struct Unit {
  std::optional<Step> step;  // empty once it has joined another
  std::set<int> before{}, after{};
  int position = 0;
  std::optional<double> cost{};
  std::map<BufferId, std::string_view> refusals{};
};

class Fuser {
 public:
  Fuser(Steps steps, const Cost& cost, Facts& facts)
      : result_(std::move(steps)),
        cost_(cost),
        facts_(facts),
        readers_(result_.buffers.size()),
        writers_(result_.buffers.size()),
        escapes_(result_.buffers.size()) {
    for (const View& output : result_.outputs) escapes_[output.buffer] = true;
    for (Step& step : std::exchange(result_.steps, {})) add_unit(std::move(step));
  }

  Steps fuse() {
    for (int id = 0; id < count(units_); ++id) {
      for (bool grew = group(id) != nullptr; grew;) {
        grew = std::ranges::any_of(partners(id), [&](int partner) { return try_join(partner, id); });
      }
    }
    for (const int id : order_) {
      if (id >= 0) record_cuts(id);
    }
    for (const int id : order_) {
      if (id >= 0) result_.steps.push_back(std::move(units_[id].step.value()));
    }
    return std::move(result_);
  }

 private:
  void add_unit(Step step) {
    const int id = count(units_);
    units_.push_back({.step = std::move(step), .position = id});
    order_.push_back(id);
    const auto follow = [&](const std::set<int>& earlier) {
      for (const int other : earlier) link(other, id);
    };
    const Step& added = units_[id].step.value();
    for (const BufferId buffer : reads(added)) follow(writers_[buffer]);
    for (const BufferId buffer : writes(added)) {
      follow(writers_[buffer]);
      follow(readers_[buffer]);
      // A library may have returned a view of the buffer.
      for (const int reader : readers_[buffer]) {
        if (group(reader) != nullptr) continue;
        for (const BufferId result : writes(units_[reader].step.value())) follow(readers_[result]);
      }
    }
    if (group(id) == nullptr) {
      if (last_call_ >= 0) link(last_call_, id);
      last_call_ = id;
    }
    enter(id);
  }

  void link(int from, int to) {
    if (from == to) return;
    units_[from].after.insert(to);
    units_[to].before.insert(from);
  }

  void enter(int id) {
    for (const BufferId buffer : reads(units_[id].step.value())) readers_[buffer].insert(id);
    for (const BufferId buffer : writes(units_[id].step.value())) writers_[buffer].insert(id);
  }

  void leave(int id) {
    for (const BufferId buffer : reads(units_[id].step.value())) readers_[buffer].erase(id);
    for (const BufferId buffer : writes(units_[id].step.value())) writers_[buffer].erase(id);
  }

  const Group* group(int id) const { return units_[id].step ? std::get_if<Group>(&*units_[id].step) : nullptr; }

  /// The groups seen so far that share a buffer with this one, by the bytes at stake.
  std::vector<int> partners(int id) {
    std::map<int, double> shared;
    for (const Access& access : accesses(*group(id))) {
      const double bytes = footprint(*group(id), access, facts_);
      for (const int writer : writers_[access.buffer]) shared[writer] += 2 * bytes;
      const std::set<int>& readers = readers_[access.buffer];
      auto reader = std::make_reverse_iterator(readers.lower_bound(id));
      for (int taken = 0; taken < kMostSiblings && reader != readers.rend(); ++taken) shared[*reader++] += bytes;
    }
    std::vector<int> ranked;
    for (const auto& [other, bytes] : shared) {
      if (other < id && group(other) != nullptr) ranked.push_back(other);
    }
    // Reductions that join each other leave the ops that follow them free to join too.
    const auto is_alike = [&](int other) {
      return group(other)->has(Term::Kind::reduce) == group(id)->has(Term::Kind::reduce);
    };
    std::ranges::sort(ranked, std::greater(),
                      [&](int other) { return std::tuple(shared[other], is_alike(other), other); });
    return ranked;
  }

  /// The units between the two that wait for `first`; nothing if `second` waits for one of them.
  std::optional<std::set<int>> dependents_between(int first, int second) const {
    std::set<int> found;
    std::vector<int> pending{first};
    while (!pending.empty()) {
      const int id = pending.back();
      pending.pop_back();
      for (const int next : units_[id].after) {
        if (next == second && id != first) return std::nullopt;
        if (units_[next].position < units_[second].position && found.insert(next).second) pending.push_back(next);
      }
    }
    return found;
  }

  double cost_of(int id) {
    std::optional<double>& known = units_[id].cost;
    if (!known) known = cost_(*group(id));
    return *known;
  }

  /// On success the joined group is unit `id`.
  bool try_join(int partner, int id) {
    const auto [first, second] =
        units_[partner].position < units_[id].position ? std::pair(partner, id) : std::pair(id, partner);
    const auto decline = [&, writer = first, reader = second](std::string_view reason) {
      for (const Store& store : group(writer)->stores) units_[reader].refusals[store.buffer] = reason;
      return false;
    };
    const std::optional<std::set<int>> dependents = dependents_between(first, second);
    if (!dependents) return decline("another step must run between its writer and its reader");
    Joined joined =
        join(*group(first), *group(second), [&](BufferId buffer) { return writers_[buffer].size() == 1; }, facts_);
    if (const auto* reason = std::get_if<std::string_view>(&joined)) return decline(*reason);

    Group& both = std::get<Group>(joined);
    std::erase_if(both.stores, [&](const Store& store) {
      return !result_.buffers[store.buffer].is_input && !escapes_[store.buffer] &&
             std::ranges::all_of(readers_[store.buffer], [&](int reader) { return reader == partner || reader == id; });
    });
    both = without_unused_terms(both);
    const double cost = cost_(both);
    if (std::isinf(cost)) return decline("one kernel would be too large");
    if (cost >= cost_of(first) + cost_of(second)) return decline("one kernel would be slower than two");

    reorder(first, second, *dependents, id);
    absorb(partner, id, std::move(both));
    units_[id].cost = cost;
    return true;
  }

  /// The joined unit goes after everything between the two that does not wait for `first`, and before the rest.
  void reorder(int first, int second, const std::set<int>& dependents, int joined) {
    const int begin = units_[first].position;
    const int end = units_[second].position;
    order_[begin] = -1;
    order_[end] = joined;
    units_[joined].position = end;
    if (dependents.empty()) return;
    std::ranges::stable_sort(order_.begin() + begin, order_.begin() + end + 1, {},
                             [&](int id) { return dependents.contains(id) ? 2 : static_cast<int>(id == joined); });
    for (int position = begin; position <= end; ++position) {
      if (order_[position] >= 0) units_[order_[position]].position = position;
    }
  }

  void absorb(int partner, int id, Group joined) {
    leave(partner);
    leave(id);
    Unit gone = std::exchange(units_[partner], {});
    for (const int other : gone.before) units_[other].after.erase(partner), link(other, id);
    for (const int other : gone.after) units_[other].before.erase(partner), link(id, other);
    units_[id].refusals.merge(gone.refusals);
    units_[id].step = std::move(joined);
    enter(id);
  }

  void record_cuts(int id) {
    if (group(id) == nullptr) return;
    for (const BufferId buffer : reads(units_[id].step.value())) {
      const auto refusal = units_[id].refusals.find(buffer);
      const bool is_from_group =
          std::ranges::any_of(writers_[buffer], [&](int writer) { return writer != id && group(writer) != nullptr; });
      if (is_from_group && refusal != units_[id].refusals.end()) result_.cuts.push_back({buffer, refusal->second});
    }
  }

  Steps result_;
  const Cost& cost_;
  Facts& facts_;
  std::vector<Unit> units_;
  std::vector<int> order_;  // a valid order of the units, with -1 for gaps
  std::vector<std::set<int>> readers_, writers_;
  std::vector<bool> escapes_;
  int last_call_ = -1;
};

}  // namespace

Steps fuse(Steps steps, const Cost& cost, Facts& facts) { return Fuser(std::move(steps), cost, facts).fuse(); }

}  // namespace braze
