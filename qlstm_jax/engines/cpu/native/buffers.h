// A call's operands and results, checked as they are taken.
#pragma once

#include <string>

#include "problem.h"
#include "xla/ffi/api/ffi.h"

namespace qlstm {

namespace ffi = xla::ffi;

// Under vmap, every buffer has the same leading axes, which count models. Each model takes its
// part of the buffers in order.
class Buffers {
 public:
  // `rank` is the first operand's number of axes for one model.
  Buffers(ffi::RemainingArgs operands, ffi::RemainingRets results, size_t rank) {
    for (size_t i = 0; i < operands.size(); ++i) all_.push_back(*operands.get<ffi::AnyBuffer>(i));
    operands_ = all_.size();
    for (size_t i = 0; i < results.size(); ++i) all_.push_back(**results.get<ffi::AnyBuffer>(i));
    Require(operands_ > 0 && all_[0].dimensions().size() >= rank, "the inputs have too few axes");
    leading_.assign(all_[0].dimensions().begin(), all_[0].dimensions().end() - rank);
    type_ = all_[0].element_type();
    Require(type_ == ffi::F32 || type_ == ffi::F64, "the inputs must be float32 or float64");
  }

  bool single() const { return type_ == ffi::F32; }
  int64_t bytes(int64_t count) const { return count * (single() ? 4 : 8); }
  int64_t models() const { return Product(leading_); }

  void Begin(int64_t model) {
    model_ = model;
    next_operand_ = 0;
    next_result_ = operands_;
  }

  // An axis of an operand or of a result, counting back from its last.
  int64_t Axis(size_t operand, size_t back) const {
    Require(operand < all_.size(), "a buffer is missing");
    const auto shape = all_[operand].dimensions();
    Require(back < shape.size(), "a buffer has too few axes");
    return shape[shape.size() - 1 - back];
  }
  int64_t LastOperandAxis(size_t back) const { return Axis(operands_ - 1, back); }
  int64_t NextOperandAxis(size_t back, size_t ahead = 0) const {
    return Axis(next_operand_ + ahead, back);
  }
  int64_t NextResultAxis(size_t back, size_t ahead = 0) const {
    return Axis(next_result_ + ahead, back);
  }

  void* Operand(const char* name, const Shape& shape) {
    return Take(next_operand_++, operands_, name, shape, type_);
  }
  const int32_t* Whole(const char* name, const Shape& shape) {
    return static_cast<int32_t*>(Take(next_operand_++, operands_, name, shape, ffi::S32));
  }
  void* Result(const char* name, const Shape& shape) {
    return Take(next_result_++, all_.size(), name, shape, type_);
  }

  static int64_t Product(const Shape& shape) {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
  }

 private:
  void* Take(size_t index, size_t end, const char* name, const Shape& shape, ffi::DataType type) {
    Require(index < end, "a buffer is missing");
    const auto actual = all_[index].dimensions();
    const bool fits = actual.size() == leading_.size() + shape.size() &&
                      std::equal(leading_.begin(), leading_.end(), actual.begin()) &&
                      std::equal(shape.begin(), shape.end(), actual.begin() + leading_.size());
    if (!fits) {
      std::string expected;
      for (int64_t size : shape) expected += (expected.empty() ? "" : ", ") + std::to_string(size);
      throw std::invalid_argument(std::string(name) + " must have shape [" + expected + "]");
    }
    if (all_[index].element_type() != type) {
      throw std::invalid_argument(std::string(name) + " has the wrong type");
    }
    const int64_t offset = model_ * Product(shape) * ffi::ByteWidth(type);
    return static_cast<char*>(all_[index].untyped_data()) + offset;
  }

  std::vector<ffi::AnyBuffer> all_;
  Shape leading_;
  ffi::DataType type_;
  size_t operands_, next_operand_ = 0, next_result_ = 0;
  int64_t model_ = 0;
};

}  // namespace qlstm
