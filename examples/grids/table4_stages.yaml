# The paper's own row of its Table 4, for COCO. The recipe's SCST uses the `camel` reward.
title: "Table 4: cross-entropy, then SCST"
recipe: paper
seeds: [1, 2, 3]
variants:
  - name: XE
    published: {bleu_1: 79.6, bleu_4: 39.9, meteor: 29.7, rouge_l: 59.2, cider: 129.4, spice: 22.9}
  - name: SCST
    scst_from: XE
    published: {bleu_1: 83.0, bleu_4: 41.5, meteor: 30.3, rouge_l: 60.4, cider: 141.2, spice: 24.3}
