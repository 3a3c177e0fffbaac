// Stands in for the driver's libnvidia-ml.so.1, with four cards.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string_view>

namespace {

struct Card {
  const char* uuid;
  uint64_t bytes;
  int major;
  unsigned partitioned;
};

std::array kCards = {Card{"GPU-small", (512 + 80) << 20, 8, 0},
                     Card{"GPU-large", (512 + 900) << 20, 9, 0},
                     Card{"GPU-old", 900 << 20, 7, 0},
                     Card{"GPU-partitioned", 900 << 20, 9, 1}};

}  // namespace

extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlShutdown() { return 0; }

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = 13000;
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = kCards.size();
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card** card) {
  *card = &kCards.at(index);
  return 0;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Card** card) {
  constexpr int kNotFound = 6;
  *card = std::ranges::find(kCards, std::string_view(uuid), &Card::uuid);
  return *card == kCards.end() ? kNotFound : 0;
}

int nvmlDeviceGetUUID(Card* card, char* text, unsigned size) {
  std::snprintf(text, size, "%s", card->uuid);
  return 0;
}

int nvmlDeviceGetName(Card* card, char* text, unsigned size) {
  std::snprintf(text, size, "Simulated");
  return 0;
}

int nvmlDeviceGetMemoryInfo(Card* card, uint64_t* total_free_used) {
  uint64_t used = 0;
  if (const char* path = std::getenv("SIMULATED_USED_BYTES_FILE")) {
    std::ifstream(path) >> used;
  }
  used = std::min(used, card->bytes);
  total_free_used[0] = card->bytes;
  total_free_used[1] = card->bytes - used;
  total_free_used[2] = used;
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(Card* card, int* major, int* minor) {
  *major = card->major;
  *minor = 0;
  return 0;
}

int nvmlDeviceGetMigMode(Card* card, unsigned* current, unsigned* pending) {
  *current = *pending = card->partitioned;
  return 0;
}
}
