# For sentences without photos (--text), alone or beside pairs. examples/make_base.py makes the base model with it.
model:
  vision_tower: google/siglip-base-patch16-224
  embedding_cells: 8
  grid_pooling: 3
  tokenizer: learned
  vocab_size: 4000
  tie_word_embeddings: true
  learn_positions: true
  decoder_type: plain
  d_model: 192
  encoder_layers: 0
  decoder_layers: 3
  num_attention_heads: 6
  ffn_dim: 768
  sea_suppression: 0.3
  dropout: 0.05
  word_dropout: 0.05

xe:
  batch_size: 48
  num_train_epochs: 5
  optim: muon
  learning_rate: 4.0e-3
  lr_scheduler_type: linear
  warmup_steps: 0.05
  weight_decay: 0.1
  max_grad_norm: 1.0
  teacher_decay: 0.99
  text_noise: 0.8

scst:
  batch_size: 32
  num_train_epochs: 1
  learning_rate: 5.0e-5
  lr_scheduler_type: linear
  warmup_steps: 0.03
  max_grad_norm: 1.0
  dropout: 0.0
  search: beam
  reward: clean
  teacher_decay: 0.99
  text_noise: 0.8
