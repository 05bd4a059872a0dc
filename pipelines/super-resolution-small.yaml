# ×4 super-resolution at a size for a CPU.
task: {name: super-resolution, scale: 4, vgg_stages: 4, discriminator_width: 16, discriminator_learning_rate: 1e-3}
network: {name: cfsnet-10, scale: 4, channels: 32, blocks: 4, skip: true}
method: {name: ftn}
data: {train: "sample:train", validation: "sample:validation", test: "sample:test", patch: 64, batch: 4}
base: {steps: 6000, learning_rate: 2e-3}
adaptation: {steps: 1000}
training: {validations: 1}
evaluation: {levels: 3, alphas: 5, validation_images: 8, validation_crop: 224, metrics: [lpips]}
