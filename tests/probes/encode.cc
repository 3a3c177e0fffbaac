// encode VOCAB LOWERCASE MAX_LENGTH: reads JSON arrays of one or two texts, a
// line each, and prints each one's ids and the number of tokens of type 0.

#include <iostream>

#include "core/data/wordpiece.h"
#include "nlohmann/json.hpp"

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const rankfold::WordPiece tokenizer(
      rankfold::ReadVocabulary({argv[1], argv[1]}).value(),
      std::stoi(argv[2]) != 0);
  for (std::string line; std::getline(std::cin, line);) {
    const auto texts =
        nlohmann::json::parse(line).get<std::vector<std::string>>();
    const rankfold::Encoding encoding =
        tokenizer.Encode(texts, std::stoi(argv[3]));
    std::cout << nlohmann::json{encoding.ids, encoding.first_length} << '\n';
  }
}
