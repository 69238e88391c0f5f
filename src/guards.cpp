#include "braze/guards.h"

#include "base/facts.h"

namespace braze {

Guards::Guards(const std::vector<std::int64_t>& symbols)
    : symbols_(symbols), facts_(std::make_shared<Facts>(symbols)) {}

bool Guards::less(const Size& a, const Size& b) { return facts_->less(a, b); }
bool Guards::equal(const Size& a, const Size& b) { return facts_->equal(a, b); }
std::int64_t Guards::fix(const Size& size) { return facts_->fix(size); }
std::int64_t Guards::example(const Size& size) const { return evaluate(size, symbols_); }

bool Guards::hold(Integers symbols) const {
  return symbols.size() == symbols_.size() && all_hold(facts_->recorded(), symbols);
}

}  // namespace braze
