# The paper's Figure 6: the methods on two networks for JPEG quality from 40 to 10.
pipeline: dejpeg
variants:
  dni: {method.name: dni}
  adafm: {method.name: adafm}
  cfsnet: {method.name: cfsnet}
  ftn-gc16: {method.groups: 16}
  ftn-gc4: {method.groups: 4}
  ftn: {method.groups: 1}
search:
  network.name: [adafm-net, cfsnet-10]
