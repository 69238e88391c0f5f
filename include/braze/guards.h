#pragma once

#include "braze/host.h"
#include "braze/size.h"

namespace braze {

class Facts;

/// For front ends that trace: answers questions about the sizes of one call, and remembers the answers.
/// A graph that was built from them suits every call for which they `hold`.
class Guards {
 public:
  /// The value of each symbol in the call that is traced.
  explicit Guards(const std::vector<std::int64_t>& symbols);

  bool less(const Size& a, const Size& b);
  bool equal(const Size& a, const Size& b);
  /// The exact value, which later calls must then share.
  std::int64_t fix(const Size& size);
  /// The value in the traced call, for messages. It is not remembered.
  std::int64_t example(const Size& size) const;

  bool hold(Integers symbols) const;

 private:
  std::vector<std::int64_t> symbols_;
  std::shared_ptr<Facts> facts_;
};

}  // namespace braze
