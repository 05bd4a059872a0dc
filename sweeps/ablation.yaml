# The paper's Table 4: shapes of FTN on AdaFM-Net for σ from 20 to 50, beside networks trained from scratch.
pipeline: denoise
set:
  task.levels: [20, 50]
  specialists.steps: 300_000
variants:
  ftn: {method.groups: 1}
  ftn-gc4: {method.groups: 4}
  ftn-gc16: {method.groups: 16}
  ftn-deeper: {method.groups: 1, method.depth: 3}
  ftn-spatial: {method.spatial: true}
