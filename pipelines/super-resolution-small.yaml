# ×4 super-resolution at a size for a CPU.
task: {name: super-resolution, scale: 4, vgg_stages: 2, discriminator_width: 16}
network: {name: cfsnet-10, scale: 4, channels: 32, blocks: 4, skip: true}
data: {train: "sample:train", validation: "sample:validation", test: "sample:test", patch: 64, batch: 4, shuffle_colours: true}
base: {steps: 6000, learning_rate: 2e-3}
adaptation: {steps: 1000}
training: {validations: 2}
evaluation: {levels: 3, alphas: 6, validation_crop: 192, metrics: [lpips]}
