#include "codegen/codegen.h"

namespace braze {

std::string_view generator_version() { return BRAZE_GENERATOR_VERSION; }

}  // namespace braze
