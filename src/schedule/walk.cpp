#include "schedule/walk.h"

#include <numeric>

namespace braze {

Walk::Walk(const Group& group, std::vector<int> axes, Lanes lanes)
    : axes_(std::move(axes)), lanes_(std::move(lanes)), extents_(group.extents(axes_)) {
  if (axes_.empty()) return;
  if (lanes_.fit == Lanes::Fit::flat) {
    packs_ = ceil_div(product(extents_), lanes_.count);
    return;
  }
  std::int64_t most_shift = 0;
  if (lanes_.fit == Lanes::Fit::window) {
    lanes_.anchor = substitute_variable(lanes_.anchor, axes_.back(), 0);
    most_shift = lanes_.count - std::gcd(common_factor(lanes_.anchor), lanes_.count);
  }
  inner_packs_ = lanes_.padded_packs > 0 ? lanes_.padded_packs : ceil_div(extents_.back() + most_shift, lanes_.count);
  packs_ = product(std::span(extents_).first(extents_.size() - 1)) * inner_packs_;
}

void Walk::enter(Pack& pack, const Size& position) const {
  pack.lanes = std::max(pack.lanes, lanes_.count);
  const Size lane = lane_of(lanes_.count);
  const auto require = [&](const Size& condition) {
    if (!provably_nonnegative(condition)) pack.conditions.push_back(condition);
  };
  Shape counts = extents_;
  const bool is_flat = lanes_.fit == Lanes::Fit::flat || (lanes_.count == 1 && lanes_.padded_packs == 0);
  if (!is_flat) counts.back() = inner_packs_;
  const Size number = is_flat ? position * lanes_.count + lane : position;
  const std::vector<Size> digits = unflatten(number, counts);
  for (int i = 0; i < count(axes_); ++i) pack.at[axes_[i]] = digits[i];
  if (is_flat || axes_.size() > 1) require(product(counts) - 1 - number);
  if (is_flat) return;

  Size& inner = pack.at[axes_.back()];
  inner = inner * lanes_.count + lane;
  if (lanes_.fit == Lanes::Fit::window) {
    inner = inner - mod(pack.place(lanes_.anchor), lanes_.count);
    require(inner);
  }
  require(extents_.back() - 1 - inner);
}

std::vector<Access> major_accesses(const Group& group, Facts& facts) {
  constexpr double kLeastShare = 0.24;  // so that a quarter counts, as the other side of a 2 x 2 pooling does
  std::vector<std::pair<double, Access>> sized;
  for (const Access& access : accesses(group)) sized.emplace_back(footprint(group, access, facts), access);
  std::ranges::stable_sort(sized, std::greater(), [](const auto& entry) { return entry.first; });
  const auto elements = [](const auto& entry) { return entry.first / bytes(entry.second.dtype); };
  const double most = std::ranges::max(map(sized, elements));
  std::erase_if(sized, [&](const auto& entry) { return elements(entry) < kLeastShare * most; });
  return map(sized, [](const auto& entry) { return entry.second; });
}

}  // namespace braze
