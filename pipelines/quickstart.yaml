# A small denoiser for σ from 20 to 80, trained in minutes on a CPU from photos that scikit-image ships.
task:
  name: denoise
  levels: [20, 80]
network:
  name: adafm-net
  channels: 32
  blocks: 4
  skip: true
method:
  name: ftn-full
data:
  train: sample:train
  validation: sample:validation
  test: sample:test
  patch: 32
  batch: 8
  shuffle_colours: true
base:
  steps: 4000
  learning_rate: 2e-3
adaptation:
  steps: 800
training:
  validations: 4
evaluation:
  levels: 4
  alphas: 6
  validation_crop: 256
