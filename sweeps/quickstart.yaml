# One base and four shapes of FTN.
pipeline: quickstart
variants:
  ftn: {}
  ftn-g4: {method.groups: 4}
  ftn-deeper: {method.depth: 3}
  ftn-spatial: {method.spatial: true}
