# A denoiser for real photos, for a GPU. It is camera-small at full size, and has never been run.
task: {name: camera, levels: [4, 16]}
network: {name: adafm-net, skip: true}
data: {train: div2k, validation: "div2k:validation", patch: 96, batch: 32, pool: 8GB}
base: {steps: 100_000}
adaptation: {steps: 10_000}
