# For a few thousand photos on a laptop's CPU. With --mirror_images, it made the starter model from Flickr8k.
model:
  vision_tower: facebook/dinov2-small
  grid_pooling: 3
  tokenizer: learned
  vocab_size: 4000
  tie_word_embeddings: true
  learn_positions: true
  d_model: 256
  encoder_layers: 1
  decoder_layers: 2
  num_attention_heads: 4
  ffn_dim: 1024
  memory_slots: 16
  # SCST gains more from a model that has not memorised its training captions.
  dropout: 0.15
  feature_dropout: 0.25
  word_dropout: 0.1

xe:
  batch_size: 20
  num_train_epochs: 10
  patience: 3
  learning_rate: 1.0e-3
  lr_scheduler_type: cosine
  warmup_steps: 0.08
  weight_decay: 0.1
  max_grad_norm: 1.0
  teacher_decay: 0.997

scst:
  batch_size: 20
  num_train_epochs: 10
  patience: 5
  learning_rate: 2.0e-4
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  max_grad_norm: 1.0
  dropout: 0.1
  feature_dropout: 0.0
  word_dropout: 0.0
  search: sample
  teacher_decay: 0.997
