// The Python face of the executor. It trusts its caller, the planner, with every size and address.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "executor.h"
#include "masks.h"

#define QCORE_TEXT(...) #__VA_ARGS__
#define QCORE_EXPANDED_TEXT(...) QCORE_TEXT(__VA_ARGS__)

namespace nb = nanobind;

namespace qcore {
namespace {

std::vector<std::string> split_names(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  return {std::istream_iterator<std::string>(words), {}};
}

// Fields that a dict leaves out stay zero. `tables` gets the objects that own the addresses.
template <class T>
void read(nb::handle source, T& target, nb::list& tables) {
  if constexpr (requires { T::kFields; }) {
    static const auto names = split_names(T::kFields);
    const auto values = nb::cast<nb::dict>(source);
    size_t index = 0, found = 0;
    const auto read_field = [&](auto& field) {
      if (PyObject* value = PyDict_GetItemString(values.ptr(), names[index++].c_str())) {
        read(value, field, tables);
        ++found;
      }
    };
    std::apply([&](auto&... fields) { (read_field(fields), ...); }, target.fields());
    if (found != values.size()) throw std::invalid_argument(std::string("expected ") + T::kFields);
  } else if constexpr (std::is_same_v<T, Ref>) {
    std::tie(target.base, target.offset) = nb::cast<std::pair<Size, Size>>(source);
  } else if constexpr (std::is_pointer_v<T>) {
    target = reinterpret_cast<T>(nb::cast<uintptr_t>(source));
    tables.append(source);
  } else {
    target = nb::cast<T>(source);
  }
}

template <size_t... kIndex>
Op read_op(const std::string& kind, nb::dict fields, nb::list& tables,
           std::index_sequence<kIndex...>) {
  static const auto kinds = split_names(QCORE_EXPANDED_TEXT(QCORE_OPS));
  Op op;
  if (!((kinds[kIndex] == kind && (read(fields, op.emplace<kIndex>(), tables), true)) || ...)) {
    throw std::invalid_argument("unknown kind of step: " + kind);
  }
  return op;
}

bool run(const Program& program, int threads, const std::vector<uintptr_t>& addresses,
         const Batch* batch, double* seconds) {
  std::vector<uint8_t*> tensors(addresses.size());
  std::ranges::transform(addresses, tensors.begin(),
                         [](uintptr_t address) { return reinterpret_cast<uint8_t*>(address); });
  nb::gil_scoped_release release;
  return program.run(tensors, threads, batch, seconds);
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // Models often live until the interpreter exits.

  nb::enum_<Activation>(module, "Activation")
      .value("clamp", Activation::clamp)
      .value("leaky_relu", Activation::leaky_relu)
      .value("tanh", Activation::tanh)
      .value("sigmoid", Activation::sigmoid)
      .value("hardsigmoid", Activation::hardsigmoid)
      .value("hardswish", Activation::hardswish)
      .value("silu", Activation::silu)
      .value("gelu", Activation::gelu);

  nb::enum_<Statistic>(module, "Statistic")
      .value("sum", Statistic::sum)
      .value("bounds", Statistic::bounds)
      .value("moments", Statistic::moments);

  nb::class_<Kernels>(module, "Kernels")
      .def_ro("name", &Kernels::name)
      .def_ro("lanes", &Kernels::lanes)
      .def_ro("panel_vectors", &Kernels::panel_vectors)
      .def_ro("word_inputs", &Kernels::word_inputs)
      .def("exercise", [](const Kernels& kernels, Size count) { return kernels.exercise(count); });
  module.def("supported_kernels", &supported_kernels, nb::rv_policy::reference);

  nb::enum_<Witness::Kind>(module, "WitnessKind")
      .value("bool_mask", Witness::Kind::bool_mask)
      .value("float_mask", Witness::Kind::float_mask)
      .value("factor", Witness::Kind::factor);
  nb::class_<Witness>(module, "Witness").def(nb::init<Witness::Kind, Size, Strides, Size>());
  module.def("live_lengths", &live_lengths);
  module.def("bytes_at", [](uintptr_t address, size_t size) {
    return nb::bytes(reinterpret_cast<const void*>(address), size);
  });

  nb::class_<Batch>(module, "Batch")
      .def(nb::init<Size, std::vector<Strides>, std::vector<Size>, std::vector<Size>, bool>());

  nb::class_<Program>(module, "Program")
      .def("__init__",
           [](Program* self, const Kernels& kernels, Size arena_bytes, Size scratch_bytes,
              const std::vector<std::pair<Size, Size>>& windows) {
             new (self) Program{&kernels, {}, arena_bytes, scratch_bytes, {}};
             for (const auto& [start, bytes] : windows) self->windows.push_back({start, bytes});
           })
      .def("add",
           [](Program& program, const std::string& kind, nb::dict fields, nb::list tables,
              Size tasks, bool waits, bool is_chained) {
             constexpr auto kEachOp = std::make_index_sequence<std::variant_size_v<Op>>();
             program.add({read_op(kind, fields, tables, kEachOp), tasks, waits, is_chained});
           })
      .def(
          "run",
          [](const Program& program, int threads, const std::vector<uintptr_t>& tensors,
             const Batch* batch) { return run(program, threads, tensors, batch, nullptr); },
          nb::arg(), nb::arg(), nb::arg().none())
      .def(
          "time",
          [](const Program& program, int threads, const std::vector<uintptr_t>& tensors,
             const Batch* batch) {
            std::vector<double> seconds(program.steps.size());
            run(program, threads, tensors, batch, seconds.data());
            return seconds;
          },
          nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace qcore
