#pragma once

#include "fuse/group.h"

namespace braze {

/// A tensor as strides into a buffer.
struct View {
  BufferId buffer = -1;
  Shape shape{}, strides{};
  Size offset{};
  bool is_whole = true;  // it is the buffer's own tensor
};

using Index = std::vector<Size>;

/// Builds a group by asking for the elements of nodes: a view changes the index that it asks its
/// operand for, a pointwise op passes the index on, and a node with a home ends in a load.
class Puller {
 public:
  Puller(const Graph& graph, const std::vector<std::optional<View>>& homes, const std::vector<Buffer>& buffers,
         Facts& facts, Place place, const Shape& extents);

  struct Coordinates {
    Index index;
    std::vector<TermId> checks;
  };

  /// Every point of the group's axes.
  const Index& whole() const { return whole_; }
  TermId element(NodeId id, const Index& index, const std::vector<Size>& guards = {});
  /// The same from the node's own op, whether or not it has a home.
  TermId compute(NodeId id, const Index& index, const std::vector<Size>& guards = {});
  /// The values of the node's operands from `first` on, as a checked index into its operand 0.
  Coordinates coordinates(const Node& node, int first, const Index& index, const std::vector<Size>& guards = {});
  /// `value`, in a way that keeps the checks that no address needs, as along an axis of size 1 or a broadcast one.
  TermId after_checks(TermId value, const Coordinates& coordinates, std::vector<TermId> other_roots = {});
  Size address(const View& view, const Index& index) const;

  Group group;

 private:
  Index before_reshape(const Shape& from, const Shape& to, const Index& index);
  TermId select_piece(const Node& node, const Index& index, const std::vector<Size>& guards);
  TermId pointwise(const Node& node, const Index& index, const std::vector<Size>& guards);
  TermId reduction(const Node& node);
  std::optional<Size> as_index(TermId id, int depth) const;

  struct Request {
    NodeId id;
    Index index;
    std::vector<Size> guards;

    bool operator==(const Request&) const = default;
    friend std::size_t hash_value(const Request& request) {
      return hash_all(request.id, request.index, request.guards);
    }
  };

  const Graph& graph_;
  const std::vector<std::optional<View>>& homes_;
  const std::vector<Buffer>& buffers_;
  Facts& facts_;
  TermTable table_{group};
  Index whole_;
  std::unordered_map<Request, TermId, boost::hash<Request>> answers_;
};

}  // namespace braze
