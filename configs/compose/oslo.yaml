template: legation.demo.digits.Digits
params: {site: 1, sites: 3}
# The digits are public, so this site trusts the researcher fully. A real one would leave both lists empty.
access:
  stream: [researcher]
  run: [researcher]
