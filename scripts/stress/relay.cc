// Lets JAX on this machine call a kernel that was built for another. See cross_check.py.
//
// With -DGUEST, this is the main program around that kernel, and runs in an emulator. Without, it
// is a library with the kernel's names, which sends each call to the command in QLSTM_GUEST.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "xla/ffi/api/c_api.h"

namespace {

FILE *incoming, *outgoing;

void Send(const void* data, size_t bytes) {
  if (fwrite(data, 1, bytes, outgoing) != bytes) abort();
}

void Receive(void* data, size_t bytes) {
  if (fread(data, 1, bytes, incoming) == bytes) return;
#ifndef GUEST
  fputs("the emulated kernel has crashed\n", stderr);
#endif
  _exit(1);
}

void Send(int64_t number) { Send(&number, sizeof number); }

int64_t ReceiveNumber() {
  int64_t number;
  Receive(&number, sizeof number);
  return number;
}

void SendBytes(const void* data, size_t bytes) {
  Send(bytes);
  Send(data, bytes);
}

std::string ReceiveBytes() {
  std::string bytes(ReceiveNumber(), '\0');
  Receive(bytes.data(), bytes.size());
  return bytes;
}

size_t Width(XLA_FFI_DataType type) {
  switch (type) {
    case XLA_FFI_DataType_PRED: return 1;
    case XLA_FFI_DataType_F16: case XLA_FFI_DataType_BF16: return 2;
    case XLA_FFI_DataType_F32: case XLA_FFI_DataType_S32: case XLA_FFI_DataType_U32: return 4;
    case XLA_FFI_DataType_F64: case XLA_FFI_DataType_S64: return 8;
    default: abort();
  }
}

size_t Size(const XLA_FFI_Buffer& buffer) {
  size_t bytes = Width(buffer.dtype);
  for (int64_t axis = 0; axis < buffer.rank; ++axis) bytes *= buffer.dims[axis];
  return bytes;
}

}  // namespace

#ifdef GUEST

extern "C" XLA_FFI_Error* qlstm_kernel(XLA_FFI_CallFrame*);
extern "C" const char* qlstm_instruction_set(int);
extern "C" int qlstm_test_block_bits;

struct XLA_FFI_Error {
  int64_t code;
  std::string message;
};

namespace {

// As much of XLA as the kernel calls: errors, and a pool of two threads.
XLA_FFI_Api MakeApi() {
  XLA_FFI_Api api = {XLA_FFI_Api_STRUCT_SIZE};
  api.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
  api.XLA_FFI_Error_Create = [](auto* args) { return new XLA_FFI_Error{args->errc, args->message}; };
  api.XLA_FFI_ThreadPool_NumThreads = [](auto* args) -> XLA_FFI_Error* {
    *args->num_threads = 2;
    return nullptr;
  };
  api.XLA_FFI_ThreadPool_Schedule = [](auto* args) -> XLA_FFI_Error* {
    std::thread(args->task, args->data).detach();
    return nullptr;
  };
  return api;
}

void Serve(const XLA_FFI_Api& api) {
  std::deque<std::string> memory;
  const auto next = [&]() -> std::string& { return memory.emplace_back(ReceiveBytes()); };
  qlstm_test_block_bits = ReceiveNumber();
  const int64_t operands = ReceiveNumber(), results = ReceiveNumber(), count = ReceiveNumber();

  std::deque<XLA_FFI_Buffer> buffers;
  std::vector<void*> addresses;
  for (int64_t k = 0; k < operands + results; ++k) {
    XLA_FFI_Buffer& buffer = buffers.emplace_back(XLA_FFI_Buffer{XLA_FFI_Buffer_STRUCT_SIZE});
    buffer.dtype = XLA_FFI_DataType(ReceiveNumber());
    std::string& shape = next();
    buffer.dims = reinterpret_cast<int64_t*>(shape.data());
    buffer.rank = shape.size() / sizeof(int64_t);
    // A result starts as NaNs, so that a part which is never written fails its test.
    buffer.data = (k < operands ? next() : memory.emplace_back(Size(buffer), '\xff')).data();
    addresses.push_back(&buffer);
  }
  if (ReceiveNumber()) buffers[operands].data = buffers[0].data;

  std::deque<XLA_FFI_ByteSpan> spans;
  std::deque<XLA_FFI_Scalar> scalars;
  std::deque<XLA_FFI_Array> arrays;
  std::vector<XLA_FFI_AttrType> kinds;
  std::vector<XLA_FFI_ByteSpan*> names;
  std::vector<void*> attributes;
  const auto span = [&](std::string& text) {
    return &spans.emplace_back(XLA_FFI_ByteSpan{text.data(), text.size()});
  };
  for (int64_t k = 0; k < count; ++k) {
    names.push_back(span(next()));
    const auto kind = kinds.emplace_back(XLA_FFI_AttrType(ReceiveNumber()));
    if (kind == XLA_FFI_AttrType_STRING) {
      attributes.push_back(span(next()));
      continue;
    }
    const auto type = XLA_FFI_DataType(ReceiveNumber());
    std::string& value = next();
    if (kind == XLA_FFI_AttrType_SCALAR) {
      attributes.push_back(&scalars.emplace_back(XLA_FFI_Scalar{type, value.data()}));
    } else {
      const size_t size = value.size() / Width(type);
      attributes.push_back(&arrays.emplace_back(XLA_FFI_Array{type, size, value.data()}));
    }
  }

  std::vector<XLA_FFI_ArgType> given(operands, XLA_FFI_ArgType_BUFFER);
  std::vector<XLA_FFI_RetType> wanted(results, XLA_FFI_RetType_BUFFER);
  XLA_FFI_CallFrame frame = {XLA_FFI_CallFrame_STRUCT_SIZE, nullptr, &api};
  frame.stage = XLA_FFI_ExecutionStage_EXECUTE;
  frame.args = {XLA_FFI_Args_STRUCT_SIZE, nullptr, operands, given.data(), addresses.data()};
  frame.rets = {XLA_FFI_Rets_STRUCT_SIZE, nullptr, results, wanted.data(), &addresses[operands]};
  frame.attrs = {XLA_FFI_Attrs_STRUCT_SIZE, nullptr, count, kinds.data(), names.data(), attributes.data()};
  if (XLA_FFI_Error* error = qlstm_kernel(&frame)) {
    Send(error->code);
    SendBytes(error->message.data(), error->message.size());
    delete error;
    return;
  }
  Send(XLA_FFI_Error_Code_OK);
  for (int64_t k = operands; k < operands + results; ++k) Send(buffers[k].data, Size(buffers[k]));
}

}  // namespace

int main() {
  if (!qlstm_instruction_set(0)) return 1;
  incoming = stdin;
  outgoing = stdout;
  for (const XLA_FFI_Api api = MakeApi();; fflush(outgoing)) Serve(api);
}

#else

extern "C" {
int qlstm_test_block_bits = 0;
int qlstm_relayed_calls = 0;
}

namespace {

void StartGuest() {
  int there[2], back[2];
  if (pipe(there) || pipe(back)) abort();
  const char* command = getenv("QLSTM_GUEST");
  if (fork() == 0) {
    dup2(there[0], STDIN_FILENO);
    dup2(back[1], STDOUT_FILENO);
    close(there[1]);  // so that the guest ends with this process
    execl("/bin/sh", "sh", "-c", command, nullptr);
    _exit(1);
  }
  close(there[0]);
  close(back[1]);
  outgoing = fdopen(there[1], "wb");
  incoming = fdopen(back[0], "rb");
}

void SendAttribute(XLA_FFI_AttrType kind, void* attribute) {
  Send(kind);
  if (kind == XLA_FFI_AttrType_STRING) {
    const auto& text = *static_cast<XLA_FFI_ByteSpan*>(attribute);
    SendBytes(text.ptr, text.len);
  } else if (kind == XLA_FFI_AttrType_SCALAR) {
    const auto& scalar = *static_cast<XLA_FFI_Scalar*>(attribute);
    Send(scalar.dtype);
    SendBytes(scalar.value, Width(scalar.dtype));
  } else {
    const auto& array = *static_cast<XLA_FFI_Array*>(attribute);
    Send(array.dtype);
    SendBytes(array.data, array.size * Width(array.dtype));
  }
}

}  // namespace

extern "C" XLA_FFI_Error* qlstm_kernel(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start) {  // XLA asks which version of its interface this is
    auto& metadata = *reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata;
    metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    metadata.traits = 0;
    metadata.state_type_id = XLA_FFI_UNKNOWN_TYPE_ID;
    return nullptr;
  }
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  if (qlstm_relayed_calls++ == 0) StartGuest();
  const int64_t operands = frame->args.size, results = frame->rets.size;
  const auto buffer = [&](int64_t k) -> XLA_FFI_Buffer& {
    return *static_cast<XLA_FFI_Buffer*>(k < operands ? frame->args.args[k] : frame->rets.rets[k - operands]);
  };
  for (int64_t number : {int64_t{qlstm_test_block_bits}, operands, results, frame->attrs.size}) Send(number);
  for (int64_t k = 0; k < operands + results; ++k) {
    Send(buffer(k).dtype);
    SendBytes(buffer(k).dims, buffer(k).rank * sizeof(int64_t));
    if (k < operands) SendBytes(buffer(k).data, Size(buffer(k)));
  }
  Send(Size(buffer(0)) > 0 && buffer(0).data == buffer(operands).data);  // a call in place
  for (int64_t k = 0; k < frame->attrs.size; ++k) {
    SendBytes(frame->attrs.names[k]->ptr, frame->attrs.names[k]->len);
    SendAttribute(frame->attrs.types[k], frame->attrs.attrs[k]);
  }
  fflush(outgoing);

  if (const auto code = XLA_FFI_Error_Code(ReceiveNumber())) {
    const std::string message = ReceiveBytes();
    XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message.c_str(), code};
    return frame->api->XLA_FFI_Error_Create(&error);
  }
  for (int64_t k = operands; k < operands + results; ++k) Receive(buffer(k).data, Size(buffer(k)));
  return nullptr;
}

extern "C" const char* qlstm_instruction_set(int i) { return i == 0 ? "baseline" : nullptr; }

#endif
