// The numbers by which Python names a circuit's parts to both kernels.
//
// The other files of this folder are the formulas that both kernels compile. They compute on `Vec`,
// which is a vector of lanes in cpu/native/lanes/, and one float in gpu/kernels/scalars.cuh.

// An input's features, as in engines/features.py. A code d >= 0 means 1, cos x, ..., sin dx.
constexpr int kArctan = -1;  // 1 and the Bloch vector after H, RY(arctan x), RZ(arctan x²)
constexpr int kTanh = -2;    // 1, tanh x

// The operations of a program of gates, as in engines/statevector/registers.py.
enum Op {
  // One register from one or two.
  kCopy, kAdd, kSub, kMul, kDiv, kMax, kMin, kNeg, kAbs, kSqrt, kSin, kCos, kAtan, kHyperbolic,
  kExp, kLog, kAsin, kAcos, kLogistic,
  kRotation,  // the gate that turns by angle a about axis n
  kCompose,   // the gate a after the gate b
  kKron,      // the Kronecker product of m amplitudes at a and n at b
};

// A rotation's axis is the one register, besides the first, that it fills.
enum Axis { kAnyAxis, kZ, kY, kX };
