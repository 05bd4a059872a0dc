# DeJPEG at a size for a CPU.
task: {name: dejpeg, levels: [40, 10]}
network: {name: adafm-net, channels: 24, blocks: 4, skip: true}
method: {name: ftn}
data: {train: "sample:train", validation: "sample:validation", test: "sample:test", patch: 32, batch: 8, shuffle_colours: true}
base: {steps: 4000, learning_rate: 2e-3}
adaptation: {steps: 1200}
training: {validations: 2}
evaluation: {levels: 4, alphas: 7, validation_crop: 192}
