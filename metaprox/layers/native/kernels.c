// The CPU's kernels, which hatch_build.py compiles once for each kind of vector unit.

#include "products.h"
#include "ffi.h"
#include "direct.h"
#include "winograd.h"
