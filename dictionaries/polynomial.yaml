format: 1
description: Products of the fields up to degree 5, with no space derivatives
adapt: true
degree: 5
rates: 3
