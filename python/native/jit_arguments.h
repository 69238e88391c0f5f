#pragma once

#include "array_library.h"

namespace braze::python {

/// The arguments of one call of a `braze.jit` function, flattened. `Trace.bind` in Python follows the same order.
struct JitArguments {
  template <typename Item, std::size_t Usual>
  using List = boost::container::small_vector<Item, Usual>;

  JitArguments(nb::handle positional, nb::handle keywords);

  void add_array(nb::handle array, const ArrayLibrary& library);

  List<std::int64_t, 16> structure;  // the nesting, and each array's dtype, place and rank
  List<nb::object, 4> settings;      // what is neither an array nor a number; a trace is for one value of each
  List<ArrayView, 6> views;          // arrays and floats
  List<std::int64_t, 4> integers;    // their magnitudes: the signs are in the structure
  List<std::int64_t, 16> symbols;    // every extent, and then the integers
  bool is_traced = false;            // the call comes from another function that is being traced

 private:
  void add(nb::handle value, int depth);
};

}  // namespace braze::python
