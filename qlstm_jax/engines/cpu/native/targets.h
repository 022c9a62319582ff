// The kernel compiled for each instruction set and precision, and the choice at run time.
#pragma once

#include "problem.h"

#define QLSTM_INLINE inline __attribute__((always_inline))

#define QLSTM_PRAGMA(text) _Pragma(#text)
#define QLSTM_UNROLL(count) QLSTM_PRAGMA(GCC unroll count)
#if defined(__clang__)
#define QLSTM_BEGIN_TARGET(features) \
  QLSTM_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define QLSTM_END_TARGET QLSTM_PRAGMA(clang attribute pop)
#else
#define QLSTM_BEGIN_TARGET(features) QLSTM_PRAGMA(GCC push_options) QLSTM_PRAGMA(GCC target(features))
#define QLSTM_END_TARGET QLSTM_PRAGMA(GCC pop_options)
#endif

// SSE2 on x86-64, NEON on Arm.
namespace qlstm::baseline {
constexpr int kBytes = 16;
#include "precisions.h"
}  // namespace qlstm::baseline

#if defined(__x86_64__)
QLSTM_BEGIN_TARGET("avx2,fma")
namespace qlstm::avx2 {
constexpr int kBytes = 32;
#include "precisions.h"
}  // namespace qlstm::avx2
QLSTM_END_TARGET

QLSTM_BEGIN_TARGET("avx512f,avx2,fma")
namespace qlstm::avx512 {
constexpr int kBytes = 64;
#include "precisions.h"
}  // namespace qlstm::avx512
QLSTM_END_TARGET
#endif

namespace qlstm {

struct Target {
  const char* name;
  Kernels f32, f64;
};

// The instruction sets that this processor has, fastest first.
inline std::vector<Target> Targets() {
  std::vector<Target> targets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f")) {
      targets.push_back({"avx512", avx512::f32::kKernels, avx512::f64::kKernels});
    }
    targets.push_back({"avx2", avx2::f32::kKernels, avx2::f64::kKernels});
  }
#endif
  targets.push_back({"baseline", baseline::f32::kKernels, baseline::f64::kKernels});
  return targets;
}

}  // namespace qlstm
