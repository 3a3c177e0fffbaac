#ifndef RANKFOLD_CORE_PLAN_TEACHER_H_
#define RANKFOLD_CORE_PLAN_TEACHER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "core/data/corpus.h"
#include "core/data/row.h"
#include "core/pretrained/pretrained.h"
#include "core/schema/head_spec.h"
#include "core/schema/spec_checks.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// How a job's teacher is planned: as a job of its own, on the same files.

// A language model's teacher stores so many of each token's logits.
inline constexpr int kTopLogits = 16;

// Sets the defaults that depend on the model from which a classifier or a
// regression model starts.
void AdaptDistillation(const Pretrained& model, v1::JobSpec& spec);

// Fills in and checks `spec.distillation`, if it is there.
void ResolveDistillation(RowFormat rows, HeadKind head, v1::JobSpec& spec,
                         SpecChecks& checks);

// The teacher's spec, as a user might have written it. `student` is `written`
// after ResolveSpec.
v1::JobSpec TeacherSpec(const v1::JobSpec& written, const v1::JobSpec& student);

// An error unless each of the teacher's rows is one of the student's. Language
// models need the same tokens too.
absl::Status CheckSameRows(const Corpus& teacher, const Corpus& student);

// Gives the student's plan that of its teacher, which comes from MakePlan.
absl::Status AddTeacher(v1::Plan teacher, v1::Plan& student);

// Whether the student learns the teacher's pooled vectors too, which mean the
// same to both only if it starts from the teacher.
bool MatchesFeatures(const v1::Plan& student);

// For a task with labels: the rows of logits that the training rows make.
inline int64_t AnswerRows(const v1::DataSummary& data) {
  return data.has_train_words() ? data.train_words() : data.train_rows();
}

// The size of the teacher's stored answers.
int64_t TeacherAnswerBytes(const v1::Plan& student);

// The part of a job's plan that trains the student.
v1::Plan StudentPlan(v1::Plan plan);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_TEACHER_H_
