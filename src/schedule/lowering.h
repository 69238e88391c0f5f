// The part of every schedule that does not depend on the device: terms and stores become instructions.
#pragma once

#include <map>

#include "schedule/indexer.h"

namespace braze {

/// The points of a group's space that one vector instruction handles.
struct Pack {
  std::vector<Size> at;            // each axis, in terms of the kernel's variables and the lane
  std::vector<Size> conditions{};  // where the points exist
  int lanes = 1;
  Pack* row = nullptr;  // holds the terms that do not vary along the reduced axes
  std::unordered_map<TermId, Reg> values{};

  Size place(const Size& index) const { return substitute_variables(index, at); }
};

/// Sends an access to a tile in shared memory.
struct Detour {
  int memory;
  std::function<Size(const Pack&)> address;
};

class Lowering : public Indexer {
 public:
  Lowering(const Group& group, std::vector<Buffer>& buffers, const Device& device, Facts& facts);

  Reg value(TermId id, Pack& pack);
  void store_result(int store, Pack& pack);
  /// Moves the elements of a load or a store straight from or to global memory.
  Reg load_global(const Access& access, Pack pack);
  void store_global(const Access& access, const Pack& pack, Reg value);

  /// A GPU skeleton calls this before its first load or store.
  void await_predecessor();
  bool is_input(BufferId buffer) const { return buffers_[buffer].is_input; }
  int memory_of(BufferId buffer);
  /// A new buffer, as its id and its memory in this kernel.
  std::pair<BufferId, int> scratch(DType dtype, const Size& elements, Memory::Use use);
  /// Tells a block's threads how many of the `takers` came before it to one of `how_many` counters.
  Reg take_ticket(const Size& counter, const Size& how_many, const Size& takers, bool orders_memory);
  Size block(const Size& blocks) { return bind(b.add({Code::block_id, {index_dtype}}), blocks); }
  Size thread() { return bind(b.add({Code::thread_id, {DType::i32}}), b.kernel.threads); }
  Launch finish(const Size& blocks, std::string description);

  const Group& group;
  const std::vector<int> level;
  std::map<TermId, Detour> load_detours;
  std::map<int, Detour> store_detours;

 private:
  Reg compute(TermId id, Pack& pack);
  Reg load_term(TermId id, Pack& pack);
  std::optional<std::vector<Size>> conditions_of_broadcast(const Size& address, const Pack& pack) const;
  Reg is_at(const Size& position, Reg target);
  Reg check(const Term& term, Pack& pack);
  Size resolve(const Size& index, Pack& pack);
  std::vector<Size> conditions(const Term& term, Pack& pack);

  std::vector<Buffer>& buffers_;
  std::map<BufferId, int> memories_;
  Shape counters_;
};

}  // namespace braze
