// Every kernel, each after what it builds on. Included once for each instruction set and
// precision, in a namespace that defines kBytes and Real; so these files have no include guards.

#include "lanes/simd.h"
#include "lanes/functions.h"
#include "lanes/tiles.h"

#include "../../formulas/binomial.h"
#include "../../formulas/features.h"
#include "../../formulas/gates.h"

#include "lanes/polynomial.h"
#include "lanes/registers.h"
#include "lanes/statevector.h"
#include "lanes/blocks.h"
#include "lanes/circuits.h"
#include "lanes/shots.h"

#include "lanes/attention.h"
#include "lanes/elementwise.h"
#include "lanes/loop.h"

constexpr Kernels kKernels = {kLanes, Recur, Attend, Simulate};
