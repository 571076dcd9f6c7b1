# The first half of the fair test of SEA: six tries for each variant. Run it with --split validation.
#
# The analysis, fixed before any run:
# 1. Each variant takes the learning rate and factor of its best validation CIDEr-D here.
# 2. coco_sea.yaml trains each with those, on seeds 1 to 5, and scores them once on the test split.
# 3. "No SEA" and "SEA" then get one epoch of SCST, at 1e-4 with five samples, and no tuning.
#    Amended: that lowered validation by 9 for both, so neither run left its start. One other setting was then
#    tried, on validation with this grid's best "No SEA", and taken for both: five beams at 3e-5, with no dropout.
# 4. The result is SEA's mean CIDEr-D less that of no SEA, after each stage, with Student's 95% interval.
# 5. The shipped recipes other than `paper` keep SEA unless an interval lies wholly below 0, and take its chosen
#    factor only if an interval lies wholly above 0.
title: Choosing each variant's settings on the COCO subset
recipe: small
seeds: [0]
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
  - {name: "No SEA, 0.0007", settings: {sea_placement: [], learning_rate: 0.0007}}
  - {name: "No SEA, 0.001", settings: {sea_placement: [], learning_rate: 0.001}}
  - {name: "No SEA, 0.0014", settings: {sea_placement: [], learning_rate: 0.0014}}
  - {name: "No SEA, 0.002", settings: {sea_placement: [], learning_rate: 0.002}}
  - {name: "No SEA, 0.0028", settings: {sea_placement: [], learning_rate: 0.0028}}
  - {name: "No SEA, 0.004", settings: {sea_placement: [], learning_rate: 0.004}}
  - {name: "SEA, 0.001, a 0.3", settings: {sea_placement: [cross], sea_suppression: 0.3, learning_rate: 0.001}}
  - {name: "SEA, 0.002, a 0.3", settings: {sea_placement: [cross], sea_suppression: 0.3, learning_rate: 0.002}}
  - {name: "SEA, 0.004, a 0.3", settings: {sea_placement: [cross], sea_suppression: 0.3, learning_rate: 0.004}}
  - {name: "SEA, 0.001, a 1.0", settings: {sea_placement: [cross], sea_suppression: 1.0, learning_rate: 0.001}}
  - {name: "SEA, 0.002, a 1.0", settings: {sea_placement: [cross], sea_suppression: 1.0, learning_rate: 0.002}}
  - {name: "SEA, 0.004, a 1.0", settings: {sea_placement: [cross], sea_suppression: 1.0, learning_rate: 0.004}}
  - {name: "Constant, 0.001, a 0.3", settings: {sea_placement: [cross], sea_gain: constant, sea_suppression: 0.3, learning_rate: 0.001}}
  - {name: "Constant, 0.002, a 0.3", settings: {sea_placement: [cross], sea_gain: constant, sea_suppression: 0.3, learning_rate: 0.002}}
  - {name: "Constant, 0.004, a 0.3", settings: {sea_placement: [cross], sea_gain: constant, sea_suppression: 0.3, learning_rate: 0.004}}
  - {name: "Constant, 0.001, a 1.0", settings: {sea_placement: [cross], sea_gain: constant, sea_suppression: 1.0, learning_rate: 0.001}}
  - {name: "Constant, 0.002, a 1.0", settings: {sea_placement: [cross], sea_gain: constant, sea_suppression: 1.0, learning_rate: 0.002}}
  - {name: "Constant, 0.004, a 1.0", settings: {sea_placement: [cross], sea_gain: constant, sea_suppression: 1.0, learning_rate: 0.004}}
