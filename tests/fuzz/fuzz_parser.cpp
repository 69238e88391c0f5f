// For libFuzzer: any text is refused with an Error, or parses to a graph whose own text parses to the same.

#include "braze/braze.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {  // NOLINT(readability-identifier-naming)
  std::string text;
  try {
    text = braze::to_text(braze::parse_graph({data, size}));
  } catch (const braze::Error&) {
    return 0;
  }
  if (braze::to_text(braze::parse_graph(text)) != text) std::abort();
  return 0;
}
