#include "server/store/cleaner.h"

#include <filesystem>
#include <string>

#include "common/sha256.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/checks.h"

namespace rankfold {
namespace {

namespace fs = std::filesystem;

class CleanerTest : public testing::Test {
 protected:
  std::string Add(std::string_view content) {
    return Must(state_.files->AddBytes(content)).file.sha256();
  }
  bool Has(const std::string& sha256) const {
    return fs::exists(state_.path / "files" / sha256);
  }

  // As if nothing had been used for two days.
  void Age() const {
    for (const auto& entry : fs::recursive_directory_iterator(state_.path)) {
      fs::last_write_time(
          entry, fs::file_time_type::clock::now() - std::chrono::hours(48));
    }
  }

  Folder folder_;
  StateDirectory state_ = Must(StateDirectory::Open(folder_.path()));
  Cleaner cleaner_{state_, {.jobs = absl::Hours(24), .files = absl::Hours(24)}};
};

TEST_F(CleanerTest, KeepsWhatAJobNeedsOrACallHolds) {
  JobRecord record;
  record.mutable_job()->set_job_id("a");
  record.mutable_job()->set_state(v1::Job::STATE_SUSPENDED);
  (*record.mutable_job()->mutable_inputs())["rows"] = Add("rows");
  (*record.mutable_pretrained())["config.json"] = Add("config");
  record.set_corpus_sha256(Add("corpus"));
  record.add_checkpoints()->mutable_file()->set_sha256(Add("checkpoint"));
  CHECK_OK(state_.jobs->Save(record, {{}}));
  const HeldFile held = Must(state_.files->AddBytes("held"));
  const std::string orphan = Add("orphan");
  Age();
  cleaner_.Sweep();
  for (const char* content :
       {"rows", "config", "corpus", "checkpoint", "held"}) {
    EXPECT_TRUE(Has(Sha256Of(content))) << content;
  }
  EXPECT_FALSE(Has(orphan));
}

TEST_F(CleanerTest, NeverRemovesAFileThatItHasNoRecordOf) {
  folder_.Write("files/" + Sha256Of("model"), "model");
  Must(state_.files->Find(Sha256Of("model")));
  Age();
  cleaner_.Sweep();
  EXPECT_TRUE(Has(Sha256Of("model")));
}

TEST_F(CleanerTest, ASharedFileGoesWithTheLastJobThatNeedsIt) {
  for (const char* id : {"a", "b"}) {
    JobRecord record;
    record.mutable_job()->set_job_id(id);
    record.mutable_job()->set_state(v1::Job::STATE_FAILED);
    record.add_checkpoints()->mutable_file()->set_sha256(Add("shared"));
    CHECK_OK(state_.jobs->Save(record, {{}}));
  }
  for (const char* id : {"a", "b"}) {
    EXPECT_TRUE(Has(Sha256Of("shared")));
    Must(state_.jobs->Delete(id,
                             [](const v1::Job&) { return absl::OkStatus(); }));
    cleaner_.Sweep();
  }
  EXPECT_FALSE(Has(Sha256Of("shared")));
  EXPECT_THAT(Must(state_.jobs->KnownFiles()), testing::IsEmpty());
}

TEST(CleanerRestartTest, RemovesWhatACrashLeftBeforeAnyJobNamedIt) {
  const Folder folder;
  {
    const StateDirectory state = Must(StateDirectory::Open(folder.path()));
    Must(state.files->AddBytes("half a model"));
  }
  const StateDirectory state = Must(StateDirectory::Open(folder.path()));
  Cleaner(state, {}).Sweep();
  EXPECT_TRUE(fs::is_empty(folder.path() / "files"));
}

TEST_F(CleanerTest, KeepsAnUploadForAWhileAfterItsLastUse) {
  for (const char* content : {"used", "unused"}) {
    CHECK_OK(state_.jobs->AddUploader(Add(content), "ci"));
  }
  Age();
  Must(state_.files->Find(Sha256Of("used")));
  cleaner_.Sweep();
  EXPECT_TRUE(Has(Sha256Of("used")));
  EXPECT_FALSE(Has(Sha256Of("unused")));
  Add("unused");
  EXPECT_FALSE(Must(state_.jobs->IsUploader(Sha256Of("unused"), "ci")));
}

TEST_F(CleanerTest, RemovesAPartialUploadOnlyOnceItIsAbandoned) {
  const std::string sha256 = Sha256Of("abc");
  EXPECT_FALSE(
      state_.files
          ->Upload(
              "ci", sha256, 0,
              [&](FileStore::Append append) -> absl::StatusOr<std::string> {
                CHECK_OK(append("ab"));
                Age();
                cleaner_.Sweep();
                return absl::CancelledError();
              })
          .ok());
  EXPECT_EQ(state_.files->UploadedBytes("ci", sha256), 2);
  EXPECT_EQ(state_.files->UploadedBytes("other", sha256), 0);
  cleaner_.Sweep();
  EXPECT_EQ(state_.files->UploadedBytes("ci", sha256), 0);
}

TEST_F(CleanerTest, AnOldJobStaysWhileItIsDownloaded) {
  JobRecord record;
  record.mutable_job()->set_job_id("a");
  record.mutable_job()->set_state(v1::Job::STATE_SUCCEEDED);
  record.mutable_job()->mutable_end_time()->set_seconds(1);
  record.mutable_result_file()->set_sha256(Add("result"));
  CHECK_OK(state_.jobs->Save(record, {{}}));
  cleaner_.Sweep();
  {
    const HeldFile download = Must(state_.files->Find(Sha256Of("result")));
    Age();
    cleaner_.Sweep();
    EXPECT_TRUE(state_.jobs->Find("a").ok());
  }
  cleaner_.Sweep();
  EXPECT_THAT(state_.jobs->Find("a"), FailsWith("no job"));
  EXPECT_FALSE(Has(Sha256Of("result")));
}

}  // namespace
}  // namespace rankfold
