#include "tests/simulated_gpu/tape.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include <ranges>

namespace rankfold {
namespace {

using at::Tensor;

// Unused by LibTorch itself. It lies beneath autograd, where composite
// operators have been taken apart, and above every device's kernels.
constexpr c10::DispatchKey kKey = c10::DispatchKey::Fake;

thread_local Tape* recording = nullptr;

std::vector<Tensor> TensorsIn(c10::ArrayRef<c10::IValue> values) {
  std::vector<Tensor> tensors;
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) {
      tensors.push_back(value.toTensor());
    } else if (value.isList()) {
      for (Tensor& inner : TensorsIn(value.toListRef())) {
        tensors.push_back(std::move(inner));
      }
    }
  }
  return tensors;
}

// The same memory, with a shape that no later operator changes.
Tensor Frozen(const Tensor& tensor) {
  return tensor.defined() && !tensor.unsafeGetTensorImpl()->is_wrapped_number()
             ? tensor.tensor_data()
             : tensor;
}

c10::IValue Frozen(const c10::IValue& value) {
  if (value.isTensor()) return Frozen(value.toTensor());
  if (!value.isTensorList()) return value;
  std::vector<Tensor> tensors = value.toTensorVector();
  for (Tensor& tensor : tensors) tensor = Frozen(tensor);
  return tensors;
}

bool ReadsBack(const c10::OperatorHandle& op, const c10::Stack& stack) {
  if (op.schema().name() == "aten::index") {
    return std::ranges::any_of(TensorsIn({stack.back()}), [](const Tensor& t) {
      return t.scalar_type() == at::kBool;
    });
  }
  return op.hasTag(at::Tag::data_dependent_output) ||
         op.hasTag(at::Tag::dynamic_output_shape) ||
         op.schema().name().find("linalg_check_errors") != std::string::npos ||
         op.schema().name().find("linalg_svd") != std::string::npos ||
         op.schema().name().find("linalg_qr") != std::string::npos;
}

bool LaunchesNothing(const c10::OperatorHandle& op) {
  return op.hasTag(at::Tag::inplace_view) ||
         op.schema().name().find("empty") != std::string::npos;
}

void Fallback(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard inside(kKey);
  recording->Record(op, *stack);
}

}  // namespace

Tape::Tape(const std::function<void()>& work) {
  static const auto registration =
      c10::Dispatcher::singleton().registerFallback(
          kKey, c10::KernelFunction::makeFromBoxedFunction<Fallback>(),
          "the tape");
  {
    const c10::impl::IncludeDispatchKeyGuard on(kKey);
    recording = this;
    work();
  }
  for (const auto& [tensor, before] : overwritten_ | std::views::reverse) {
    tensor.copy_(before);
  }
  overwritten_.clear();
}

bool Tape::Allocated(const Tensor& tensor) const {
  return allocated_.contains(tensor.storage().unsafeGetStorageImpl());
}

std::string Tape::Describe(const c10::IValue& argument) const {
  if (argument.isList()) {
    std::string text = "[";
    for (const c10::IValue& item : argument.toListRef()) {
      text += Describe(item) + " ";
    }
    return text + "]";
  }
  if (!argument.isTensor()) return c10::str(argument);
  const Tensor& tensor = argument.toTensor();
  if (!tensor.defined()) return "none";
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    return c10::str(c10::IValue(tensor.item()));
  }
  std::string form =
      c10::str(tensor.scalar_type(), tensor.sizes(), tensor.strides());
  if (Allocated(tensor) || tensor.numel() == 0) return form;
  return c10::str(form, "@", tensor.const_data_ptr());
}

void Tape::Record(const c10::OperatorHandle& op, c10::Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView plain;
  const c10::FunctionSchema& schema = op.schema();
  if (ReadsBack(op, stack)) {
    throw CaptureFailed(schema.name() + " reads back from the device");
  }
  Call call{op};
  bool writes = false;
  std::string line = schema.name();
  const size_t first = stack.size() - schema.arguments().size();
  for (size_t i = first; i < stack.size(); ++i) {
    call.arguments.push_back(Frozen(stack[i]));
    line += " " + Describe(stack[i]);
    const c10::AliasInfo* alias = schema.arguments()[i - first].alias_info();
    if (alias == nullptr ||
        !(alias->isWrite() || (!alias->containedTypes().empty() &&
                               alias->containedTypes()[0].isWrite()))) {
      continue;
    }
    writes = true;
    for (const Tensor& tensor : TensorsIn({stack[i]})) {
      if (Allocated(tensor)) continue;
      overwritten_.emplace_back(Frozen(tensor), tensor.clone());
    }
  }
  const std::vector<Tensor> inputs = TensorsIn(call.arguments);
  op.callBoxed(stack);
  for (const Tensor& result : TensorsIn(c10::ArrayRef(stack).slice(first))) {
    call.results.push_back(Frozen(result));
    const bool is_new = std::ranges::none_of(
        inputs, [&](const Tensor& input) { return input.is_alias_of(result); });
    writes = writes || is_new;
    if (is_new &&
        allocated_.insert(result.storage().unsafeGetStorageImpl()).second) {
      allocated_bytes_ += static_cast<int64_t>(result.storage().nbytes());
    }
  }
  if (writes && !LaunchesNothing(op)) launches_.push_back(schema.name());
  lines_.push_back(std::move(line));
  calls_.push_back(std::move(call));
}

void Tape::Replay() {
  const at::AutoDispatchBelowADInplaceOrView plain;
  for (const Call& call : calls_) {
    if (LaunchesNothing(call.op)) continue;
    c10::Stack stack = call.arguments;
    call.op.callBoxed(stack);
    const std::vector<Tensor> results = TensorsIn(stack);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].is_alias_of(call.results[i])) {
        call.results[i].copy_(results[i]);
      }
    }
  }
}

}  // namespace rankfold
