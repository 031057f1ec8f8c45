# Does training a probe on other styles improve on zero-shot CLIP? See docs/studies/clip-pacs.md.
name: clip-pacs
seeds: [0, 1, 2]

defaults:
  model: {use: clip, name: ViT-B-32-quickgelu, weights: openai, revision: a6f597a30f7b82c51704746581f9a4e41421e878, frozen: true}
  augment: false
  precision: float32
  max_steps: 1000

datasets:
  PACS: {test_envs: each}

algorithms:
  Zero-shot: {use: ERM, max_steps: 0}
  Probe: {use: ERM}
  WiSE-FT: {use: ERM, interpolate: 0.5}
