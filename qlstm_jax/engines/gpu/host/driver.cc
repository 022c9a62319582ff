// A stand-in for the CUDA driver, with the few calls that launcher.cc makes. A module is the path of
// a kernel that was built with threads.h. It holds the launcher to the real driver's rules on
// contexts, and records what it is asked to do.

#include <dlfcn.h>

#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

namespace {

// The real driver's codes.
enum Status {
  kSuccess = 0,
  kInvalidValue = 1,
  kInvalidImage = 200,
  kInvalidContext = 201,
  kInvalidHandle = 400,
  kNotFound = 500,
  kLaunchFailed = 719,
};

// A module, or a function in one.
struct Loaded {
  void *context, *library, *entry;
  std::string name;
  unsigned most_shared = 48 << 10;
};

std::mutex mutex;
std::deque<Loaded> loaded;
std::deque<std::string> calls;  // the latest few
thread_local std::vector<void*> contexts;

void* Current() { return contexts.empty() ? nullptr : contexts.back(); }

void Record(const std::string& call) {
  if (calls.size() == 1000) calls.pop_front();
  calls.push_back("context " + std::to_string(reinterpret_cast<intptr_t>(Current())) + ": " + call);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuGetErrorString(int status, const char** text) {
  *text = status == kLaunchFailed ? "the threads of a block did not keep step"
          : status == kInvalidImage ? "the module does not load"
          : status == kNotFound     ? "the module has no such kernel"
                                    : "an invalid value, context or handle";
  return kSuccess;
}

// Each stream has a context of its own, as with one stream a card.
int cuStreamGetCtx(void* stream, void** context) {
  *context = stream;
  return stream ? kSuccess : kInvalidContext;
}

int cuCtxPushCurrent_v2(void* context) {
  contexts.push_back(context);
  return kSuccess;
}

int cuCtxPopCurrent_v2(void** context) {
  if (!(*context = Current())) return kInvalidContext;
  contexts.pop_back();
  return kSuccess;
}

int cuModuleLoadData(Loaded** module, const char* path) {
  if (!Current()) return kInvalidContext;
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return kInvalidImage;
  std::lock_guard lock(mutex);
  Record("load");
  *module = &loaded.emplace_back(Loaded{Current(), library, nullptr, ""});
  return kSuccess;
}

int cuModuleGetFunction(Loaded** function, const Loaded* module, const char* name) {
  void* entry = dlsym(module->library, (std::string(name) + "_thread").c_str());
  if (!entry) return kNotFound;
  std::lock_guard lock(mutex);
  *function = &loaded.emplace_back(Loaded{module->context, module->library, entry, name});
  return kSuccess;
}

// The only attribute is the most shared memory that a launch may ask for. An H100 allows 227 kB.
int cuFuncSetAttribute(Loaded* function, int attribute, int bytes) {
  if (attribute != 8 || bytes > 227 << 10) return kInvalidValue;
  function->most_shared = bytes;
  return kSuccess;
}

int cuLaunchKernel(const Loaded* function, unsigned x, unsigned y, unsigned z, unsigned threads,
                   unsigned rows, unsigned layers, unsigned shared, void* stream, void** parameters,
                   void** extra) {
  if (function->context != Current() || stream != Current()) return kInvalidHandle;
  if (!x || x >> 31 || !y || y >> 16 || !threads || threads > 1024) return kInvalidValue;
  if (!z || z >> 16 || rows != 1 || layers != 1 || extra) return kInvalidValue;
  if (shared > function->most_shared) return kInvalidValue;
  std::lock_guard lock(mutex);  // threads.h runs one block at a time
  Record(function->name + " on " + std::to_string(x) + " x " + std::to_string(y) + " x " +
         std::to_string(z) + " blocks of " + std::to_string(threads));
  using RunGrid = bool (*)(void*, const void*, unsigned, unsigned, unsigned, unsigned, unsigned);
  auto run = reinterpret_cast<RunGrid>(dlsym(function->library, "qlstm_run_grid"));
  return run(function->entry, parameters[0], x, y, z, threads, shared) ? kSuccess : kLaunchFailed;
}

// The loads and launches since this was last called, a line each.
const char* qlstm_recorded_calls() {
  static std::string text;
  std::lock_guard lock(mutex);
  text.clear();
  for (; !calls.empty(); calls.pop_front()) text += calls.front() + "\n";
  return text.c_str();
}
}
#pragma GCC visibility pop
