# SHOT from USPS to MNIST, with the settings of its authors' digit code. See docs/studies/adaptation.md.
# $SHIFTSWEEP_DATA must hold USPS/zip.train.gz and USPS/zip.test.gz.
name: shot-digits
seeds: [0, 1, 2]

defaults:
  model: {use: ./shot_digits.py:BottleneckLeNet}
  optimizer: sgd
  lr: 0.01
  weight_decay: 1e-3
  batch_size: 64
  max_steps: 3420                   # 30 passes
  eval_every: 342

datasets:
  USPS to MNIST: {use: ./shot_digits.py:Digits, unlabelled_envs: [mnist-train]}

algorithms:
  Source only: &source {use: ./shot_digits.py:Source, smoothing: 0.1, decay_steps: 3420}
  SHOT: {<<: *source, adapt: {use: shot, lr: 0.01, pseudo_label_weight: 0.1}}

published:
  source: Liang et al.
  values:
    USPS to MNIST:
      Source only: {ood_test/acc: 88.0}
      SHOT: {ood_test/acc: 98.0}
