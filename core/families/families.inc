// Every architecture: its value in the spec, and the name of its NameFamily().
// Of those that can do a task, the first is the default.
RANKFOLD_FAMILY(ARCHITECTURE_BERT, Bert)
RANKFOLD_FAMILY(ARCHITECTURE_ROBERTA, Roberta)
RANKFOLD_FAMILY(ARCHITECTURE_DISTILBERT, DistilBert)
RANKFOLD_FAMILY(ARCHITECTURE_LLAMA, Llama)
RANKFOLD_FAMILY(ARCHITECTURE_DLRM, Dlrm)
