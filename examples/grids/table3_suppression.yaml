# The paper's Table 3, for COCO. Each row is compared with a = 1.
title: "Table 3: the suppression factor"
recipe: paper
seeds: [1, 2, 3]
variants:
  - name: a = 1.0
    settings: {sea_suppression: 1.0}
    published: {bleu_1: 79.6, bleu_4: 39.9, meteor: 29.7, rouge_l: 59.2, cider: 129.4, spice: 22.9}
  - name: a = 0.6
    settings: {sea_suppression: 0.6}
    published: {bleu_1: 78.8, bleu_4: 39.3, meteor: 29.5, rouge_l: 58.9, cider: 126.9, spice: 22.4}
  - name: a = 0.8
    settings: {sea_suppression: 0.8}
    published: {bleu_1: 78.7, bleu_4: 39.3, meteor: 29.7, rouge_l: 58.9, cider: 127.1, spice: 22.6}
  - name: a = 1.2
    settings: {sea_suppression: 1.2}
    published: {bleu_1: 78.7, bleu_4: 38.7, meteor: 29.4, rouge_l: 58.7, cider: 125.7, spice: 22.4}
  - name: a = 1.4
    settings: {sea_suppression: 1.4}
    published: {bleu_1: 78.4, bleu_4: 38.9, meteor: 29.2, rouge_l: 58.6, cider: 125.4, spice: 22.2}
