// The polynomials are minimax fits, lowest power first. tests/cpp/host_math_test.cpp bounds each function's error.

#include "codegen/host_math.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <numbers>
#include <ranges>

namespace braze {
namespace {

using Value = llvm::Value*;

constexpr int kAvx512Lanes = 16;
constexpr auto kLn2High = static_cast<float>(std::numbers::ln2);
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Adding this to a small whole number leaves its float32 exponent field in the low bits.
constexpr double kExponentShifter = 0x1.8p23 + 127;

class Math {
 public:
  Math(llvm::IRBuilder<>& ir, llvm::Type* type, bool has_avx512) : ir_(ir), type_(type), has_avx512_(has_avx512) {}

  /// 2^t, or 0 where that would be subnormal.
  Value power_of_two(Value t) {
    const auto series = [&](Value fraction) {
      return polynomial(fraction, {1, 0.6931513, 0.24016444, 0.055799913, 0.00901703, 0.0018671302});
    };
    if (has_avx512_) {
      constexpr int kRoundDown = 9;
      Value fraction = ir_.CreateIntrinsic(llvm::Intrinsic::x86_avx512_mask_reduce_ps_512,
                                           {t, ir_.getInt32(kRoundDown), t, ir_.getInt16(-1), current_rounding()});
      return ir_.CreateSelect(less(t, real(-126)), real(0), scale(series(fraction), t));
    }
    t = clamp(t, -127, 128);
    Value whole = ir_.CreateUnaryIntrinsic(llvm::Intrinsic::floor, t);
    return ir_.CreateFMul(series(ir_.CreateFSub(t, whole)), two_to(whole));
  }

  Value quick_exp(Value x) { return power_of_two(ir_.CreateFMul(x, real(std::numbers::log2e))); }

  /// 2^n exp(r), with |r| <= ln(2) / 2.
  Value exp(Value x) {
    constexpr double kLowest = -104;  // below this the result is 0, and above the next infinite
    constexpr double kHighest = 89;
    Value vanishes = less(x, real(kLowest));
    x = ir_.CreateSelect(less(real(kHighest), x), real(kHighest), x);
    // Tiny inputs take the path of 0, since arithmetic that underflows is slow on some processors.
    if (!has_avx512_) x = ir_.CreateSelect(vanishes, real(0), x);
    Value n = ir_.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, ir_.CreateFMul(x, real(std::numbers::log2e)));
    Value series = polynomial(fma(n, real(-kLn2Low), fma(n, real(-kLn2High), x)),
                              {1, 1, 0.49999994, 0.16666521, 0.04166838, 0.008368728, 0.0013815265});
    if (has_avx512_) return ir_.CreateSelect(vanishes, real(0), scale(series, n));
    // Two factors, since 2^n alone may be out of range.
    Value half = ir_.CreateUnaryIntrinsic(llvm::Intrinsic::floor, ir_.CreateFMul(n, real(0.5)));
    return ir_.CreateSelect(vanishes, real(0),
                            ir_.CreateFMul(ir_.CreateFMul(series, two_to(half)), two_to(ir_.CreateFSub(n, half))));
  }

  Value tanh(Value x) {
    Value size = ir_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
    Value square = ir_.CreateFMul(x, x);
    Value near = fma(
        ir_.CreateFMul(square, polynomial(square, {-0.33333284, 0.13331491, -0.053743497, 0.020650586, -0.0057170447})),
        size, size);
    Value grown = power_of_two(ir_.CreateFMul(size, real(2 * std::numbers::log2e)));
    Value far = ir_.CreateFSub(real(1), ir_.CreateFDiv(real(2), ir_.CreateFAdd(grown, real(1))));
    return ir_.CreateCopySign(ir_.CreateSelect(less(size, real(0.625)), near, far), x);
  }

  Value erf(Value x) {
    constexpr double kSaturated = 4;
    Value size = clamp(ir_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x), 0, kSaturated);
    Value near = fma(polynomial(ir_.CreateFMul(size, size), {0.12837917, -0.37612626, 0.112835854, -0.026853813,
                                                             0.0051883277, -0.00080101937, 7.853861e-05}),
                     size, size);
    Value log_rest = polynomial(ir_.CreateFSub(size, real(1)), {-2.6684167, -3.8072243, -1.2163626, -0.059872836,
                                                                0.014269541, -0.002634597, 0.0002677268});
    return ir_.CreateCopySign(
        ir_.CreateSelect(less(size, real(1)), near, ir_.CreateFSub(real(1), power_of_two(log_rest))), x);
  }

  /// n ln(2) + log(1 + f), with 1 + f within a factor of sqrt(2) of 1.
  Value log(Value x) {
    constexpr std::uint32_t kRootHalfBits = 0x3f3504f3;
    llvm::Type* words = type_->getWithNewType(ir_.getInt32Ty());
    Value is_subnormal = less(x, real(0x1p-126));
    Value bits = ir_.CreateBitCast(ir_.CreateSelect(is_subnormal, ir_.CreateFMul(x, real(0x1p23)), x), words);
    Value exponent = ir_.CreateAShr(ir_.CreateSub(bits, llvm::ConstantInt::get(words, kRootHalfBits)), 23);
    Value f = ir_.CreateFSub(ir_.CreateBitCast(ir_.CreateSub(bits, ir_.CreateShl(exponent, 23)), type_), real(1));
    Value n = ir_.CreateFSub(ir_.CreateSIToFP(exponent, type_), ir_.CreateSelect(is_subnormal, real(23), real(0)));
    Value series = polynomial(
        f, {-0.5, 0.3333333, -0.2500082, 0.20001227, -0.16623357, 0.14201759, -0.13160183, 0.12761575, -0.07634493});
    Value result = fma(n, real(kLn2High), fma(n, real(kLn2Low), fma(ir_.CreateFMul(series, f), f, f)));
    Value at_the_edge =
        ir_.CreateSelect(ir_.CreateFCmpOEQ(x, real(0)), real(-kInfinity), llvm::ConstantFP::getNaN(type_));
    return ir_.CreateSelect(less(real(0), x), ir_.CreateSelect(less(x, real(kInfinity)), result, x), at_the_edge);
  }

 private:
  Value real(double value) { return llvm::ConstantFP::get(type_, value); }
  Value less(Value a, Value b) { return ir_.CreateFCmpOLT(a, b); }
  Value fma(Value a, Value b, Value c) { return ir_.CreateFMA(a, b, c); }
  Value current_rounding() { return ir_.getInt32(4); }

  /// A NaN stays.
  Value clamp(Value x, double low, double high) {
    x = ir_.CreateSelect(less(x, real(low)), real(low), x);
    return ir_.CreateSelect(less(real(high), x), real(high), x);
  }

  Value polynomial(Value x, std::initializer_list<double> coefficients) {
    Value sum = nullptr;
    for (const double coefficient : std::views::reverse(coefficients))
      sum = sum == nullptr ? real(coefficient) : fma(sum, x, real(coefficient));
    return sum;
  }

  Value two_to(Value whole) {
    Value bits =
        ir_.CreateBitCast(ir_.CreateFAdd(whole, real(kExponentShifter)), type_->getWithNewType(ir_.getInt32Ty()));
    return ir_.CreateBitCast(ir_.CreateShl(bits, 23), type_);
  }

  /// x 2^floor(t)
  Value scale(Value x, Value t) {
    return ir_.CreateIntrinsic(llvm::Intrinsic::x86_avx512_mask_scalef_ps_512,
                               {x, t, x, ir_.getInt16(-1), current_rounding()});
  }

  llvm::IRBuilder<>& ir_;
  llvm::Type* type_;
  bool has_avx512_;
};

Value (Math::* function_for(ScalarOp op))(Value) {
  switch (op) {
    case ScalarOp::quick_exp: return &Math::quick_exp;
    case ScalarOp::exp: return &Math::exp;
    case ScalarOp::tanh: return &Math::tanh;
    case ScalarOp::erf: return &Math::erf;
    case ScalarOp::log: return &Math::log;
    default: return nullptr;
  }
}

}  // namespace

Value inline_math(llvm::IRBuilder<>& ir, const Device& device, ScalarOp op, Value x) {
  const auto function = function_for(op);
  if (function == nullptr) return nullptr;
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(x->getType());
  const unsigned lanes = vector == nullptr ? 1 : vector->getNumElements();
  if (!device.has_avx512() || lanes % kAvx512Lanes != 0) return (Math(ir, x->getType(), false).*function)(x);
  llvm::SmallVector<Value> registers;
  for (unsigned first = 0; first < lanes; first += kAvx512Lanes) {
    Value piece = ir.CreateShuffleVector(x, llvm::createSequentialMask(first, kAvx512Lanes, 0));
    registers.push_back((Math(ir, piece->getType(), true).*function)(piece));
  }
  return registers.size() == 1 ? registers[0] : llvm::concatenateVectors(ir, registers);
}

}  // namespace braze
