# The recurrent baselines on Flickr8k, for a CPU.
title: Recurrent decoders on Flickr8k
recipe: recurrent
seeds: [1]
variants:
  - name: Static context
    settings: {context: static}
  - name: Attention
  - name: Attention with SEA
    baseline: Attention
    settings: {sea_placement: [cross]}
