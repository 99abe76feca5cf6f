// Conversions between Array and DLPack's structures and capsules.
#pragma once

#include <Python.h>
#include <dlpack/dlpack.h>

#include "pixvox/core/array.h"
#include "python_bridge.h"

namespace pixvox::python {

template <class Managed>
inline constexpr bool is_versioned = std::is_same_v<Managed, DLManagedTensorVersioned>;

template <class Managed>
inline constexpr const char* capsule_name =
    is_versioned<Managed> ? "dltensor_versioned" : "dltensor";

inline DLDataType to_dlpack(DType dtype) {
  const char kind = info(dtype).kind;
  const uint8_t code = kind == 'f'   ? kDLFloat
                       : kind == 'i' ? kDLInt
                       : kind == 'u' ? kDLUInt
                       : kind == 'b' ? kDLBool
                                     : kDLBfloat;
  return {code, static_cast<uint8_t>(8 * info(dtype).size), 1};
}

inline DType dtype_of(DLDataType type, const char* name) {
  for (int i = 0; i < dtype_count; ++i) {
    const DLDataType known = to_dlpack(DType{i});
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return DType{i};
  }
  fail(ErrorKind::argument_type, name, " has an unsupported dtype (DLPack code ", int{type.code},
       ", ", int{type.bits}, " bits); expected a real, integer or bool type");
}

inline Device device_of(int type, int index, const char* name) {
  if (type == kDLCPU || type == kDLCUDAHost) return {};
  if (type == kDLCUDA || type == kDLCUDAManaged) return require_gpu(index);
  fail(ErrorKind::argument, name, " is on a device of DLPack type ", type,
       "; expected the CPU or a CUDA GPU");
}

// Null strides mean row-major.
inline View make_view(void* data, DType dtype, int ndim, const int64_t* shape,
                      const int64_t* strides, const char* name) {
  if (ndim > max_dims) {
    fail(ErrorKind::argument, name, " has ", ndim, " axes; expected at most ", max_dims);
  }
  View view{data, dtype, ndim};
  for (int64_t axis = ndim - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
    view.shape[axis] = shape[axis];
    view.strides[axis] = strides ? strides[axis] : stride;
  }
  if (view.size() == 0) return view;
  if (!data) fail(ErrorKind::argument, name, " has no memory behind it; expected a real array");
  if (reinterpret_cast<uintptr_t>(data) % info(dtype).size) {
    fail(ErrorKind::argument, name, " is not aligned to its ", info(dtype).size,
         "-byte elements; pass a copy");
  }
  return view;
}

// A tensor that we now own, and that still needs a stream to become an Array.
struct Imported {
  View view;
  Device device;
  bool read_only = false;
  std::shared_ptr<void> owner;

  Array on(const Stream& stream, Storage::Origin origin) const {
    return {view, std::make_shared<Storage>(origin, view.data, stream, owner), read_only};
  }
};

inline void describe(Imported& imported, const DLTensor& tensor, const char* name) {
  imported.device = device_of(tensor.device.device_type, tensor.device.device_id, name);
  imported.view =
      make_view(tensor.data ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr,
                dtype_of(tensor.dtype, name), tensor.ndim, tensor.shape, tensor.strides, name);
}

template <class Managed>
Imported import_tensor(Managed* managed, const char* name) {
  Imported imported;
  imported.owner = std::shared_ptr<Managed>(managed, [](Managed* held) {
    if (held->deleter && Py_IsInitialized()) entering_python([&] { held->deleter(held); });
  });
  if constexpr (is_versioned<Managed>) {
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      fail(ErrorKind::argument_type, name, " uses DLPack ", managed->version.major, "; expected 1");
    }
    imported.read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
  }
  describe(imported, managed->dl_tensor, name);
  return imported;
}

inline Imported import_capsule(PyObject* capsule, const char* name) {
  const auto take = [&]<class Managed>(Managed*, const char* used_name) {
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, capsule_name<Managed>));
    PyCapsule_SetName(capsule, used_name);
    return import_tensor(managed, name);
  };
  if (PyCapsule_IsValid(capsule, capsule_name<DLManagedTensorVersioned>)) {
    return take(static_cast<DLManagedTensorVersioned*>(nullptr), "used_dltensor_versioned");
  }
  if (PyCapsule_IsValid(capsule, capsule_name<DLManagedTensor>)) {
    return take(static_cast<DLManagedTensor*>(nullptr), "used_dltensor");
  }
  fail(ErrorKind::argument_type, name, ".__dlpack__() did not return an unused DLPack capsule");
}

// A type's table of C functions, or null if it is not one that we understand.
inline const DLPackExchangeAPI* exchange_table(PyObject* capsule) {
  constexpr const char* name = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(capsule, name)) return nullptr;
  const auto* table = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, name));
  return table->header.version.major == DLPACK_MAJOR_VERSION ? table : nullptr;
}

// The table's functions set a Python exception when they fail.
inline Imported import_by_table(const DLPackExchangeAPI* table, PyObject* object,
                                const char* name) {
  DLManagedTensorVersioned* managed;
  if (table->managed_tensor_from_py_object_no_sync(object, &managed)) {
    fail(ErrorKind::argument_type, name, " cannot be exported");
  }
  return import_tensor(managed, name);
}

// Cheaper, for one call's use of a writable array: it holds the object rather than an export of it.
inline Imported borrow_by_table(const DLPackExchangeAPI* table, PyObject* object,
                                const char* name) {
  if (!table->dltensor_from_py_object_no_sync) return import_by_table(table, object, name);
  DLTensor tensor;
  if (table->dltensor_from_py_object_no_sync(object, &tensor)) {
    fail(ErrorKind::argument_type, name, " cannot be exported");
  }
  Imported imported;
  describe(imported, tensor, name);
  imported.owner = hold(object);
  return imported;
}

inline Stream current_stream_by_table(const DLPackExchangeAPI* table, Device device) {
  void* handle = nullptr;
  if (device.is_gpu() && table->current_work_stream(kDLCUDA, device.index, &handle)) {
    fail(ErrorKind::device, "could not get the framework's current stream");
  }
  return Stream::borrow(device, reinterpret_cast<uintptr_t>(handle), nullptr);
}

// Takes GPU memory from a framework without the GIL. If that fails, `otherwise` tries again through
// Python, where the framework raises its own error.
inline Allocator allocator_by_table(const DLPackExchangeAPI* table, Allocator otherwise) {
  if (!table || !otherwise) return otherwise;
  return [table, otherwise](int64_t bytes, const Stream& stream) {
    DLTensor wanted{nullptr, {kDLCUDA, stream.device.index}, 1, {kDLUInt, 8, 1}, &bytes};
    DLManagedTensorVersioned* managed = nullptr;
    const auto ignore_error = [](void*, const char*, const char*) {};
    if (table->managed_tensor_allocator(&wanted, &managed, nullptr, ignore_error))
      return otherwise(bytes, stream);
    const Stream current = current_stream_by_table(table, stream.device);
    return import_tensor(managed, "scratch").on(current, Storage::Origin::framework).storage;
  };
}

template <class Managed>
PyObject* export_as(const Array& array, bool is_copy) {
  struct Export {
    Array array;
    Managed managed;
  };
  auto held = std::make_unique<Export>(Export{array, {}});
  View& view = held->array.view;
  Managed& managed = held->managed;
  const Device device = array.device();
  managed.dl_tensor = {view.data,  {device.is_gpu() ? kDLCUDA : kDLCPU, greater(device.index, 0)},
                       view.ndim,  to_dlpack(view.dtype),
                       view.shape, view.strides,
                       0};
  managed.manager_ctx = held.get();
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  if constexpr (is_versioned<Managed>) {
    managed.version = {1, 0};
    managed.flags = (array.read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                    (is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  }
  // A consumer renames the capsule when it takes over the duty to delete.
  PyObject* capsule = PyCapsule_New(&managed, capsule_name<Managed>, [](PyObject* dying) {
    if (!PyCapsule_IsValid(dying, capsule_name<Managed>)) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(dying, capsule_name<Managed>));
    unused->deleter(unused);
  });
  if (capsule) held.release();
  return capsule;
}

inline PyObject* export_capsule(const Array& array, bool versioned, bool is_copy) {
  return versioned ? export_as<DLManagedTensorVersioned>(array, is_copy)
                   : export_as<DLManagedTensor>(array, is_copy);
}

}  // namespace pixvox::python
