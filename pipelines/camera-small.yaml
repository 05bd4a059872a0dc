# A denoiser for real photos, for a CPU. Set data.train to a folder of clean photos; the noise is synthetic.
task: {name: camera, levels: [4, 16]}
network: {name: adafm-net, channels: 32, blocks: 8, skip: true}
data: {train: "sample:train", patch: 48, batch: 16}
base: {steps: 15_000, learning_rate: 2e-3}
adaptation: {steps: 1500}
training: {validations: 2}
evaluation: {levels: 4, alphas: 6, validation_images: 16, validation_crop: 192}
