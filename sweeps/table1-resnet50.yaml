# table1.yaml's PACS runs as the code of the authors' follow-up study would do them: with ResNet-50, and with the
# training styles scored on augmented images.
name: table1-resnet50
seeds: [0, 1, 2]
defaults:
  optimizer: adam
  precision: float32
  resources: {gpu: 1, cpu: 1}

datasets:
  PACS:
    train_envs: [art_painting, cartoon, photo]
    test_envs: [sketch]
    model: {use: resnet50, pretrained: true, freeze_bn: true}
    augment: true
    eval_augment: true
    lr: 5e-5
    batch_size: 32
    max_steps: 1500
    eval_every: 50
    eval_sample: 256
    stop: {metric: ood_test/acc, above: 0.70, every: 25}

algorithms:
  ERM: {}
  # Larger weights wreck minibatch training; penalty-weight.yaml tries them.
  IRMv1: {penalty_weight: 1, warmup_steps: 0, estimator: split}

published:
  source: Yoshida et al.
  values:                           # [mean, spread] in percent
    PACS:
      ERM:
        id_train/acc: [95.7, 0.1]
        id_valid/acc: [93.2, 0.2]
        ood_test/acc: [72.0, 0.3]
        id_train/ece: [5.16, 1.23]
        id_valid/ece: [5.92, 1.02]
        ood_test/ece: [12.4, 2.00]
      IRMv1:
        id_train/acc: [94.2, 0.2]
        id_valid/acc: [92.2, 0.1]
        ood_test/acc: [71.3, 0.1]
        id_train/ece: [6.13, 1.25]
        id_valid/ece: [6.90, 0.59]
        ood_test/ece: [10.8, 0.39]
