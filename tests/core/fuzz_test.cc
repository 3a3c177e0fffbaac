// Seeded damage to a good file of each format. Whatever comes of it, the parser
// must return, and what it accepts must be usable.

#include <unistd.h>

#include "client/spec_file.h"
#include "common/hash.h"
#include "core/data/rows.h"
#include "core/data/tokenizer_json.h"
#include "core/pretrained/config_reader.h"
#include "core/pretrained/safetensors.h"
#include "core/schema/model_size.h"
#include "core/schema/weight_formats.h"
#include "core/tasks/registry.h"
#include "core/train/checkpoint_layout.h"
#include "simdjson.h"
#include "tests/support/checks.h"

namespace rankfold {
namespace {

// `parse` gets each damaged copy. Some must be accepted and some refused.
void Fuzz(const std::string& good,
          absl::FunctionRef<absl::Status(const std::string&)> parse) {
  constexpr std::array kPieces = {
      "\"",           ",",          ";",        "\t",
      "\n",           "\r",         "-",        "0",
      "1e99",         "4294967296", "\xFF\xFE", "\xE9",
      "\xEF\xBB\xBF", "\x1F\x8B",   "null",     "[]",
      "{}",           "\\",         " "};
  const char* scale = std::getenv("RANKFOLD_FUZZ_ROUNDS");
  ASSERT_EQ(parse(good), absl::OkStatus());
  auto random = [count = uint64_t{0}]() mutable { return Mix64(++count); };
  std::array<int, 2> outcomes = {};
  for (int round = 0; round < (scale == nullptr ? 1500 : std::stoi(scale));
       ++round) {
    std::string text = good;
    for (uint64_t edit = random() % 3; edit < 3 && !text.empty(); ++edit) {
      const size_t at = random() % text.size();
      switch (random() % 4) {
        case 0:
          text[at] = static_cast<char>(random());
          break;
        case 1:
          text.insert(at, text.substr(random() % text.size(), random() % 20));
          break;
        case 2:
          text.erase(at, random() % 8 == 0 ? text.size() : random() % 5);
          break;
        default:
          text.replace(at, random() % 2, kPieces[random() % kPieces.size()]);
      }
    }
    // A hang ends the program.
    alarm(60);
    const absl::Status status = parse(text);
    alarm(0);
    ++outcomes[status.ok() ? 1 : 0];
    ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
    ASSERT_TRUE(simdjson::validate_utf8(status.message())) << status;
  }
  EXPECT_THAT(outcomes, testing::Each(testing::Gt(0)));
}

TEST(FuzzTest, TablesAndTexts) {
  const Folder folder;
  for (
      const auto& [task, good] : std::vector<std::pair<v1::Task, std::string>>{
          {v1::TASK_TEXT_CLASSIFICATION,
           "Title\r\n\r\ntext,label\r\n\"a, \"\"é\"\"\nb\",1\r\nc,0\r\n"},
          {v1::TASK_TEXT_CLASSIFICATION,
           "sentence1\tsentence2\tlabel\n\"a\tb\t1\nc\td\t-\n"},
          {v1::TASK_TEXT_CLASSIFICATION,
           std::string("\xFF\xFEt\0,\0y\0\n\0\x3D\xD8\0\xDE,\0"
                       "1\0",
                       18)},
          {v1::TASK_TEXT_CLASSIFICATION,
           "text\tlabel\n\"a \"\"b\"\"\nc\"\t1\nd\t0\n"},
          {v1::TASK_TEXT_CLASSIFICATION, "__label__a é b\n__label__c d\n"},
          {v1::TASK_TEXT_CLASSIFICATION,
           R"([{"text": "a]", "y": 1}, {"Text": "\"", "y": 0}])"},
          {v1::TASK_TEXT_CLASSIFICATION,
           R"({"text":{"0":"a","1":"b"},"y":{"0":1,"1":0}})"},
          {v1::TASK_TEXT_REGRESSION,
           R"({"columns":["text","y"],"index":[0,1],"data":[["a",1.5],["b",0]]})"},
          {v1::TASK_TEXT_CLASSIFICATION,
           R"({"input_ids":[1,20,3,0],"attention_mask":[1,1,1,0],"token_type_ids":[0,0,1,0],"y":1})"
           "\n"
           R"({"input_ids":"[4 5]","y":0})"},
          {v1::TASK_MULTI_LABEL_CLASSIFICATION,
           "text,labels\na,\"['x', \"\"\\ud83d\\ude00\\xe9\"\"]\"\nb,x|y\nc,[1 "
           "2]\n"},
          {v1::TASK_MULTI_LABEL_CLASSIFICATION, "text,x,y\na,1,0\nb,True,\n"},
          {v1::TASK_TOKEN_CLASSIFICATION,
           "-DOCSTART- O\n\n# a\né NN B-x\n#b NN I-x\n\nc NN O\n"},
          {v1::TASK_TOKEN_CLASSIFICATION,
           R"({"tokens": ["a", "é"], "tags": ["O", "U-x"]})"
           "\n{\"tokens\": [], \"tags\": []}"},
          {v1::TASK_TOKEN_CLASSIFICATION,
           "sentence_id,word,tag\n1,é,O\n,b,B-x\n2,c,O\n"},
          {v1::TASK_INSTRUCTION_TUNING,
           R"({"history":[["a","b"]],"messages":[{"from":"human","value":"é"},{"role":"gpt","content":[{"text":"c"}]}]})"
           "\n{\"messages\": []}"},
          {v1::TASK_INSTRUCTION_TUNING,
           "system,instruction,input,output\ns,a,,é\n,b,c,d\n"},
          {v1::TASK_MASKED_LM, "{\"code\": \"a\\n\\u00e9\"}\n{\"code\": 2}\n"},
          {v1::TASK_CAUSAL_LM,
           "plain tëxt\n\nof lines, one of which is lóng enough to be cut in "
           "two, 東京東京東京東京\n"},
          {v1::TASK_CLICK_PREDICTION, "x;shop;click\n1,5;a;0\n-2;b;1\n"}}) {
    Fuzz(good, [&](const std::string& text) {
      const InputFile file{"f", folder.Write("f", text)};
      v1::JobSpec spec;
      spec.set_task(task);
      spec.mutable_data()->set_max_length(1);
      const RowFormat format = TaskOf(task).row_format();
      absl::Status detected = DetectColumns(file, format, spec);
      if (!detected.ok()) return detected;
      return ForEachRow(spec, format, file,
                        [](const Row& row) {
                          for (const std::string& field : row.fields) {
                            EXPECT_TRUE(simdjson::validate_utf8(field));
                          }
                          EXPECT_TRUE(simdjson::validate_utf8(row.label));
                          return absl::OkStatus();
                        })
          .status();
    });
  }
}

TEST(FuzzTest, Specs) {
  const Folder folder;
  Fuzz(
      "task: causal_lm\ndata: {train: [a, 'b']}\nmethod:\n  comera: &c "
      "{target_bytes: 4Gi}\n"
      "scheduling: {deadline_seconds: 1d2h}\nlabels: {\"é\": b}\n",
      [&](const std::string& text) {
        return ReadSpec(folder.Write("f", text), {}).status();
      });
}

TEST(FuzzTest, TokenizerJson) {
  for (
      const char* good : {
          R"({"added_tokens":[{"id":0,"content":"<s>","lstrip":true}],"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","pattern":{"Regex":"\\s*b?"}},{"type":"ByteLevel"}]},
          "post_processor":{"type":"RobertaProcessing","cls":["<s>",0],"sep":["<s>",0]},"model":{"vocab":{"a":1,"b":2,"ab":3,"aa":14},"merges":["a b",["a","a"]]}})",
          R"({"normalizer":{"type":"Sequence","normalizers":[{"type":"Precompiled","precompiled_charsmap":"DAAAAACAAQBhDQAAAAAAgGIA"},{"type":"Strip"},{"type":"Replace","pattern":{"Regex":" +"},"content":" "}]},
          "pre_tokenizer":{"type":"Metaspace","replacement":"▁"},"model":{"type":"Unigram","unk_id":0,"byte_fallback":true,"vocab":[["?",0],["▁b",-1],["b",-2],["<0xC3>",0],["<0xA9>",0]]}})",
          R"({"normalizer":{"type":"BertNormalizer"},"pre_tokenizer":{"type":"BertPreTokenizer"},"model":{"unk_token":"?","vocab":{"?":0,"a":1,"##b":2}}})"}) {
    Fuzz(good, [](const std::string& text) {
      const auto tokenizer = ReadTokenizerJson("f", text);
      if (!tokenizer.ok()) return tokenizer.status();
      EXPECT_THAT(
          tokenizer->Encode({{"aab <s> é", "ab"}}, 9).ids,
          testing::Each(testing::AllOf(
              testing::Ge(0), testing::Lt(std::ssize(tokenizer->tokens)))));
      return absl::OkStatus();
    });
  }
}

TEST(FuzzTest, SafetensorsAndConfig) {
  Fuzz(SafetensorsHeader(FileEntries({{"a", {2, 3}}, {"b", {1}}},
                                     v1::OutputSpec::WEIGHTS_FP32)) +
           std::string(28, 'x'),
       [](const std::string& text) {
         const auto tensors = ReadSafetensors("f", text);
         if (!tensors.ok()) return tensors.status();
         for (const auto& [name, tensor] : *tensors) {
           EXPECT_LE(tensor.bytes.end(), text.data() + text.size());
           EXPECT_TRUE(tensor.type != StoredTensor::Type::kFloat32 ||
                       4 * Product(tensor.shape) == std::ssize(tensor.bytes));
         }
         return absl::OkStatus();
       });
  Fuzz(
      R"({"model_type":"llama","hidden_size":8,"num_hidden_layers":1,"num_attention_heads":2,"intermediate_size":4,"max_position_embeddings":9,"vocab_size":5,"eos_token_id":[1],
           "rankfold":{"format_version":1,"task":"causal_lm","layers":{"x":{"format":"tt","rows":4,"columns":3,"row_modes":[2,2],"column_modes":[3],"ranks":[2,1]}}}})",
      [](const std::string& text) {
        return ReadStoredConfig("f", text).status();
      });
}

TEST(FuzzTest, Checkpoints) {
  internal::CheckpointHeader header;
  for (const int64_t rows : {3, 0}) {
    auto& tensor = *header.add_tensors();
    tensor.set_name("a");
    tensor.set_type("F32");
    tensor.add_shape(rows);
    tensor.add_shape(300);
  }
  // The damage goes to the start, since the tensors' bytes are not parsed.
  Fuzz(CheckpointStart(header), [](std::string text) {
    text += PaddingAfter(text.size());
    text.append(3600, 'x');
    const auto parts = SplitCheckpoint(text);
    if (!parts.ok()) {
      return absl::InvalidArgumentError(parts.status().message());
    }
    for (size_t i = 0; i < parts->tensors.size(); ++i) {
      const auto& entry = parts->header.tensors(static_cast<int>(i));
      EXPECT_LE(parts->tensors[i].end(), text.data() + text.size());
      EXPECT_TRUE(entry.type() != "F32" ||
                  4 * Product(entry.shape()) == std::ssize(parts->tensors[i]));
    }
    return absl::OkStatus();
  });
}

}  // namespace
}  // namespace rankfold
