# A dial for a checkpoint that you already have. Set network.checkpoint=FILE, data.train=PHOTOS, and
# task.levels=[FIRST,SECOND], where the first is the level that the checkpoint was trained for.
task: {name: denoise}
network: {name: pretrained}
data: {patch: 96, batch: 4}
adaptation: {steps: 2000}
training: {validations: 4}
evaluation: {levels: 4, alphas: 6, validation_images: 16, validation_crop: 192}
