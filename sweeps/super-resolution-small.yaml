# FTN on both schedules, beside fine-tuning and the linear method.
pipeline: super-resolution-small
variants:
  ftn-path: {adaptation.schedule: path}
  ftn: {adaptation.schedule: ends}
  dni: {method.name: dni, adaptation.schedule: ends}
  adafm: {method.name: adafm, adaptation.schedule: ends}
