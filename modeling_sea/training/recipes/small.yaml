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
  sea_suppression: 0.3  # a gain of 0.6 to 1.1. The paper's 1 triples the attention's output
  # SCST gains more from a model that has not memorised its training captions.
  dropout: 0.2
  feature_dropout: 0.3
  word_dropout: 0.15

xe:
  batch_size: 20
  num_train_epochs: 20
  patience: 6
  learning_rate: 1.0e-3
  lr_scheduler_type: cosine
  warmup_steps: 0.08
  weight_decay: 0.5
  max_grad_norm: 1.0
  teacher_decay: 0.998

scst:
  batch_size: 20
  num_train_epochs: 8
  patience: 5
  learning_rate: 1.2e-4  # XE's weight decay leaves small weights, which a higher rate upsets
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  max_grad_norm: 1.0
  dropout: 0.1
  feature_dropout: 0.0
  word_dropout: 0.0
  search: sample  # on a model this small, it gains more than beams do
  num_candidates: 10  # five gave a noisier baseline, and a lower score
  teacher_decay: 0.997
