// Every task: its value in the spec, and the name of its NameTask() and
// NameRuntime().
RANKFOLD_TASK(TASK_TEXT_CLASSIFICATION, TextClassification)
RANKFOLD_TASK(TASK_TEXT_REGRESSION, TextRegression)
RANKFOLD_TASK(TASK_MASKED_LM, MaskedLm)
RANKFOLD_TASK(TASK_CAUSAL_LM, CausalLm)
RANKFOLD_TASK(TASK_CLICK_PREDICTION, ClickPrediction)
