// The libraries whose arrays `braze.jit` takes and returns. What is not on the path of every call is left to
// their adapters in braze/_jit/libraries.py.
#pragma once

#include <boost/container/small_vector.hpp>

#include "bindings.h"

namespace braze::python {

class ArrayLibrary;

/// An array or a Python float among the arguments of a call.
struct ArrayView {
  nb::object object;
  const ArrayLibrary* library = nullptr;  // none for a float
  DType dtype = DType::f64;
  Place place{};
  void* data = nullptr;
  boost::container::small_vector<std::int64_t, 6> shape{}, strides{};
  double number = 0;
  nb::object keeps_alive{};  // the memory, where `object` does not
};

class ArrayLibrary {
 public:
  explicit ArrayLibrary(nb::object python_side) : adapter(std::move(python_side)) {}
  ArrayLibrary(const ArrayLibrary&) = delete;
  ArrayLibrary& operator=(const ArrayLibrary&) = delete;
  virtual ~ArrayLibrary() = default;

  /// Fills in the view of `view.object`. The adapter repairs or refuses an array that a kernel cannot read.
  void read(ArrayView& view) const;
  /// The library's current stream, if braze can tell. If not, it reaches the arrays through DLPack.
  virtual std::optional<void*> stream(int /*gpu*/) const { return std::nullopt; }
  /// Memory from the library's own allocator, if braze should use that. Called without the GIL.
  virtual std::optional<Allocation> reserve(const Layout& /*layout*/) const { return std::nullopt; }
  /// False if the library has no threads of its own. Called without the GIL.
  virtual bool parallel_for(std::int64_t /*count*/, std::int64_t /*grain*/, Host::Task /*task*/,
                            void* /*context*/) const {
    return false;
  }
  /// One of the library's arrays, over memory that `reserve` chose.
  virtual nb::object wrap(Array array, nb::handle like) const { return wrap_through_dlpack(std::move(array), like); }

  /// On a GPU, the library orders its pending work before that of the legacy default stream.
  void read_through_dlpack(ArrayView& view) const;
  nb::object wrap_through_dlpack(Array array, nb::handle like) const;

  const nb::object adapter;

 protected:
  virtual bool try_read(nb::handle array, ArrayView& view) const;
};

/// What the objects of one Python type are to `braze.jit`.
struct TypeRole {
  const ArrayLibrary* library;  // none if they are not arrays
  bool is_traced;
};

TypeRole role_of(nb::handle type);
/// A Python object that keeps the memory alive.
nb::capsule hold(std::shared_ptr<void> owner);

/// NumPy's dtype objects, which CuPy shares.
class NumPyDTypes {
 public:
  explicit NumPyDTypes(nb::handle adapter);

  /// Fills in the dtype, and turns the view's strides from bytes into elements. False if either cannot be done.
  bool finish(nb::handle dtype, ArrayView& view) const;
  nb::handle operator[](DType dtype) const { return objects_.at(static_cast<int>(dtype)); }

 private:
  nb::dict numbers_;
  std::array<nb::object, kDTypeCount> objects_;
};

std::unique_ptr<ArrayLibrary> numpy_library(nb::object adapter);
std::unique_ptr<ArrayLibrary> cupy_library(nb::object adapter);
std::unique_ptr<ArrayLibrary> torch_library(nb::object adapter);

}  // namespace braze::python
