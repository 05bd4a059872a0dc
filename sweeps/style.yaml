# The paper's Figures 4 and 9b: from one style to another.
pipeline: style
variants:
  ftn: {}
  ftn-gc16: {method.groups: 16}
  adafm: {method.name: adafm}
  dynamic-net: {method.name: dynamic-net}
