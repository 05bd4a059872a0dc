# Every method on one small base under the paper's schedule, FTN also on `path`, and a specialist for each level.
pipeline: dejpeg-small
set:
  specialists.steps: 4000
  adaptation.schedule: ends
variants:
  ftn: {}
  ftn-gc12: {method.groups: 12}
  dni: {method.name: dni}
  adafm: {method.name: adafm}
  cfsnet: {method.name: cfsnet}
  dynamic-net: {method.name: dynamic-net}
  ftn-path: {adaptation.schedule: path}
