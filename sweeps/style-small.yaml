# The methods of the paper's Figure 4, with FTN on both schedules.
pipeline: style-small
variants:
  ftn-path: {adaptation.schedule: path}
  ftn: {adaptation.schedule: ends}
  adafm: {method.name: adafm, adaptation.schedule: ends}
  dynamic-net: {method.name: dynamic-net, adaptation.schedule: ends}
