# The 414 hourly series of the M4 competition. The competition's test values are the test part.
source:
  file: m4/Hourly-train.csv
  url: https://raw.githubusercontent.com/Mcompetitions/M4-methods/6c1067e5a57161249b17289a565178dc7a3fb3ca/Dataset/Train/Hourly-train.csv
  sha256: ea59b7783573c49077a835ab6465c7d66f1474783360f310988a9a737fbca62f
  continued_in:
    file: m4/Hourly-test.csv
    url: https://raw.githubusercontent.com/Mcompetitions/M4-methods/6c1067e5a57161249b17289a565178dc7a3fb3ca/Dataset/Test/Hourly-test.csv
    sha256: 71a57fccb15e534d973626ada4fb87febf789e9317715b7cc6dd3b5f90db6f42
layout: wide
missing_value: none
horizon: 48
period: 24
split: [-1, 48, 48]
