# Does SEA help? Twelve runs of a small meshed model on Flickr8k, for a CPU.
title: SEA on Flickr8k
recipe: small
seeds: [1, 2, 3]
settings:  # all that differs, or may come to differ, from `small`
  grid_pooling: 3
  d_model: 128
  encoder_layers: 2
  decoder_layers: 2
  ffn_dim: 512
  dropout: 0.1
  mirror_images: false
  num_train_epochs: 7
  eval_steps: 2100  # once, at the end, so that no run is picked for a lucky epoch
  learning_rate: 2.0e-3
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
