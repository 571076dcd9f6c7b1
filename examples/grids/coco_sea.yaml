# The second half of the fair test of SEA, with the settings that coco_sea_choice.yaml chose. It has the plan.
title: SEA on the COCO subset
recipe: small
seeds: [1, 2, 3, 4, 5]
settings:  # the whole recipe, so that retuning `small` does not change this experiment
  vision_tower: google/siglip-base-patch16-224
  grid_pooling: 3
  embedding_cells: 1
  vocab_size: 2000
  tie_word_embeddings: true
  learn_positions: true
  num_attention_heads: 4
  memory_slots: 16
  d_model: 128
  encoder_layers: 2
  decoder_layers: 2
  ffn_dim: 512
  max_position_embeddings: 28
  dropout: 0.1
  feature_dropout: 0
  word_dropout: 0
  batch_size: 20
  num_train_epochs: 5
  eval_steps: 10000  # once, at the end, so that no run is picked for a lucky epoch
  lr_scheduler_type: cosine
  warmup_steps: 0.08
  weight_decay: 0.1
  max_grad_norm: 1.0
  label_smoothing_factor: 0.1
  teacher_decay: 0
  mixed_precision: "no"
variants:
  - name: No SEA
    settings: {sea_placement: [], learning_rate: 0.002}
  - name: SEA in cross
    settings: {sea_placement: [cross], sea_suppression: 0.3, learning_rate: 0.002}
  - name: Constant gain in cross
    settings: {sea_placement: [cross], sea_gain: constant, sea_suppression: 0.3, learning_rate: 0.002}
  - name: No SEA, then SCST
    scst_from: No SEA
    settings: &scst
      num_train_epochs: 1
      learning_rate: 3.0e-5
      search: beam
      dropout: 0
      num_candidates: 5
      eval_steps: 10000
      teacher_decay: 0
      mixed_precision: "no"
  - name: SEA, then SCST
    scst_from: SEA in cross
    baseline: No SEA, then SCST
    settings: *scst
