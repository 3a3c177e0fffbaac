#include "server/scheduler/placement.h"

#include <random>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankfold {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using v1::Waiting;

ResourceRequest Wants(int64_t bytes, int priority = 2) {
  return {.priority = priority, .least_bytes = bytes, .wanted_bytes = bytes};
}

DeviceState DeviceWith(int slots, std::vector<Allocation> allocations = {}) {
  const int idle = slots - static_cast<int>(allocations.size());
  return {.bytes = 100,
          .slots = slots,
          .idle_workers = idle,
          .allocations = std::move(allocations)};
}

// UNSPECIFIED for a job that starts.
std::vector<Waiting::Cause> Causes(const std::vector<ResourceRequest>& queue,
                                   const std::vector<DeviceState>& devices) {
  std::vector<Waiting::Cause> causes;
  for (const Decision& decision : Place(queue, devices)) {
    EXPECT_EQ(!decision.devices.empty(), decision.waiting.message().empty());
    causes.push_back(decision.waiting.cause());
  }
  return causes;
}

constexpr Waiting::Cause kStarts = Waiting::CAUSE_UNSPECIFIED;

TEST(PlacementTest, JobsShareADeviceUntilOneHasToWait) {
  EXPECT_THAT(Causes({Wants(40), Wants(60), Wants(1)}, {DeviceWith(4)}),
              ElementsAre(kStarts, kStarts, Waiting::CAUSE_MEMORY));
  EXPECT_THAT(
      Causes({Wants(40), Wants(61), Wants(1)}, {DeviceWith(4)}),
      ElementsAre(kStarts, Waiting::CAUSE_MEMORY, Waiting::CAUSE_QUEUE));
  EXPECT_THAT(Causes({Wants(1), Wants(1)}, {DeviceWith(1)}),
              ElementsAre(kStarts, Waiting::CAUSE_SLOT));
  EXPECT_THAT(Causes({Wants(101), Wants(1)}, {DeviceWith(1)}),
              ElementsAre(Waiting::CAUSE_DEVICE, kStarts));
}

TEST(PlacementTest, AJobKeepsItsRoomWhileItsWorkerStarts) {
  DeviceState device = DeviceWith(2);
  device.idle_workers = 0;
  EXPECT_THAT(Causes({Wants(60), Wants(60)}, {device}),
              ElementsAre(Waiting::CAUSE_STARTING, Waiting::CAUSE_MEMORY));
}

TEST(PlacementTest, AWaitingJobClosesOnlyOneDevice) {
  const std::vector<ResourceRequest> queue = {Wants(90), Wants(10)};
  EXPECT_EQ(Place(queue, {DeviceWith(3, {{"a", 2, 50}}),
                          DeviceWith(3, {{"b", 2, 20}})})[1]
                .devices.at(0),
            0U);
}

TEST(PlacementTest, ReplicasStartOnAllTheirDevicesOrHoldThemAll) {
  ResourceRequest pair = Wants(10);
  pair.devices = 2;
  const DeviceState busy = DeviceWith(1, {{"a", 2, 5}});
  EXPECT_THAT(
      Place({&pair, 1}, {DeviceWith(1), busy, DeviceWith(1)})[0].devices,
      ElementsAre(0, 2));
  EXPECT_THAT(Causes({pair, Wants(1)}, {DeviceWith(1), busy}),
              ElementsAre(Waiting::CAUSE_SLOT, Waiting::CAUSE_QUEUE));
  EXPECT_THAT(Causes({pair, Wants(1)}, {DeviceWith(2)}),
              ElementsAre(Waiting::CAUSE_DEVICE, kStarts));
  pair.priority = 3;
  EXPECT_THAT(Place({&pair, 1}, {busy, busy})[0].victims, ElementsAre("a"));
}

TEST(PlacementTest, PreemptsOnlyLowerJobsAndNoMoreThanItMust) {
  const auto victims = [](int64_t bytes, int slots,
                          std::vector<Allocation> allocations) {
    const std::vector<ResourceRequest> queue = {Wants(bytes, 3)};
    return Place(queue, {DeviceWith(slots, std::move(allocations))})[0].victims;
  };
  EXPECT_THAT(victims(1, 3, {{"low", 1, 5}, {"old", 2, 5}, {"new", 2, 5}}),
              ElementsAre("low"));
  EXPECT_THAT(victims(1, 2, {{"old", 2, 5}, {"new", 2, 5}}),
              ElementsAre("new"));
  EXPECT_THAT(victims(50, 4, {{"large", 2, 80}, {"small", 1, 5}}),
              ElementsAre("large"));
  EXPECT_THAT(victims(50, 4, {{"equal", 3, 80}, {"small", 1, 5}}), IsEmpty());
  EXPECT_THAT(victims(1, 2, {{"low", 1, 5}, {"leaving", 2, 5, true}}),
              IsEmpty());
}

TEST(PlacementTest, NoStreamOfSmallJobsStarvesALargeOneOrOverfillsADevice) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    std::vector<DeviceState> devices(1 + seed % 3, DeviceWith(4));
    std::vector<ResourceRequest> queue;
    int started = -1;
    for (int round = 0; round < 200 && started < 0; ++round) {
      if (round == 10) queue.push_back(Wants(100));
      while (queue.size() < 6) {
        queue.push_back(Wants(static_cast<int64_t>(1 + random() % 40)));
      }
      const std::vector<Decision> decisions = Place(queue, devices);
      std::vector<ResourceRequest> rest;
      for (size_t i = 0; i < queue.size(); ++i) {
        if (decisions[i].devices.empty()) {
          rest.push_back(queue[i]);
          continue;
        }
        devices[decisions[i].devices[0]].allocations.push_back(
            {"", 2, queue[i].wanted_bytes});
        if (queue[i].wanted_bytes == 100) started = round;
      }
      queue = rest;
      for (DeviceState& device : devices) {
        int64_t bytes = 0;
        for (const Allocation& allocation : device.allocations) {
          bytes += allocation.bytes;
        }
        ASSERT_LE(bytes, device.bytes);
        ASSERT_LE(std::ssize(device.allocations), device.slots);
        // One at a time, so that the device is never empty by chance.
        if (!device.allocations.empty()) {
          device.allocations.erase(device.allocations.begin());
        }
        device.idle_workers =
            device.slots - static_cast<int>(device.allocations.size());
      }
    }
    EXPECT_GE(started, 10) << seed;
    EXPECT_LE(started, 22) << seed;
  }
}

}  // namespace
}  // namespace rankfold
