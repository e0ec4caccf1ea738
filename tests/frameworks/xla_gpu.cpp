// Calls a handler as XLA's GPU back end does, with one operand and one result of four floats.
#include <string>
#include <xla/ffi/api/c_api.h>

// Returns the error's message, or null.
extern "C" const char* call(XLA_FFI_Handler* handler, int64_t key, void* stream, void* x, void* y) {
  static std::string message;
  XLA_FFI_Api api{};
  api.XLA_FFI_Error_Create = [](XLA_FFI_Error_Create_Args* args) {
    return reinterpret_cast<XLA_FFI_Error*>(&(message = args->message));
  };
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    args->stream = args->ctx;
    return nullptr;
  };
  int64_t extent = 4;
  XLA_FFI_Buffer operand{XLA_FFI_Buffer_STRUCT_SIZE, nullptr, XLA_FFI_DataType_F32, x, 1, &extent};
  XLA_FFI_Buffer result{XLA_FFI_Buffer_STRUCT_SIZE, nullptr, XLA_FFI_DataType_F32, y, 1, &extent};
  XLA_FFI_Scalar scalar{XLA_FFI_DataType_S64, &key};
  XLA_FFI_AttrType type = XLA_FFI_AttrType_SCALAR;
  void *operands = &operand, *results = &result, *attributes = &scalar;
  XLA_FFI_CallFrame frame{};
  frame.api = &api, frame.ctx = static_cast<XLA_FFI_ExecutionContext*>(stream);
  frame.args.size = frame.rets.size = frame.attrs.size = 1;
  frame.args.args = &operands, frame.rets.rets = &results;
  frame.attrs.attrs = &attributes, frame.attrs.types = &type;
  return handler(&frame) ? message.c_str() : nullptr;
}
