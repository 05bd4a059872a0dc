# The paper's Table 5 and Figures 7 and 8: the methods on two networks, with short and long adaptation.
# The paper does not say how short or how long; these lengths are ours.
pipeline: denoise
variants:
  dni: {method.name: dni}
  adafm: {method.name: adafm}
  cfsnet: {method.name: cfsnet}
  ftn-gc16: {method.groups: 16}
  ftn-gc4: {method.groups: 4}
  ftn: {method.groups: 1}
search:
  network.name: [adafm-net, cfsnet-10]
  adaptation.steps: [20_000, 100_000]
