network: {channels: 2, blocks: 1}
method: {name: ftn}
data: {patch: 8, batch: 2}
base: {steps: 3, learning_rate: 1e-3}
adaptation: {steps: 3}
evaluation: {levels: 3, alphas: 3}
