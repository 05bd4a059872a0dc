# One base, the default method, and four of the paper's shapes of FTN.
pipeline: quickstart
variants:
  ftn-full: {}
  ftn: {method.name: ftn}
  ftn-g4: {method.name: ftn, method.groups: 4}
  ftn-deeper: {method.name: ftn, method.depth: 3}
  ftn-spatial: {method.name: ftn, method.spatial: true}
