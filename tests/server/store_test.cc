#include "common/sha256.h"
#include "server/store/state_directory.h"
#include "tests/support/checks.h"

namespace rankfold {
namespace {

JobRecord Record(const std::string& id, v1::Job::State state) {
  JobRecord record;
  record.mutable_job()->set_job_id(id);
  record.mutable_job()->set_state(state);
  return record;
}

TEST(StoreTest, AChangeDoesNotBringADeletedJobBack) {
  const Folder folder;
  const StateDirectory state = Must(StateDirectory::Open(folder.path()));
  EXPECT_TRUE(absl::IsNotFound(state.jobs->Save(
      Record("a", v1::Job::STATE_PENDING), {}, /*existing=*/true)));
}

TEST(StoreTest, JobsAndLogsSurviveReopening) {
  const Folder folder;
  const std::string id = "x'); DROP TABLE jobs; --";
  {
    const StateDirectory state = Must(StateDirectory::Open(folder.path()));
    CHECK_OK(state.jobs->Save(Record("first", v1::Job::STATE_PENDING), {{}}));
    CHECK_OK(state.jobs->Save(Record(id, v1::Job::STATE_RUNNING), {{}, {}}));
    EXPECT_FALSE(Must(state.jobs->ReadLog(id, 2)).ended);
    CHECK_OK(state.jobs->Save(Record(id, v1::Job::STATE_FAILED), {{}}));
  }
  const StateDirectory state = Must(StateDirectory::Open(folder.path()));
  const JobStore::LogPart part = Must(state.jobs->ReadLog(id, 1));
  ASSERT_EQ(part.events.size(), 2U);
  EXPECT_EQ(part.events[1].sequence(), 3);
  EXPECT_TRUE(part.ended);
  EXPECT_TRUE(Must(state.jobs->ReadLog(id, 3)).ended);
  EXPECT_EQ(Must(state.jobs->Unfinished()).at(0).job().job_id(), "first");
  EXPECT_EQ(Must(state.jobs->Count(v1::Job::STATE_FAILED)), 1);
  EXPECT_THAT(state.jobs->Find("other"), FailsWith("no job \"other\""));
}

TEST(StoreTest, AStateAndItsEventsAreStoredTogetherOrNotAtAll) {
  const Folder folder;
  const StateDirectory state = Must(StateDirectory::Open(folder.path()));
  CHECK_OK(state.jobs->Save(Record("a", v1::Job::STATE_RUNNING), {{}}));
  CHECK_OK(Must(Database::Open(folder.path() / "rankfold.db"))
               .Execute("CREATE TRIGGER broken BEFORE INSERT ON events "
                        "WHEN new.sequence = 3 "
                        "BEGIN SELECT RAISE(ABORT, 'no room'); END"));
  EXPECT_THAT(state.jobs->Save(Record("a", v1::Job::STATE_SUCCEEDED), {{}, {}}),
              FailsWith("no room"));
  EXPECT_EQ(Must(state.jobs->Find("a")).job().state(), v1::Job::STATE_RUNNING);
  EXPECT_EQ(Must(state.jobs->LastSequence("a")), 1);
}

TEST(StoreTest, WhatAnUnfinishedDeletionLeavesIsNeverAJobsLog) {
  const Folder folder;
  const StateDirectory state = Must(StateDirectory::Open(folder.path()));
  for (const char* id : {"a", "b", "c"}) {
    CHECK_OK(state.jobs->Save(Record(id, v1::Job::STATE_FAILED),
                              std::vector<v1::Event>(300)));
  }
  CHECK_OK(Must(Database::Open(folder.path() / "rankfold.db"))
               .Execute("DELETE FROM jobs WHERE id != 'b'"));
  CHECK_OK(state.jobs->Save(Record("a", v1::Job::STATE_PENDING), {{}}));
  CHECK_OK(state.jobs->DeleteStrayLogs());
  EXPECT_EQ(Must(state.jobs->LastSequence("a")), 1);
  EXPECT_EQ(Must(state.jobs->LastSequence("b")), 300);
  EXPECT_EQ(Must(state.jobs->LastSequence("c")), 0);
}

TEST(StoreTest, RefusesADirectoryThatIsNotItsOwn) {
  const Folder foreign;
  foreign.Write("notes.txt", "mine");
  EXPECT_THAT(StateDirectory::Open(foreign.path()),
              FailsWith("holds other files"));

  const Folder newer;
  const auto database = newer.path() / "rankfold.db";
  CHECK_OK(
      Must(Database::Open(database))
          .Execute("PRAGMA journal_mode = WAL; PRAGMA user_version = 1000"));
  const auto changed = std::filesystem::last_write_time(newer.path());
  const std::string before = Must(Sha256OfFile(database));
  EXPECT_THAT(StateDirectory::Open(newer.path()), FailsWith("has format 1000"));
  EXPECT_EQ(std::filesystem::last_write_time(newer.path()), changed);
  EXPECT_EQ(Must(Sha256OfFile(database)), before);

  const Folder damaged;
  damaged.Write("rankfold.db", std::string(4096, 'x'));
  EXPECT_TRUE(absl::IsDataLoss(StateDirectory::Open(damaged.path()).status()));
}

// Turns a closed state directory into one that release 0.1.0 could have left.
void RevertToFormat2(const Folder& folder) {
  CHECK_OK(Must(Database::Open(folder.path() / "rankfold.db"))
               .Execute("DROP TABLE unreferenced_files; "
                        "DROP TABLE protected_files; PRAGMA user_version = 2"));
}

TEST(StoreTest, Format2IsMigratedWithoutPuttingAnyFileAtRisk) {
  const Folder folder;
  {
    const StateDirectory state = Must(StateDirectory::Open(folder.path()));
    for (const char* content : {"result", "upload", "of a newer job"}) {
      Must(state.files->AddBytes(content));
    }
    JobRecord record = Record("a", v1::Job::STATE_SUCCEEDED);
    record.mutable_result_file()->set_sha256(Sha256Of("result"));
    CHECK_OK(state.jobs->Save(record, {{}}));
    CHECK_OK(state.jobs->AddUploader(Sha256Of("upload"), "ci"));
  }
  RevertToFormat2(folder);
  for (int opening = 0; opening < 2; ++opening) {
    const StateDirectory state = Must(StateDirectory::Open(folder.path()));
    EXPECT_EQ(Must(state.jobs->List({}, 9, 9)).at(0).job_id, "a");
    EXPECT_EQ(Must(state.jobs->ReadLog("a", 0)).events.at(0).sequence(), 1);
    EXPECT_TRUE(Must(state.jobs->IsUploader(Sha256Of("upload"), "ci")));
    EXPECT_THAT(Must(state.jobs->UnreferencedFiles()),
                testing::ElementsAre(Sha256Of("upload")));
    EXPECT_THAT(Must(state.jobs->ProtectedFiles()),
                testing::ElementsAre(Sha256Of("of a newer job")));
  }
}

TEST(StoreTest, AMigrationThatFailsChangesNothing) {
  const Folder folder;
  Must(StateDirectory::Open(folder.path()));
  RevertToFormat2(folder);
  Database database = Must(Database::Open(folder.path() / "rankfold.db"));
  CHECK_OK(database.Execute("CREATE TABLE protected_files (obstacle)"));
  EXPECT_THAT(StateDirectory::Open(folder.path()), FailsWith("already exists"));
  EXPECT_EQ(Must(database.QueryInteger("PRAGMA user_version")), 2);
  EXPECT_THAT(database.Query("SELECT * FROM unreferenced_files"),
              FailsWith("no such table"));
}

TEST(StoreTest, RefusesAFormatOlderThanAnyRelease) {
  const Folder folder;
  CHECK_OK(Must(Database::Open(folder.path() / "rankfold.db"))
               .Execute("PRAGMA user_version = 1"));
  EXPECT_THAT(StateDirectory::Open(folder.path()), FailsWith("has format 1"));
}

TEST(StoreTest, AnEmptyDatabaseWithNoFilesIsAFirstStartThatWasCutShort) {
  const Folder folder;
  folder.Write("rankfold.db", "");
  EXPECT_TRUE(StateDirectory::Open(folder.path()).ok());
}

TEST(StoreTest, ReopensAtAPathWithTheCharactersOfAUri) {
  const Folder folder;
  const auto path = folder.path() / "a%20b?c#d";
  {
    const StateDirectory state = Must(StateDirectory::Open(path));
    Must(state.files->AddBytes("abc"));
  }
  EXPECT_TRUE(StateDirectory::Open(path).ok());
}

TEST(StoreTest, FilesAreNamedByContentAndAFailedUploadLeavesNothing) {
  const Folder folder;
  const StateDirectory state = Must(StateDirectory::Open(folder.path()));
  EXPECT_THAT(state.files->Add([](FileStore::Append append) {
    CHECK_OK(append("ab"));
    return absl::StatusOr<std::string>(Sha256Of("abc"));
  }),
              FailsWith("announced SHA-256"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path() / "files"));
  EXPECT_TRUE(std::filesystem::is_empty(state.scratch));

  const v1::File file = Must(state.files->AddBytes("abc")).file;
  EXPECT_THAT(file.sha256(), testing::StartsWith("ba7816bf8f01cfea"));
  EXPECT_EQ(Must(state.files->Find(file.sha256())).file.size_bytes(), 3);
  EXPECT_THAT(state.files->Find("../rankfold.db"),
              FailsWith("is not a SHA-256"));
}

}  // namespace
}  // namespace rankfold
