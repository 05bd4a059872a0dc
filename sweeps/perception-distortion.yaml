# The paper's Table 2 and Figures 3, 5 and 9a: the methods on two ×4 networks, from L1 to L1 + VGG + GAN.
pipeline: super-resolution
variants:
  dni: {method.name: dni}
  adafm: {method.name: adafm}
  cfsnet: {method.name: cfsnet}
  ftn-gc16: {method.groups: 16}
  ftn-gc4: {method.groups: 4}
  ftn: {method.groups: 1}
search:
  network.name: [cfsnet-30, esrgan]
