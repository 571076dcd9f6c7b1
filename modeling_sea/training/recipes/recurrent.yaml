# A CNN's bare grid and an attending GRU, in the manner of Show, Attend and Tell: the classic baseline.
# Add --sea_placement cross for SEA, or --context static for no attention.
model:
  vision_tower: timm:resnet50.a1_in1k
  tokenizer: learned
  vocab_size: 4000
  tie_word_embeddings: true
  decoder_type: recurrent
  context: attention
  sea_placement: []
  d_model: 256
  encoder_layers: 0
  dropout: 0.2

xe:
  batch_size: 20
  num_train_epochs: 6
  patience: 3
  learning_rate: 2.0e-3
  lr_scheduler_type: cosine
  warmup_steps: 0.05
  weight_decay: 0.1
  max_grad_norm: 1.0
  teacher_decay: 0.995

scst:
  batch_size: 20
  num_train_epochs: 6
  patience: 3
  learning_rate: 1.0e-4
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  max_grad_norm: 1.0
  search: sample
  teacher_decay: 0.995
