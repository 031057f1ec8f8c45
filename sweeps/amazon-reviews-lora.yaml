# One LoRA run, to set beside the frozen encoder of amazon-reviews.yaml. Nothing here was tuned.
name: amazon-reviews-lora
seeds: [0]

defaults:
  model: {use: huggingface, name: sentence-transformers/all-MiniLM-L6-v2, revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41}
  precision: float32

datasets:
  AmazonReviews: {test_envs: [kitchen], eval_sample: 32}

algorithms:
  LoRA: {use: ERM, model: {lora: 8}, lr: 1e-3, batch_size: 8, max_steps: 300, eval_every: 300}
