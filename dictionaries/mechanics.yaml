format: 1
description: Springs, gravity on angles, and viscous, dry and quadratic friction
degree: 3
rates: 3
angles: [sin, cos]
groups:
  - {time_order: 1, terms: [sign($u), $u*abs($u)]}
  - {time_order: 2, terms: [sign($u_t), $u_t*abs($u_t), $u_t**2, $u_t**3]}
