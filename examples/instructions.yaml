# Tunes a small chat model with LoRA. Put the instruction-data.json of Sebastian Raschka's
# LLMs-from-scratch in instructions/ beside this file.
task: instruction_tuning
model:
  pretrained: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: instructions/instruction-data.json
method: lora
