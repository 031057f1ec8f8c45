# Every algorithm that can train a head on frozen DINOv2-S features, under DomainBed's protocol with fewer draws, fewer
# steps and more seeds. ARM needs pixels, and MIRO a pretrained network that trains. See docs/studies/leaderboard.md.
name: leaderboard
protocol: domainbed
seeds: [0, 1, 2, 3, 4]
num_samples: 10

defaults:
  precision: float32
  model:
    use: timm
    name: vit_small_patch14_dinov2.lvd142m
    img_size: 224
    frozen: true
    head: {use: mlp, depth: 1, width: 64}   # the methods that act on features need a hidden layer, so all have one
    dropout: 0                              # fixed, as is the batch, so that a seed's draws train as one stack
  batch_size: 32
  lr: {loguniform: [3e-4, 1e-2]}            # the protocol's rates are for fine-tuning
  augment: false
  max_steps: 300
  eval_every: 100
  keep_weights: selected
  keep_state: false
  stack_size: 32
  resources: {gpu: 0}

datasets:
  PACS: {}
  OfficeCaltech10: {}

# The protocol's warm-ups suit 5,001 steps, so here each ends within the first half of the run.
algorithms:
  ERM: {}
  IRMv1: &warm-up {warmup_steps: {lograndint: [1, 150]}}
  IB-IRM: *warm-up
  BIRM: *warm-up
  PAIR: *warm-up
  IRMGame: {}
  V-REx: *warm-up
  GroupDRO: {}
  EQRM:
    warmup_steps: {lograndint: [15, 150]}
    quantile_lr: {loguniform: [3e-6, 3e-4]}   # raised by the same factor as `lr`
  CORAL: {}
  MMD: {}
  DANN: &narrow {discriminator_width: {lograndint: [32, 256]}}   # it reads 64 features, not 2,048
  CDANN: *narrow
  SagNet: {}
  RSC: {}
  SelfReg: {}
  MLDG: {}
  Fish: {}
  Fishr: {warmup_steps: {randint: [0, 150]}}
  ANDMask: {}
  MTL: {}
  Mixup: {}
  SD: {}
  LabelSmoothing: {}
  Focal: {}
  MMCE: {}
  CLOvE: {}
  JTT: {}
  DFR: {}
