# Style transfer at a size for a CPU. Give your own styles with task.styles=[FIRST,SECOND].
task: {name: style, styles: ["sample:ihc.png", "sample:gravel.png"], style_size: 128}
network: {name: transform-net, channels: 16, blocks: 3}
data: {train: "sample:train", validation: "sample:validation", test: "sample:test", patch: 64, batch: 2}
base: {steps: 2000, learning_rate: 3e-3}
adaptation: {steps: 1000}
training: {validations: 2}
evaluation: {levels: 3, alphas: 6, validation_crop: 192}
