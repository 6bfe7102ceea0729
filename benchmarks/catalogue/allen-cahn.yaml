format: 1
about: Phases that separate between insulated walls
equations:
  - u_t = d*u_xx + r*(u - u**3)
constants: {d: 0.02, r: 2}
domain: {t: [0, 3, 121], x: [-2, 2, 201]}
start: {u: 0.4*waves5}
boundary: neumann
