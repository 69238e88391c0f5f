#pragma once

#include "braze/error.h"  // IWYU pragma: export
#include "braze/native_host.h"
#include "braze/ops.h"        // IWYU pragma: export
#include "braze/partition.h"  // IWYU pragma: export
#include "braze/program.h"    // IWYU pragma: export
#include "braze/random.h"     // IWYU pragma: export
