// encode TOKENIZER LOWERCASE MAX_LENGTH: reads JSON arrays of one or two texts,
// a line each, and prints each one's ids and the number of tokens of type 0.

#include <iostream>

#include "common/files.h"
#include "core/data/tokenizer_json.h"
#include "core/data/wordpiece.h"
#include "nlohmann/json.hpp"

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  using namespace rankfold;  // NOLINT(google-build-using-namespace)
  const std::string path = argv[1];
  const absl::StatusOr<Tokenizer> tokenizer =
      path.ends_with(".json")
          ? ReadTokenizerJson(path, ReadFile(path, 1 << 26).value())
          : BertTokenizer(ReadVocabulary({path, path}).value(),
                          {.lowercase = std::stoi(argv[2]) != 0});
  if (!tokenizer.ok()) {
    std::cerr << tokenizer.status().message();
    return 1;
  }
  for (std::string line; std::getline(std::cin, line);) {
    const auto texts =
        nlohmann::json::parse(line).get<std::vector<std::string>>();
    const Encoding encoding = tokenizer->Encode(texts, std::stoi(argv[3]));
    std::cout << nlohmann::json{encoding.ids, encoding.first_length} << '\n';
  }
}
