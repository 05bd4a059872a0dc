# The paper's ×4 set-up, on CFSNet-30. Add data.test=FOLDER to report on PIRM.
# The paper gives no budget, optimiser settings or loss weights: these are ours. So are the VGG term's
# form and the discriminator; see docs/methods.md.
# NIQE and the Perceptual Index need the `iqa` extra.
task: {name: super-resolution, scale: 4}
network: {name: cfsnet-30, scale: 4}
method: {name: ftn, groups: 16}
data: {train: div2k, validation: "div2k:validation", patch: 128, batch: 16, pool: 8GB}
base: {steps: 300_000, learning_rate: 2e-4}
adaptation: {steps: 50_000, learning_rate: 1e-4, schedule: ends}
evaluation: {metrics: [ssim_y, lpips, niqe, pi]}
