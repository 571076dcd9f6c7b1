# Does SEA help? Twelve runs of a small meshed model on Flickr8k, for a CPU.
title: SEA on Flickr8k
recipe: small
seeds: [1, 2, 3]
settings:  # the whole recipe, so that retuning `small` does not change this experiment
  vision_tower: facebook/dinov2-small
  vocab_size: 4000
  tie_word_embeddings: true
  learn_positions: true
  num_attention_heads: 4
  memory_slots: 16
  sea_suppression: 1.0
  image_size: 140
  grid_pooling: 2
  d_model: 128
  encoder_layers: 2
  decoder_layers: 2
  ffn_dim: 512
  dropout: 0.1
  feature_dropout: 0
  word_dropout: 0
  mirror_images: false
  batch_size: 20
  num_train_epochs: 5
  eval_steps: 1500  # once, at the end, so that no run is picked for a lucky epoch
  learning_rate: 2.0e-3
  lr_scheduler_type: cosine
  warmup_steps: 0.08
  weight_decay: 0.1
  max_grad_norm: 1.0
  label_smoothing_factor: 0.1
  teacher_decay: 0.995
variants:
  - name: No SEA
    settings: {sea_placement: []}
  - name: SEA in cross
    settings: {sea_placement: [cross]}
  - name: SEA in encoder
    settings: {sea_placement: [encoder]}
  - name: Constant gain in cross
    settings: {sea_placement: [cross], sea_gain: constant}
