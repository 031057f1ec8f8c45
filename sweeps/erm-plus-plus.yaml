# ERM++ (Teterwak et al.) beside plain ERM on PACS, with each style held out in turn. ERM++ is ERM with AugMix
# weights, live batch norm, a head that learns alone at first, and a running mean of the weights.
#
# It differs from the paper, so its numbers are not the paper's:
# - The paper finds the length of training on validation data, and then trains again on all the source data. Here
#   `best` picks the step within one run, and the validation fifth is never trained on.
# - The paper trains for longer. Here both methods get DomainBed's 5,000 steps.
# - DomainBed's ERMPlusPlus gives the head's first steps an Adam of their own, and lowers the learning rate when the
#   validation loss stalls. Here one Adam has one rate throughout.
# - It also passes every batch through the mean, for batch norm's statistics. Here they are measured afresh on
#   training batches whenever the mean is scored.
# - No setting is searched, and the paper's transformers are left out.
name: erm-plus-plus
seeds: [0, 1, 2]
defaults:
  precision: float32
  resources: {gpu: 1, cpu: 1}

datasets:
  PACS:
    test_envs: each
    augment: true
    lr: 5e-5
    batch_size: 32
    max_steps: 5000
    eval_every: 300
    best: id_valid/acc

algorithms:
  ERM:
    model: {use: resnet50, freeze_bn: true}
  ERM++:
    use: ERM
    model: {use: timm, name: resnet50.ram_in1k, freeze_bn: false}
    head_only_steps: 500
    average: {use: sma, start_step: 600}
