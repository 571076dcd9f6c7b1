# The paper's Table 2, for COCO. Its rows without SEA are a basic Transformer, so the step to SEA here also
# adds the mesh and the memory; table1_placement.yaml tells those apart. The published figures are the
# table's: the paper's text gives 123.9 for RN50x4 with SEA.
title: "Table 2: tower, SEA and teacher"
recipe: paper
seeds: [1, 2, 3]
variants:
  - name: ViT-B-32
    baseline: ViT-B-32
    settings:
      vision_tower: "open_clip:ViT-B-32-quickgelu/openai"
      <<: &base {decoder_type: plain, memory_slots: 0, sea_placement: [],
        <<: &no_teacher {teacher_decay: 0, distillation_weight: 0, keep: student}}
    published: {bleu_1: 76.1, bleu_4: 36.4, meteor: 28.3, rouge_l: 57.0, cider: 118.0, spice: 21.0}
  - name: ViT-B-32 with SEA
    baseline: ViT-B-32
    settings: {vision_tower: "open_clip:ViT-B-32-quickgelu/openai", <<: *no_teacher}
    published: {bleu_1: 76.6, bleu_4: 37.0, meteor: 28.3, rouge_l: 57.2, cider: 118.7, spice: 21.3}
  - name: ViT-B-32 with SEA and teacher
    baseline: ViT-B-32 with SEA
    settings: {vision_tower: "open_clip:ViT-B-32-quickgelu/openai"}
    published: {bleu_1: 76.5, bleu_4: 36.6, meteor: 28.4, rouge_l: 57.1, cider: 118.8, spice: 21.3}
  - name: ViT-B-16
    baseline: ViT-B-16
    settings:
      vision_tower: "open_clip:ViT-B-16-quickgelu/openai"
      <<: *base
    published: {bleu_1: 77.7, bleu_4: 38.4, meteor: 29.3, rouge_l: 58.2, cider: 124.0, spice: 22.0}
  - name: ViT-B-16 with SEA
    baseline: ViT-B-16
    settings: {vision_tower: "open_clip:ViT-B-16-quickgelu/openai", <<: *no_teacher}
    published: {bleu_1: 78.2, bleu_4: 38.5, meteor: 29.2, rouge_l: 58.3, cider: 124.7, spice: 22.1}
  - name: ViT-B-16 with SEA and teacher
    baseline: ViT-B-16 with SEA
    settings: {vision_tower: "open_clip:ViT-B-16-quickgelu/openai"}
    published: {bleu_1: 78.5, bleu_4: 38.8, meteor: 28.9, rouge_l: 58.5, cider: 124.8, spice: 21.8}
  - name: RN50x4
    baseline: RN50x4
    settings:
      vision_tower: "open_clip:RN50x4-quickgelu/openai"
      <<: *base
    published: {bleu_1: 77.3, bleu_4: 37.7, meteor: 28.6, rouge_l: 57.7, cider: 121.1, spice: 21.4}
  - name: RN50x4 with SEA
    baseline: RN50x4
    settings: {vision_tower: "open_clip:RN50x4-quickgelu/openai", <<: *no_teacher}
    published: {bleu_1: 77.5, bleu_4: 38.0, meteor: 28.9, rouge_l: 58.0, cider: 122.9, spice: 21.7}
  - name: RN50x4 with SEA and teacher
    baseline: RN50x4 with SEA
    settings: {vision_tower: "open_clip:RN50x4-quickgelu/openai"}
    published: {bleu_1: 77.3, bleu_4: 37.9, meteor: 28.9, rouge_l: 57.9, cider: 121.9, spice: 21.7}
  - name: RN50x16
    baseline: RN50x16
    settings:
      vision_tower: "open_clip:RN50x16-quickgelu/openai"
      <<: *base
    published: {bleu_1: 77.5, bleu_4: 37.6, meteor: 29.0, rouge_l: 58.0, cider: 122.6, spice: 21.9}
  - name: RN50x16 with SEA
    baseline: RN50x16
    settings: {vision_tower: "open_clip:RN50x16-quickgelu/openai", <<: *no_teacher}
    published: {bleu_1: 78.7, bleu_4: 39.3, meteor: 29.6, rouge_l: 58.9, cider: 126.8, spice: 22.5}
  - name: RN50x16 with SEA and teacher
    baseline: RN50x16 with SEA
    settings: {vision_tower: "open_clip:RN50x16-quickgelu/openai"}
    published: {bleu_1: 79.6, bleu_4: 39.9, meteor: 29.7, rouge_l: 59.2, cider: 129.6, spice: 22.9}
