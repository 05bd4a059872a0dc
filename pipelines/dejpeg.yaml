# The paper's deJPEG set-up, on AdaFM-Net. Add data.test=FOLDER to report on LIVE1.
# The paper gives no budget or optimiser settings: these are ours. As in the paper, all methods share
# them; the adaptation's rate is AdaFM's published one.
# It does not say whether its images are grey; ours are colour, and psnr_y is reported too.
task: {name: dejpeg, levels: [40, 10], loss: l1}
network: {name: adafm-net}
method: {name: ftn, groups: 16}
data: {train: div2k, validation: "div2k:validation", patch: 48, batch: 16, pool: 8GB}
base: {steps: 300_000, learning_rate: 5e-4}
adaptation: {steps: 20_000, learning_rate: 1e-4, schedule: ends}
evaluation: {levels: 4, alphas: 21, metrics: [psnr_y]}
