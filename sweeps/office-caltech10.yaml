# Each environment of Office-Caltech10 held out in turn. The images are small and the runs short, so that
# all 24 finish in minutes on a CPU. Without the lines from `image_size` on, it trains in full.
name: office-caltech10
seeds: [0, 1, 2]

defaults:
  precision: float32

datasets:
  OfficeCaltech10:
    test_envs: each
    image_size: 64
    model: {use: timm, name: resnet18.a1_in1k}
    lr: 2e-3
    backbone_lr_factor: 0.1
    lr_schedule: cosine
    batch_size: 8                   # per environment
    max_steps: 60
    eval_every: 30
    eval_sample: 32

algorithms:
  ERM: {}
  CORAL: {}
