#include "tests/host_cuda/host_cuda.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <utility>
#include <vector>

// Saves the callee-saved registers and the stack pointer in `from`, and resumes
// `to`. swapcontext would do, but it makes two system calls for each switch.
extern "C" void HostCudaSwitch(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl HostCudaSwitch
HostCudaSwitch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace host_cuda {

Index thread_index;
Index block_index;
Index grid_size;

namespace {

enum class State : uint8_t { kReady, kAtWarpBarrier, kAtBlockBarrier, kDone };

constexpr size_t kStackWords = 8 << 10;

struct Context {
  void* pointer = nullptr;
  // For AddressSanitizer.
  const void* bottom = nullptr;
  size_t size = 0;
};

struct Copy {
  void* to;
  // Null for zeros.
  const void* from;
};

struct Fiber {
  std::vector<void*> stack = std::vector<void*>(kStackWords);
  Context context;
  State state = State::kDone;
  unsigned exchanges = 0;
  // The last group is not yet committed.
  std::vector<std::vector<Copy>> copies;
};

struct Machine {
  // Fibers outlive launches, so no stack is ever unwound or poisoned twice.
  std::vector<Fiber> fibers;
  // Two for each warp, so that an exchange needs only one barrier.
  std::vector<std::array<Message, kWarp>> mailboxes;
  Context scheduler;
  const std::function<void()>* kernel = nullptr;
  void* shared = nullptr;
  size_t shared_bytes = 0;
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed)
};

Machine& TheMachine() {
  static auto* const machine = new Machine();
  return *machine;
}

// AddressSanitizer must be told of every change of stack.
void Leave(void** fake_stack, const Context& to) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(fake_stack, to.bottom, to.size);
#endif
}

void Arrive(void* fake_stack, Context* record_previous) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(
      fake_stack,
      record_previous == nullptr ? nullptr : &record_previous->bottom,
      record_previous == nullptr ? nullptr : &record_previous->size);
#endif
}

void Switch(Context& from, const Context& to, Context* record_previous) {
  void* fake_stack = nullptr;
  Leave(&fake_stack, to);
  HostCudaSwitch(&from.pointer, to.pointer);
  Arrive(fake_stack, record_previous);
}

void Wait(State state) {
  Machine& machine = TheMachine();
  Fiber& fiber = machine.fibers[thread_index.x];
  fiber.state = state;
  Switch(fiber.context, machine.scheduler, &machine.scheduler);
}

void FiberMain() {
  Machine& machine = TheMachine();
  Arrive(nullptr, &machine.scheduler);
  while (true) {
    (*machine.kernel)();
    Wait(State::kDone);
  }
}

void AddFiber(Machine& machine) {
  Fiber& fiber = machine.fibers.emplace_back();
  // Six registers, then the address to return to, aligned as after a call.
  fiber.stack[kStackWords - 2] = reinterpret_cast<void*>(&FiberMain);
  fiber.context = {static_cast<void*>(&fiber.stack[kStackWords - 8]),
                   static_cast<void*>(fiber.stack.data()),
                   kStackWords * sizeof(void*)};
}

std::vector<unsigned> InOrder(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (CurrentSettings().order == Order::kBackward) std::ranges::reverse(order);
  if (CurrentSettings().order == Order::kShuffled) {
    std::ranges::shuffle(order, TheMachine().random);
  }
  return order;
}

// Runs until each of the warp's threads is at a block barrier, or done.
void RunWarp(Machine& machine, unsigned first) {
  const std::vector<unsigned> lanes = InOrder(kWarp);
  unsigned waiting = 0;
  do {
    waiting = 0;
    for (const unsigned lane : lanes) {
      Fiber& fiber = machine.fibers[first + lane];
      if (fiber.state == State::kDone) continue;
      thread_index = {first + lane, 0, 0};
      Switch(machine.scheduler, fiber.context, nullptr);
      waiting += fiber.state == State::kAtWarpBarrier ? 1 : 0;
    }
    Require(waiting == 0 || waiting == kWarp,
            "only part of a warp reached a warp-wide operation");
  } while (waiting > 0);
}

void RunBlock(Machine& machine, unsigned threads) {
  const auto fibers = std::span(machine.fibers).first(threads);
  for (Fiber& fiber : fibers) {
    fiber.state = State::kReady;
    fiber.exchanges = 0;
    fiber.copies.assign(1, {});
  }
  Require(posix_memalign(&machine.shared, 128, machine.shared_bytes) == 0,
          "out of memory");
  std::memset(machine.shared, 0xFF, machine.shared_bytes);
  size_t done = 0;
  while (done == 0) {
    for (const unsigned warp : InOrder(threads / kWarp)) {
      RunWarp(machine, warp * kWarp);
    }
    done = std::ranges::count(fibers, State::kDone, &Fiber::state);
  }
  Require(done == threads, "only part of a block reached a barrier");
  std::free(std::exchange(machine.shared, nullptr));
}

}  // namespace

Settings& CurrentSettings() {
  static Settings settings;
  return settings;
}

void Require(bool condition, const char* message) {
  if (condition) return;
  std::fprintf(stderr, "host_cuda: %s\n", message);
  std::abort();
}

void RunGrid(Index grid, unsigned threads, size_t shared_bytes,
             const std::function<void()>& kernel) {
  Require(threads > 0 && threads <= 1024 && threads % kWarp == 0,
          "a block must be 1 to 32 whole warps");
  Require(grid.x > 0 && grid.y > 0 && grid.z > 0 && grid.y < 65536 &&
              grid.z < 65536,
          "the grid is outside CUDA's limits");
  Machine& machine = TheMachine();
  while (machine.fibers.size() < threads) AddFiber(machine);
  machine.mailboxes.resize(size_t{threads} / kWarp * 2);
  machine.shared_bytes = shared_bytes;
  grid_size = grid;
  machine.kernel = &kernel;
  for (const unsigned block : InOrder(grid.x * grid.y * grid.z)) {
    block_index = {block % grid.x, block / grid.x % grid.y,
                   block / grid.x / grid.y};
    RunBlock(machine, threads);
  }
}

void SyncBlock() { Wait(State::kAtBlockBarrier); }

void SyncWarp() { Wait(State::kAtWarpBarrier); }

void* SharedMemory() { return TheMachine().shared; }

bool IsShared(const void* address) {
  const Machine& machine = TheMachine();
  return reinterpret_cast<uintptr_t>(address) -
             reinterpret_cast<uintptr_t>(machine.shared) <
         machine.shared_bytes;
}

const Message* Exchange(const Message& own) {
  Machine& machine = TheMachine();
  const unsigned turn = machine.fibers[thread_index.x].exchanges++ % 2;
  auto& mailbox = machine.mailboxes[thread_index.x / kWarp * 2 + turn];
  mailbox[Lane()] = own;
  SyncWarp();
  return mailbox.data();
}

void CopyAsync(void* to, const void* from, bool inside) {
  Require(IsShared(to) && (reinterpret_cast<uintptr_t>(to) |
                           reinterpret_cast<uintptr_t>(from)) %
                                  16 ==
                              0,
          "a copy is not aligned, or not to shared memory");
  std::memset(to, 0xFF, 16);
  TheMachine().fibers[thread_index.x].copies.back().push_back(
      {to, inside ? from : nullptr});
}

void CommitCopies() {
  TheMachine().fibers[thread_index.x].copies.emplace_back();
}

void WaitForCopies(size_t pending) {
  auto& groups = TheMachine().fibers[thread_index.x].copies;
  for (; groups.size() > pending + 1; groups.erase(groups.begin())) {
    for (const auto& [to, from] : groups.front()) {
      constexpr std::array<char, 16> kZeros{};
      std::memcpy(to, from == nullptr ? kZeros.data() : from, 16);
    }
  }
}

}  // namespace host_cuda
