#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "braze/braze.h"

namespace nb = nanobind;

namespace braze::python {

void bind_graph(nb::module_& module);
void bind_torch(nb::module_& module);
void bind_jit(nb::module_& module);
void bind_command(nb::module_& module);

}  // namespace braze::python
