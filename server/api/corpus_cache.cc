#include "server/api/corpus_cache.h"

#include <malloc.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/json.h"
#include "common/log.h"
#include "common/sha256.h"
#include "common/status.h"
#include "core/tasks/registry.h"

namespace rankfold {
namespace {

// Bounds the cores, and the memory for vocabularies, that submissions take.
constexpr size_t kMostReaders = 2;

// A stored file's name is its hash.
std::string KeyOf(const v1::JobSpec& spec, const InputPaths& paths,
                  const Pretrained* pretrained) {
  const v1::DataSpec& data = spec.data();
  const bool seeded = data.has_holdout() && !data.holdout_last();
  std::string text = absl::StrCat(
      kReaderVersion, " ", CorpusFooter::kFormatVersion, " ", spec.task(), " ",
      spec.operation(), " ", seeded ? spec.training().seed() : 0, " ",
      spec.model().has_positions(), " ",
      Sha256Of(spec.distillation().unlabelled()), " ",
      spec.distillation().augmented_copies(), " ", Sha256Of(StableBytes(data)));
  for (const auto& [name, path] : paths) {
    absl::StrAppend(&text, " ", path.filename().native());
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

absl::StatusOr<HeldFile> CorpusCache::Get(const v1::JobSpec& spec,
                                          const InputPaths& paths,
                                          const Pretrained* pretrained) {
  FileStore& files = *state_.files;
  const std::string key = KeyOf(spec, paths, pretrained);
  const std::filesystem::path entry = state_.path / "cache" / key;
  const auto find = [&]() -> absl::StatusOr<HeldFile> {
    ASSIGN_OR_RETURN(HeldFile held,
                     files.Find(ReadFile(entry, 64).value_or("")));
    RETURN_IF_ERROR(OpenCorpus(held.path).status());
    return held;
  };
  if (auto known = find(); known.ok()) return known;

  {
    const auto may_start = [&] {
      return reading_.size() < kMostReaders && !reading_.contains(key);
    };
    const absl::MutexLock lock(mutex_, absl::Condition(&may_start));
    reading_.insert(key);
  }
  const absl::Cleanup release = [&] {
    malloc_trim(0);
    const absl::MutexLock lock(mutex_);
    reading_.erase(key);
  };
  // A retry finds the work of the call that it gave up on.
  if (auto known = find(); known.ok()) return known;
  RETURN_IF_ERROR(state_.disk->CheckRoom(0));
  for (const auto& [name, path] : paths) {
    RETURN_IF_ERROR(files.DropIfDamaged(path.filename()));
  }
  ASSIGN_OR_RETURN(const ScratchDirectory scratch,
                   ScratchDirectory::Create(state_.scratch, "corpus-"));
  const auto check_room = [&](int64_t bytes) {
    return state_.disk->CheckRoom(bytes);
  };
  ASSIGN_OR_RETURN(
      HeldFile held,
      files.Add([&](FileStore::Append append) -> absl::StatusOr<std::string> {
        RETURN_IF_ERROR(BuildCorpus(
            TaskOf(spec.task()), spec, paths, pretrained,
            {scratch.path(), check_room}, [&](std::string_view bytes) {
              RETURN_IF_ERROR(check_room(std::ssize(bytes)));
              return append(bytes);
            }));
        return "";
      }));
  Log(Level::kInfo, "tokenised a data set", {{"sha256", held.file.sha256()}});
  // So that it is kept for as long as an upload. No caller with a name has this
  // one.
  RETURN_IF_ERROR(state_.jobs->AddUploader(held.file.sha256(), ""));
  // An entry that is torn or missing only costs the work again.
  WriteFile(entry, held.file.sha256()).IgnoreError();
  return held;
}

}  // namespace rankfold
