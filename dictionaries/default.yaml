format: 1
description: Polynomials, their derivatives, sines of angles and friction, sized to the file
adapt: true
degree: 3
rates: 3
groups:
  - {space_axes: 1, time_order: [1, 2], degree: 3, derivatives: 4}
  - {space_axes: [2, 3], time_order: [1, 2], degree: 3, derivatives: 2}
  - {space_axes: 0, angles: [sin, cos]}
  - {space_axes: 1, angles: [sin, cos]}
  - {space_axes: 0, terms: [sign($u_t), $u_t*abs($u_t), $u_t**2, $u_t**3]}
  - {time_order: 0, derivatives: 2, derivative_degree: 2, functions: [exp], angles: [sin], coordinates: 2,
     terms: [$v*$u_$x]}
  - graph: 1
    terms: [neighbors(1), neighbors($u_j), neighbors($u_j - $u), neighbors($v*$u_j), neighbors($u_j**2),
            neighbors(sin($u_j - $u)), neighbors(cos($u_j - $u)), neighbors(tanh($u_j)),
            neighbors($u_j**2/(1 + $u_j**2))]
