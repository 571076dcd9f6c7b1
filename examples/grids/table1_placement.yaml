# The paper's Table 1, for COCO. Its "Base" is called a basic Transformer, while its model is meshed, and it
# does not say which the two SEA rows used. So each published row stands beside both of ours.
title: "Table 1: where SEA is placed"
recipe: paper
seeds: [1, 2, 3]
settings: {teacher_decay: 0, distillation_weight: 0, keep: student}
variants:
  - name: plain base
    settings: {decoder_type: plain, memory_slots: 0, sea_placement: []}
    published: {bleu_1: 77.5, bleu_4: 37.6, meteor: 29.0, rouge_l: 58.0, cider: 122.6, spice: 21.9}
  - name: plain SEA in encoder
    settings: {decoder_type: plain, memory_slots: 0, sea_placement: [encoder]}
    published: {bleu_1: 78.0, bleu_4: 38.7, meteor: 29.3, rouge_l: 58.5, cider: 125.2, spice: 22.2}
  - name: plain SEA in cross
    settings: {decoder_type: plain, memory_slots: 0, sea_placement: [cross]}
    published: {bleu_1: 78.7, bleu_4: 39.3, meteor: 29.6, rouge_l: 58.9, cider: 126.8, spice: 22.5}
  - name: meshed base
    settings: {sea_placement: []}
    published: {bleu_1: 77.5, bleu_4: 37.6, meteor: 29.0, rouge_l: 58.0, cider: 122.6, spice: 21.9}
  - name: meshed SEA in encoder
    baseline: meshed base
    settings: {sea_placement: [encoder]}
    published: {bleu_1: 78.0, bleu_4: 38.7, meteor: 29.3, rouge_l: 58.5, cider: 125.2, spice: 22.2}
  - name: meshed SEA in cross
    baseline: meshed base
    settings: {sea_placement: [cross]}
    published: {bleu_1: 78.7, bleu_4: 39.3, meteor: 29.6, rouge_l: 58.9, cider: 126.8, spice: 22.5}
