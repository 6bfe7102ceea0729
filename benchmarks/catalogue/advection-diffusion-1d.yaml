format: 1
about: A plume that drifts and spreads
equations:
  - c_t = -a*c_x + d*c_xx
constants: {a: 0.8, d: 0.05}
domain: {t: [0, 4, 101], x: [0, 2*pi, 128]}
start: {c: exp(0.7*waves4)}
boundary: periodic
