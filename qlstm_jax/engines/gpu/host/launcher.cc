// The XLA FFI handlers that launch a compiled kernel. They need no CUDA at build time: the driver
// is opened at run time, and under emulation driver.cc stands in for it.
//
// A call carries its own machine code, so a program from JAX's compilation cache is complete. The
// kernel takes one struct: the call's numbers, then each operand and each result as its address and
// the bytes from one model of a vmap to the next.

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace qlstm {
namespace {

namespace ffi = xla::ffi;
using Handle = void*;  // a context, stream, module or function
using Numbers = ffi::Span<const int64_t>;

// The numbers of a call's `shape`. Axes of the first operand beyond its rank are a vmap's.
enum { kBlocks, kPasses, kThreads, kSharedBytes, kRank, kShapeSize };
constexpr int64_t kMostModels = 65535;  // a grid's limit along z
constexpr int kMostSharedAttribute = 8;  // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

class Driver {
 public:
  void Open(const char* path) {
    void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) throw std::runtime_error(dlerror());
    Find(library, "cuGetErrorString", error_string_);
    Find(library, "cuStreamGetCtx", context_of_);
    Find(library, "cuCtxPushCurrent_v2", push_);
    Find(library, "cuCtxPopCurrent_v2", pop_);
    Find(library, "cuModuleLoadData", load_);
    Find(library, "cuModuleGetFunction", function_);
    Find(library, "cuFuncSetAttribute", set_attribute_);
    Find(library, "cuLaunchKernel", launch_);
  }

  // Makes a stream's context the thread's current one, for as long as it lives.
  class Current {
   public:
    Current(const Driver& driver, Handle stream) : driver_(driver) {
      if (!driver.launch_) throw std::runtime_error("the CUDA driver has not been opened");
      driver.Check(driver.context_of_(stream, &context), "finding the stream's context");
      driver.Check(driver.push_(context), "entering the context");
    }
    ~Current() { driver_.pop_(&context); }
    Handle context;

   private:
    const Driver& driver_;
  };

  // A module belongs to one context, so each card loads its own, once.
  Handle Function(const Current& current, std::string_view digest, std::string_view image,
                  std::string_view entry, int shared_bytes) {
    std::lock_guard lock(mutex_);
    Module& module = modules_[{current.context, std::string(digest)}];
    if (!module.handle) {
      module.image = image;  // aligned, and ended by a zero, as the driver needs it
      Handle loaded;
      Check(load_(&loaded, module.image.c_str()), "loading the kernel");
      module.handle = loaded;
    }
    const std::string name(entry);
    if (!module.functions.count(name)) {
      Handle function;
      Check(function_(&function, module.handle, name.c_str()), "finding the kernel");
      if (shared_bytes) {
        Check(set_attribute_(function, kMostSharedAttribute, shared_bytes), "asking for shared memory");
      }
      module.functions[name] = function;
    }
    return module.functions[name];
  }

  void Launch(Handle function, Numbers shape, int64_t models, Handle stream,
              std::vector<int64_t>& words) const {
    void* parameters[] = {words.data()};
    Check(launch_(function, shape[kBlocks], shape[kPasses], models, shape[kThreads], 1, 1,
                  shape[kSharedBytes], stream, parameters, nullptr),
          "launching the kernel");
  }

 private:
  struct Module {
    std::string image;
    Handle handle = nullptr;
    std::map<std::string, Handle> functions;
  };

  template <typename Pointer>
  static void Find(void* library, const char* name, Pointer& pointer) {
    pointer = reinterpret_cast<Pointer>(dlsym(library, name));
    if (!pointer) throw std::runtime_error(std::string("the CUDA driver has no ") + name);
  }

  void Check(int status, const char* doing) const {
    if (status == 0) return;
    const char* text = nullptr;
    error_string_(status, &text);
    throw std::runtime_error(std::string(doing) + " failed: " + (text ? text : "unknown error"));
  }

  int (*error_string_)(int, const char**) = nullptr;
  int (*context_of_)(Handle, Handle*) = nullptr;
  int (*push_)(Handle) = nullptr;
  int (*pop_)(Handle*) = nullptr;
  int (*load_)(Handle*, const void*) = nullptr;
  int (*function_)(Handle*, Handle, const char*) = nullptr;
  int (*set_attribute_)(Handle, int, int) = nullptr;
  int (*launch_)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                 Handle, void**, void**) = nullptr;
  std::mutex mutex_;
  std::map<std::pair<Handle, std::string>, Module> modules_;
};

// Never destroyed: XLA's threads may outlive this library's static objects.
Driver& TheDriver(bool emulated) {
  static Driver* const drivers = new Driver[2];
  return drivers[emulated];
}

// A card's stream; or under emulation, a number that stands for the CPU device's.
Handle AsStream(Handle stream) { return stream; }
Handle AsStream(int32_t ordinal) { return reinterpret_cast<Handle>(intptr_t{ordinal} + 1); }

// XLA calls this first without Launches, before the program starts: loading a module waits for the
// card, which a collective may be holding.
template <typename Stream, bool Launches>
ffi::Error Run(Stream given, ffi::RemainingArgs operands, ffi::RemainingRets results,
               std::string_view digest, std::string_view image, std::string_view entry,
               Numbers shape, Numbers numbers) try {
  if (shape.size() != kShapeSize) throw std::runtime_error("a launch's shape is five numbers");
  Driver& driver = TheDriver(!std::is_pointer_v<Stream>);
  const Handle stream = AsStream(given);
  const Driver::Current current(driver, stream);
  const Handle function = driver.Function(current, digest, image, entry, shape[kSharedBytes]);
  if (!Launches) return ffi::Error::Success();
  std::vector<ffi::AnyBuffer> arrays;
  for (size_t i = 0; i < operands.size(); ++i) arrays.push_back(*operands.get<ffi::AnyBuffer>(i));
  for (size_t i = 0; i < results.size(); ++i) arrays.push_back(**results.get<ffi::AnyBuffer>(i));
  const auto axes = arrays[0].dimensions();
  int64_t models = 1;
  for (size_t i = 0; i + shape[kRank] < axes.size(); ++i) models *= axes[i];
  for (int64_t first = 0; first < models; first += kMostModels) {
    std::vector<int64_t> words(numbers.begin(), numbers.end());
    for (const ffi::AnyBuffer& array : arrays) {
      const int64_t bytes = array.size_bytes() / models;
      words.push_back(reinterpret_cast<intptr_t>(array.untyped_data()) + first * bytes);
      words.push_back(bytes);
    }
    driver.Launch(function, shape, std::min(models - first, kMostModels), stream, words);
  }
  return ffi::Error::Success();
} catch (const std::exception& error) {
  return ffi::Error::Internal(std::string("qlstm gpu_kernel: ") + error.what());
}

template <typename Context, typename Binding>
auto Signature(Binding binding) {
  return std::move(binding)
      .template Ctx<Context>()
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>("digest")
      .template Attr<std::string_view>("image")
      .template Attr<std::string_view>("entry")
      .template Attr<Numbers>("shape")
      .template Attr<Numbers>("numbers");
}

using OnCard = ffi::PlatformStream<Handle>;

}  // namespace
}  // namespace qlstm

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(qlstm_gpu_load, (qlstm::Run<qlstm::Handle, false>),
                              qlstm::Signature<qlstm::OnCard>(xla::ffi::Ffi::BindInitialize()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(qlstm_gpu_launch, (qlstm::Run<qlstm::Handle, true>),
                              qlstm::Signature<qlstm::OnCard>(xla::ffi::Ffi::Bind()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(qlstm_gpu_emulate, (qlstm::Run<int32_t, true>),
                              qlstm::Signature<xla::ffi::DeviceOrdinal>(xla::ffi::Ffi::Bind()));

// Opens the driver or its stand-in. Returns null, or why it could not.
extern "C" const char* qlstm_open_driver(const char* path, int emulated) try {
  qlstm::TheDriver(emulated).Open(path);
  return nullptr;
} catch (const std::exception& error) {
  static std::string reason;
  return (reason = error.what()).c_str();
}

#pragma GCC visibility pop
