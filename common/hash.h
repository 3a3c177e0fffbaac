#ifndef RANKFOLD_COMMON_HASH_H_
#define RANKFOLD_COMMON_HASH_H_

#include <cstdint>
#include <string_view>

// Hashes that never change between builds, because seeded runs depend on them.

namespace rankfold {

// The finaliser of SplitMix64.
constexpr uint64_t Mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

constexpr uint64_t Combine(uint64_t hash, uint64_t value) {
  return Mix64(Mix64(hash + 0x9E3779B97F4A7C15ULL) + value);
}

// FNV-1a.
constexpr uint64_t HashText(std::string_view text) {
  uint64_t hash = 0xCBF29CE484222325ULL;
  for (const char c : text) {
    hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001B3ULL;
  }
  return hash;
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_HASH_H_
