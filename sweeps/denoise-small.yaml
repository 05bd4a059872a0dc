# Every method on one small base, beside a specialist for each level.
pipeline: denoise-small
set:
  specialists.steps: 4000
variants:
  ftn: {}
  ftn-gc4: {method.groups: 4}
  ftn-gc16: {method.groups: 16}
  dni: {method.name: dni}
  adafm: {method.name: adafm}
  cfsnet: {method.name: cfsnet}
  dynamic-net: {method.name: dynamic-net}
search:
  adaptation.schedule: [ends, path]
