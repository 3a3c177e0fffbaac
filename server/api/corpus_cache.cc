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
#include "core/data/split.h"

namespace rankfold {
namespace {

// Reading this much takes a tenth of a second.
constexpr int64_t kSmallDataBytes = 1 << 20;

bool IsLarge(const CorpusSources& sources) {
  int64_t bytes = 0;
  for (const auto& [name, path] : sources.paths) bytes += SizeOrZero(path);
  return bytes > kSmallDataBytes;
}

// A stored file's name is its hash.
std::string KeyOf(const InputHashes& inputs, const CorpusSources& sources) {
  const v1::JobSpec& spec = sources.spec;
  const Pretrained* pretrained = sources.pretrained;
  std::string text = absl::StrCat(
      kReaderVersion, " ", CorpusFooter::kFormatVersion, " ", spec.task(), " ",
      spec.operation(), " ", Sha256Of(StableBytes(sources.hold_out)), " ",
      spec.model().has_positions(), " ", spec.output().trim(), " ",
      KeepsBest(spec), MayStopEarly(spec) ? "? " : " ",
      Sha256Of(spec.distillation().unlabelled()), " ",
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
  if (call.files != nullptr) return BuildForCall(call, inputs, sources);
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

  std::string hashes;
  for (const auto& [name, path] : sources.paths) {
    if (!DataRoots::IsReference(inputs.at(name))) {
      absl::StrAppend(&hashes, " ", inputs.at(name));
    }
  }
  ASSIGN_OR_RETURN(const ReaderQueue::Turn turn,
                   readers_.Await(call, IsLarge(sources), key));
  // Another call may have done the work meanwhile.
  if (auto known = find(); known.ok()) return known;
  const absl::Cleanup trim = [] { malloc_trim(0); };
  DiskQuotas::Claim claim(quotas_, call.caller.QuotaOwner());
  RETURN_IF_ERROR(claim.Grow(0, 0));
  ASSIGN_OR_RETURN(
      HeldFile held,
      state_.files->Add(
          [&](FileStore::Append append) -> absl::StatusOr<std::string> {
            RETURN_IF_ERROR(Build(call, inputs, sources, claim, append));
            return "";
          }));
  Log(Level::kInfo, "tokenised a data set", {{"sha256", held.file.sha256()}});
  // So that it is kept and counted as an upload is.
  RETURN_IF_ERROR(
      state_.jobs->AddUploader(held.file.sha256(), call.caller.name));
  // An entry that is torn or missing only costs the work again.
  WriteFile(entry, held.file.sha256() + hashes).IgnoreError();
  return held;
}

absl::StatusOr<HeldFile> CorpusCache::BuildForCall(
    const PlanCall& call, const InputHashes& inputs,
    const CorpusSources& sources) {
  ASSIGN_OR_RETURN(const ReaderQueue::Turn turn,
                   readers_.Await(call, IsLarge(sources), ""));
  const absl::Cleanup trim = [] { malloc_trim(0); };
  DiskQuotas::Claim claim(quotas_, call.caller.QuotaOwner());
  HeldFile held{.path = call.files->directory / "corpus"};
  ASSIGN_OR_RETURN(const Descriptor file, Descriptor::Create(held.path));
  RETURN_IF_ERROR(
      Build(call, inputs, sources, claim,
            [&](std::string_view bytes) { return file.Write(bytes); }));
  return held;
}

absl::Status CorpusCache::Build(const PlanCall& call, const InputHashes& inputs,
                                const CorpusSources& sources,
                                DiskQuotas::Claim& claim,
                                FileStore::Append append) {
  for (const auto& [name, path] : sources.paths) {
    if (call.Find(name) == nullptr &&
        !DataRoots::IsReference(inputs.at(name))) {
      RETURN_IF_ERROR(state_.files->DropIfDamaged(inputs.at(name)));
    }
  }
  ASSIGN_OR_RETURN(const ScratchDirectory scratch,
                   ScratchDirectory::Create(state_.scratch, "corpus-"));
  int64_t length = 0;
  // Scratch files take the disk's room for a moment, and none of the quota.
  const auto check_room = [&](int64_t bytes) {
    return claim.Grow(length, bytes);
  };
  absl::Status built = BuildCorpus(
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
  return built;
}

}  // namespace rankfold
