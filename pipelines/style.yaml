# The paper's style set-up, which follows Dynamic-Net: COCO 2014, batch 4, 256 pixels, two epochs a phase.
# Ours crops where Dynamic-Net resizes, and weighs the style loss as docs/methods.md says.
# Give your own styles with task.styles=[FIRST,SECOND].
task: {name: style, styles: ["sample:ihc.png", "sample:gravel.png"]}
network: {name: transform-net}
method: {name: ftn}
data: {train: coco, validation: "div2k:validation", patch: 256, batch: 4, pool: 8GB}
base: {steps: 41_000}
adaptation: {steps: 41_000, learning_rate: 1e-4, schedule: ends}
