#include "core/train/memory_meter.h"

#include <c10/core/CPUAllocator.h>
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>
#include <utility>

namespace rankfold {
namespace {

std::atomic<int64_t> tensor_bytes = 0;
std::atomic<int64_t> peak_tensor_bytes = 0;

// Aligns by hand: memalign splits blocks so that a freed one no longer fits the
// same request, and the heap then grows with every step.
class CountingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    if (size == 0) return {nullptr, nullptr, Free, c10::kCPU};
    char* block = static_cast<char*>(std::malloc(size + kAlignment));
    TORCH_CHECK_WITH(OutOfMemoryError, block != nullptr, "cannot allocate ",
                     size, " bytes");
    char* data =
        block + kAlignment - reinterpret_cast<uintptr_t>(block) % kAlignment;
    const auto bytes = static_cast<int64_t>(size);
    reinterpret_cast<Header*>(data)[-1] = {block, bytes};
    const int64_t now = tensor_bytes += bytes;
    int64_t peak = peak_tensor_bytes;
    while (now > peak && !peak_tensor_bytes.compare_exchange_weak(peak, now)) {
    }
    return {data, data, Free, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return Free; }

  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }

 private:
  // Fits before the data, because malloc aligns to 16 bytes.
  struct Header {
    void* block;
    int64_t size;
  };
  static constexpr size_t kAlignment = 64;

  static void Free(void* data) {
    if (data == nullptr) return;
    const Header header = static_cast<Header*>(data)[-1];
    tensor_bytes -= header.size;
    std::free(header.block);
  }
};

struct Resident {
  int64_t anonymous;
  // Such as the libraries' code and the tokenised data.
  int64_t files;
  // Of both together.
  int64_t high_water;
};

std::optional<Resident> ReadResident() {
  std::ifstream status("/proc/self/status");
  int64_t anonymous = -1;
  int64_t files = 0;
  int64_t high_water = 0;
  for (std::string line; std::getline(status, line);) {
    std::string key;
    int64_t kibibytes = 0;
    std::istringstream(line) >> key >> kibibytes;
    if (key == "RssAnon:") anonymous = kibibytes << 10;
    if (key == "RssFile:" || key == "RssShmem:") files += kibibytes << 10;
    if (key == "VmHWM:") high_water = kibibytes << 10;
  }
  if (anonymous < 0) return std::nullopt;
  return Resident{anonymous, files, high_water};
}

}  // namespace

void ConfigureProcessMemory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
  // oneDNN and LibTorch would each keep 1,024 compiled products, of 1 MiB each.
  setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16", /*overwrite=*/1);
  setenv("LRU_CACHE_CAPACITY", "16", /*overwrite=*/1);
  static auto* const allocator = new CountingAllocator();
  c10::SetCPUAllocator(allocator, /*priority=*/1);
}

void ReturnFreeMemory() { malloc_trim(0); }

MemoryMeter::MemoryMeter() {
  // An earlier task of this process may have raised the mark.
  std::ofstream("/proc/self/clear_refs") << "5";
  if (const auto resident = ReadResident()) idle_ = resident->anonymous;
}

v1::Memory HeldBy(const Parameters& parameters) {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t state = 0;
  const auto bytes = [](const at::Tensor& tensor) {
    return tensor.defined() ? static_cast<int64_t>(tensor.nbytes()) : 0;
  };
  for (const Parameter& parameter : parameters.all()) {
    weights += bytes(parameter.value);
    gradients += bytes(parameter.value.grad());
    state += bytes(parameter.rest);
    for (const at::Tensor& tensor : parameter.state) state += bytes(tensor);
  }
  for (const auto& [name, buffer] : parameters.buffers()) {
    state += bytes(buffer);
  }
  v1::Memory memory;
  memory.set_weights_bytes(weights);
  memory.set_gradients_bytes(gradients);
  memory.set_optimizer_bytes(state);
  return memory;
}

v1::Memory MemoryMeter::Measure(const Parameters& parameters) {
  v1::Memory memory = HeldBy(parameters);
  // If the model has shrunk since the last call, the peak came before that.
  const int64_t held = TotalHeld(memory);
  const int64_t held_at_peak =
      std::max(held, std::exchange(held_before_, held));
  memory.set_activations_bytes(std::max<int64_t>(
      0, peak_tensor_bytes.exchange(tensor_bytes) - held_at_peak));
  if (const auto peak = Peak()) memory.set_peak_bytes(*peak);
  return memory;
}

std::optional<int64_t> MemoryMeter::Peak() {
  const auto resident = ReadResident();
  if (!resident || !idle_) return std::nullopt;
  // File pages come and go, and those that have gone are still in the mark. So
  // it starts afresh after each reading, where the kernel allows that.
  files_ = std::max(files_, resident->files);
  const int64_t peak =
      std::max(resident->anonymous, resident->high_water - files_);
  if (std::ofstream("/proc/self/clear_refs") << "5" << std::flush) {
    files_ = resident->files;
  }
  return peak_ = std::max(peak_, peak - *idle_);
}

}  // namespace rankfold
