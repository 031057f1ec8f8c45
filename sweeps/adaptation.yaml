# What does each family of methods gain from unlabelled target images, and what does it cost in calibration?
# Nothing here was tuned. See docs/studies/adaptation.md.
name: adaptation
seeds: [0, 1, 2]

datasets:
  PACS:
    test_envs: each
    image_size: 64
    model: {use: resnet18, freeze_bn: false}   # the test-time methods presume statistics of the source
    lr: 1e-4
    batch_size: 16
    max_steps: 300
    eval_every: 300
    eval_sample: 16

algorithms:
  ERM: {}
  # Generalisation, which sees no target image
  CORAL: {}
  # Adaptation during training
  DANN-UDA: {use: DANN, unlabelled: true, discriminator_steps: 0}
  MCC: {}
  # Adaptation of ERM's weights
  BN: {use: ERM, adapt: bn}
  Tent: {use: ERM, adapt: {use: tent, lr: {grid_search: [2.5e-4, 2.5e-3, 2.5e-2]}}}
  T3A: {use: ERM, adapt: {use: t3a, supports: {grid_search: [5, 100]}}}
  SHOT: {use: ERM, adapt: {use: shot, epochs: 3, lr: {grid_search: [1e-3, 1e-2]}}}
  PseudoCal: {use: ERM, adapt: pseudocal}
