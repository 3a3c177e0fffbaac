#ifndef RANKFOLD_SERVER_API_CORPUS_CACHE_H_
#define RANKFOLD_SERVER_API_CORPUS_CACHE_H_

#include "core/data/corpus_builder.h"
#include "server/api/data_roots.h"
#include "server/api/reader_queue.h"
#include "server/store/disk_quotas.h"
#include "server/store/state_directory.h"

namespace rankfold {

using InputHashes = google::protobuf::Map<std::string, std::string>;

// Tokenises each data set once. The result goes in the file store. A file in
// `cache/`, named by all that the result depends on, holds its hash and then
// those of its sources. Thread-safe.
class CorpusCache {
 public:
  // The references must outlive this.
  CorpusCache(const StateDirectory& state, DiskQuotas& quotas,
              const DataRoots& roots, ReaderQueue& readers)
      : state_(state), quotas_(quotas), roots_(roots), readers_(readers) {}

  // `inputs` has the hash or the reference of each of the sources' paths.
  absl::StatusOr<HeldFile> Get(const PlanCall& call, const InputHashes& inputs,
                               const CorpusSources& sources);

 private:
  // In the call's own directory, and for it alone.
  absl::StatusOr<HeldFile> BuildForCall(const PlanCall& call,
                                        const InputHashes& inputs,
                                        const CorpusSources& sources);
  absl::Status Build(const PlanCall& call, const InputHashes& inputs,
                     const CorpusSources& sources, DiskQuotas::Claim& claim,
                     FileStore::Append append);

  const StateDirectory& state_;
  DiskQuotas& quotas_;
  const DataRoots& roots_;
  ReaderQueue& readers_;
};

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_CORPUS_CACHE_H_
