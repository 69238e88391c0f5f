#include "jit_arguments.h"

namespace braze::python {
namespace {

/// It also stops a list that holds itself.
constexpr int kMostNesting = 32;

enum Tag : std::uint8_t { kArray, kFloat, kInteger, kNegativeInteger, kSetting, kTuple, kList, kDict };

std::int64_t tagged(Tag tag, std::int64_t detail) { return tag | detail << 8; }

bool is_named_tuple(nb::handle value) { return PyTuple_Check(value.ptr()) && nb::hasattr(value, "_fields"); }

}  // namespace

JitArguments::JitArguments(nb::handle positional, nb::handle keywords) {
  add(positional, 0);
  add(keywords, 0);
  for (const ArrayView& view : views) symbols.insert(symbols.end(), view.shape.begin(), view.shape.end());
  symbols.insert(symbols.end(), integers.begin(), integers.end());
}

void JitArguments::add_array(nb::handle array, const ArrayLibrary& library) {
  ArrayView& view = views.emplace_back();
  view.object = nb::borrow(array);
  view.library = &library;
  library.read(view);
}

void JitArguments::add(nb::handle value, int depth) {
  if (depth > kMostNesting) throw nb::value_error("braze.jit: the arguments are nested more than 32 deep");
  PyObject* const raw = value.ptr();
  const auto add_items = [&](Tag tag, const auto& items) {
    structure.push_back(tagged(tag, std::ssize(items)));
    for (std::size_t i = 0; i < items.size(); ++i) add(nb::object(items[i]), depth + 1);
  };
  if (PyTuple_CheckExact(raw)) return add_items(kTuple, nb::borrow<nb::tuple>(value));
  if (PyList_CheckExact(raw)) return add_items(kList, nb::borrow<nb::list>(value));
  if (PyDict_CheckExact(raw)) {
    const auto entries = nb::borrow<nb::dict>(value);
    structure.push_back(tagged(kDict, std::ssize(entries)));
    for (const auto& [key, item] : entries) {
      settings.push_back(nb::borrow(key));
      add(item, depth + 1);
    }
    return;
  }
  if (PyFloat_CheckExact(raw)) {
    structure.push_back(kFloat);
    views.push_back({.object = nb::borrow(value), .number = PyFloat_AsDouble(raw)});
    return;
  }
  if (PyLong_CheckExact(raw)) {
    int overflow = 0;
    const std::int64_t integer = PyLong_AsLongLongAndOverflow(raw, &overflow);
    if (overflow == 0 && integer != std::numeric_limits<std::int64_t>::min()) {
      structure.push_back(integer < 0 ? kNegativeInteger : kInteger);
      integers.push_back(std::abs(integer));
      return;
    }
  }
  const TypeRole role = role_of(value.type());
  is_traced |= role.is_traced;
  if (role.library != nullptr) {
    add_array(value, *role.library);
    const ArrayView& view = views.back();
    structure.push_back(
        tagged(kArray, static_cast<int>(view.dtype) | std::ssize(view.shape) << 8 | (view.place.gpu + 1L) << 24));
  } else if (is_named_tuple(value)) {
    settings.push_back(nb::borrow(value.type()));
    add_items(kSetting, nb::borrow<nb::tuple>(value));
  } else {
    structure.push_back(kSetting);
    settings.push_back(nb::borrow(value));
  }
}

}  // namespace braze::python
