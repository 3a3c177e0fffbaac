#include "server/api/corpus_cache.h"

#include <malloc.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/hashed_file.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/log.h"
#include "common/sha256.h"
#include "common/status.h"

namespace rankfold {
namespace {

// Reading this much takes a tenth of a second.
constexpr int64_t kSmallDataBytes = 1 << 20;

// A stored file's name is its hash.
std::string KeyOf(const InputHashes& inputs, const CorpusSources& sources) {
  const v1::JobSpec& spec = sources.spec;
  const Pretrained* pretrained = sources.pretrained;
  std::string text = absl::StrCat(
      kReaderVersion, " ", CorpusFooter::kFormatVersion, " ", spec.task(), " ",
      spec.operation(), " ", Sha256Of(StableBytes(sources.hold_out)), " ",
      spec.model().has_positions(), " ", spec.output().trim(), " ",
      KeepsBest(spec), " ", Sha256Of(spec.distillation().unlabelled()), " ",
      spec.distillation().augmented_copies(), " ",
      Sha256Of(StableBytes(spec.data())));
  for (const auto& [name, path] : sources.paths) {
    absl::StrAppend(&text, " ", Sha256Of(name), "=", Sha256Of(inputs.at(name)));
  }
  if (pretrained == nullptr) return Sha256Of(text);
  for (const auto& [name, path] : pretrained->files()) {
    if (!name.ends_with(".safetensors")) {
      absl::StrAppend(&text, " ", name, "=", path.filename().native());
    }
  }
  return Sha256Of(text);
}

}  // namespace

absl::StatusOr<HeldFile> CorpusCache::Get(const PlanCall& call,
                                          const InputHashes& inputs,
                                          const CorpusSources& sources) {
  const std::string key = KeyOf(inputs, sources);
  const std::filesystem::path entry = state_.path / "cache" / key;
  const auto find = [&]() -> absl::StatusOr<HeldFile> {
    ASSIGN_OR_RETURN(
        HeldFile held,
        state_.files->Find(
            ReadFile(entry, kChunkBytes).value_or("").substr(0, 64)));
    RETURN_IF_ERROR(OpenCorpus(held.path).status());
    return held;
  };
  if (auto known = find(); known.ok()) return known;

  int64_t bytes = 0;
  std::string hashes;
  for (const auto& [name, path] : sources.paths) {
    bytes += SizeOrZero(path);
    if (!DataRoots::IsReference(inputs.at(name))) {
      absl::StrAppend(&hashes, " ", inputs.at(name));
    }
  }
  ASSIGN_OR_RETURN(const ReaderQueue::Turn turn,
                   readers_.Await(call, bytes > kSmallDataBytes, key));
  // Another call may have done the work meanwhile.
  if (auto known = find(); known.ok()) return known;
  const absl::Cleanup trim = [] { malloc_trim(0); };
  ASSIGN_OR_RETURN(HeldFile held, Build(call.caller, inputs, sources));
  // An entry that is torn or missing only costs the work again.
  WriteFile(entry, held.file.sha256() + hashes).IgnoreError();
  return held;
}

absl::StatusOr<HeldFile> CorpusCache::Build(const Caller& caller,
                                            const InputHashes& inputs,
                                            const CorpusSources& sources) {
  FileStore& files = *state_.files;
  DiskQuotas::Claim claim(quotas_, caller.QuotaOwner());
  int64_t length = 0;
  RETURN_IF_ERROR(claim.Grow(0, 0));
  for (const auto& [name, path] : sources.paths) {
    if (!DataRoots::IsReference(inputs.at(name))) {
      RETURN_IF_ERROR(files.DropIfDamaged(inputs.at(name)));
    }
  }
  ASSIGN_OR_RETURN(const ScratchDirectory scratch,
                   ScratchDirectory::Create(state_.scratch, "corpus-"));
  // Scratch files take the disk's room for a moment, and none of the quota.
  const auto check_room = [&](int64_t bytes) {
    return claim.Grow(length, bytes);
  };
  ASSIGN_OR_RETURN(
      HeldFile held,
      files.Add([&](FileStore::Append append) -> absl::StatusOr<std::string> {
        const absl::Status built = BuildCorpus(
            sources, {scratch.path(), check_room}, [&](std::string_view bytes) {
              length += std::ssize(bytes);
              RETURN_IF_ERROR(check_room(std::ssize(bytes)));
              return append(bytes);
            });
        // First, because a file that changes may also seem damaged.
        for (const auto& [name, path] : sources.paths) {
          if (DataRoots::IsReference(inputs.at(name))) {
            RETURN_IF_ERROR(roots_.Hold(inputs.at(name)).status());
          }
        }
        RETURN_IF_ERROR(built);
        return "";
      }));
  Log(Level::kInfo, "tokenised a data set", {{"sha256", held.file.sha256()}});
  // So that it is kept and counted as an upload is.
  RETURN_IF_ERROR(state_.jobs->AddUploader(held.file.sha256(), caller.name));
  return held;
}

}  // namespace rankfold
