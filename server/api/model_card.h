#ifndef RANKFOLD_SERVER_API_MODEL_CARD_H_
#define RANKFOLD_SERVER_API_MODEL_CARD_H_

#include <string>

#include "rankfold/v1/job.pb.h"

namespace rankfold {

// A model's README.md, with the metadata that Hugging Face's hub reads.
std::string ModelCard(const v1::Plan& plan, const v1::Result& result);

// Adds what a worker leaves to the server: the format's version, the lineage
// and any card. The result has its files and its state.
void CompleteResult(const v1::Plan& plan, v1::Result& result);

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_API_MODEL_CARD_H_
