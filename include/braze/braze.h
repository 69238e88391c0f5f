#pragma once

#include "braze/error.h"      // IWYU pragma: export
#include "braze/function.h"   // IWYU pragma: export
#include "braze/guards.h"     // IWYU pragma: export
#include "braze/ops.h"        // IWYU pragma: export
#include "braze/partition.h"  // IWYU pragma: export
#include "braze/program.h"    // IWYU pragma: export
#include "braze/random.h"     // IWYU pragma: export
#include "braze/sampling.h"   // IWYU pragma: export
#include "braze/system.h"     // IWYU pragma: export
