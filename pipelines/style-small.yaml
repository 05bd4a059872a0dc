# Style transfer at a size for a CPU. Give your own styles with task.styles=[FIRST,SECOND].
task: {name: style, styles: ["sample:ihc.png", "sample:gravel.png"], style_size: 160, vgg_stages: 3}
network: {name: transform-net, channels: 16, blocks: 3, skip: true}
method: {name: ftn}
data: {train: "sample:train", validation: "sample:validation", test: "sample:test", patch: 80, batch: 1}
base: {steps: 7000, learning_rate: 2e-3}
adaptation: {steps: 2000}
training: {validations: 1}
evaluation: {levels: 5, alphas: 9, validation_images: 8, validation_crop: 192}
