#pragma once
#include <cstdlib>
#include <string>
namespace braze {
inline int tuned(const char* name, int fallback) {
  const char* text = std::getenv((std::string("BZ_") + name).c_str());
  return text != nullptr ? std::atoi(text) : fallback;
}
}
