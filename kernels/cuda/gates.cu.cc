// CoMERA's penalties and pruning. Each is one block, with a thread for a bond.

#include <cmath>

#include "kernels/cuda/launch.h"

namespace rankfold::fused::cuda {
namespace {

constexpr int kThreads = 1024;

template <typename Visit>
__device__ void ForEachBond(const GateMatrix& m, const Visit& visit) {
  for (int bond = Thread(); bond < m.bonds; bond += kThreads) visit(bond);
  __syncthreads();
}

// A bond's row of the matrix.
struct Bond {
  // The least of the largest gates, which keep the bond's least rank.
  struct Kept {
    __device__ bool IsAbove(float other, int other_place) const {
      return other < gate || (other == gate && other_place > place);
    }

    float gate;
    int place;
  };

  __device__ Bond(const GateMatrix& m, int bond)
      : gates(m.gates + int64_t{bond} * m.width),
        live(m.live + int64_t{bond} * m.width) {
    const int count =
        m.least[bond] == 0 ? 0 : (m.min_rank < 1 ? 1 : m.min_rank);
    for (int pass = 0; pass < count; ++pass) {
      Kept best{-INFINITY, m.width};
#pragma unroll 8
      for (int i = 0; i < m.width; ++i) {
        const float gate = gates[i];
        if (Prunable(i) && gate > best.gate) best = {gate, i};
      }
      kept = best;
    }
  }

  __device__ bool Prunable(int i) const {
    const bool below = kept.IsAbove(gates[i], i);
    return live[i] && below;
  }

  float* gates;
  bool* live;
  Kept kept{INFINITY, -1};
};

// The model's size at some ranks. Each list has a number for each bond, and one
// more.
struct Sizes {
  __device__ Sizes(const GateMatrix& matrix, double* scratch)
      : m(matrix),
        counts(scratch),
        sums(counts + m.bonds + 1),
        spare(sums + m.bonds + 1) {
    if (Thread() == 0) {
      counts[m.bonds] = sums[m.bonds] = 1;
      Shared<double>() = 0;
    }
    ForEachBond(m, [&](int bond) {
      int count = 0;
      double sum = 0;
#pragma unroll 8
      for (int i = bond * m.width; i < (bond + 1) * m.width; ++i) {
        const float gate = m.gates[i];
        count += m.live[i] ? 1 : 0;
        sum += m.live[i] ? gate : 0;
      }
      counts[bond] = count;
      sums[bond] = sum;
    });
    // Whole numbers, so the order of the sum does not matter.
    double own = 0;
    for (int bond = Thread(); bond < m.bonds; bond += kThreads) {
      own += counts[bond] *
             (static_cast<double>(m.modes_before[bond]) *
                  counts[m.previous[bond]] +
              static_cast<double>(m.next[bond] == m.bonds ? m.modes_after[bond]
                                                          : 0));
    }
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      own += __shfl_xor_sync(0xFFFFFFFF, own, distance);
    }
    if (Lane() == 0) atomicAdd(&Shared<double>(), own);
    __syncthreads();
    size = Shared<double>();
  }

  __device__ double Slope(const double* ranks, int bond) const {
    return static_cast<double>(m.modes_before[bond]) * ranks[m.previous[bond]] +
           static_cast<double>(m.modes_after[bond]) * ranks[m.next[bond]];
  }

  const GateMatrix& m;
  double *counts, *sums, *spare;
  double size;
};

__global__ __launch_bounds__(kThreads, 1) void GatePenalty(
    const __grid_constant__ GateMatrix m,
    const __grid_constant__ GatePenalties p, double* scratch) {
  const auto blend = static_cast<float>(1 - p.loss_memory);
  const float loss_sum = *p.loss_sum + blend * (*p.loss - *p.loss_sum);
  const float loss_weight = *p.loss_weight + blend * (1 - *p.loss_weight);
  const Sizes sizes(m, scratch);
  const bool late = !*p.is_early && sizes.size > *p.target_size;
  const bool on_size =
      *p.target_loss * sizes.size > *p.target_size * (loss_sum / loss_weight);
  Branch branch = on_size ? p.on_size : p.on_loss;
  if (!late) branch = {1, *p.is_early ? p.size_penalty : 0};
  if (Thread() == 0) {
    *p.loss_sum = loss_sum;
    *p.loss_weight = loss_weight;
    *p.weight = static_cast<float>(branch.loss);
    *p.l2 = *p.is_early || late
                ? static_cast<float>(2 * p.size_penalty / p.initial_squares)
                : 0;
  }
  auto* kept = reinterpret_cast<Bond::Kept*>(sizes.counts);
  ForEachBond(m, [&](int index) {
    sizes.spare[index] =
        sizes.Slope(sizes.sums, index) * branch.size / p.initial_size;
    kept[index] = Bond(m, index).kept;
  });
  for (int i = Thread(); i < m.bonds * m.width; i += kThreads) {
    const bool prunable = kept[i / m.width].IsAbove(m.gates[i], i % m.width);
    const auto pull = static_cast<float>(sizes.spare[i / m.width]);
    p.pull[i] = m.live[i] && prunable ? pull : 0;
  }
}

__global__ __launch_bounds__(kThreads, 1) void GatePruning(
    const __grid_constant__ GateMatrix m, const double* floor,
    double* scratch) {
  const Sizes sizes(m, scratch);
  double* savings = sizes.spare;
  ForEachBond(m, [&](int index) {
    float weakest = INFINITY;
#pragma unroll 8
    for (int i = index * m.width; i < (index + 1) * m.width; ++i) {
      const float gate = m.gates[i];
      weakest = fminf(weakest, m.live[i] ? gate : INFINITY);
    }
    savings[index] = -1;
    if (weakest > m.threshold) return;
    const Bond bond(m, index);
    int dying = 0;
    for (int i = 0; i < m.width; ++i) {
      dying += bond.Prunable(i) && bond.gates[i] <= m.threshold ? 1 : 0;
    }
    savings[index] = dying == 0 ? -1 : dying * sizes.Slope(sizes.counts, index);
  });
  double* left = sizes.sums;
  ForEachBond(m, [&](int index) {
    left[index] = sizes.counts[index];
    if (savings[index] < 0) return;
    double saved = 0;
    for (int earlier = 0; earlier < index; ++earlier) {
      saved += fmax(savings[earlier], 0.0);
    }
    const Bond bond(m, index);
    for (int i = 0; i < m.width; ++i) {
      if (!bond.Prunable(i) || bond.gates[i] > m.threshold) continue;
      if (*floor > 0 && saved >= sizes.size - *floor) return;
      saved += sizes.Slope(sizes.counts, index);
      bond.live[i] = false;
      --left[index];
    }
  });
  ForEachBond(m, [&](int index) {
    bool emptied = false;
    for (int64_t other = m.layer[index]; m.min_rank == 0 && other < m.bonds;
         other = m.next[other]) {
      emptied = emptied || left[other] == 0;
    }
    if (!emptied) return;
    for (int i = 0; i < m.width; ++i) m.live[index * m.width + i] = false;
  });
  const float spared = 1.01F * m.threshold;
  for (int i = Thread(); i < m.bonds * m.width; i += kThreads) {
    const float gate = m.gates[i];
    m.gates[i] = m.live[i] ? (gate < spared ? spared : gate) : 0;
  }
}

constexpr Grid OneBlock() { return {dim3(1), kThreads, sizeof(double)}; }

}  // namespace

void PenaliseGates(const Queue& queue, const GateMatrix& gates,
                   const GatePenalties& penalties, double* scratch) {
  Launch<GatePenalty>(queue, OneBlock(),
                      {0, int64_t{9} * gates.bonds * gates.width}, gates,
                      penalties, scratch);
}

void PruneGates(const Queue& queue, const GateMatrix& gates,
                const double* floor, double* scratch) {
  Launch<GatePruning>(queue, OneBlock(),
                      {0, int64_t{9} * gates.bonds * gates.width}, gates, floor,
                      scratch);
}

}  // namespace rankfold::fused::cuda
