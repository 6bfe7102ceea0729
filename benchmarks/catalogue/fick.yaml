format: 1
about: A plume with its flux, closed by Fick's law (a PDAE)
equations:
  - c_t = -a*c_x - flux_x
  - 0 = flux + d*c_x
constants: {a: 0.8, d: 0.05}
domain: {t: [0, 4, 101], x: [0, 2*pi, 128]}
start: {c: exp(0.7*waves4)}
boundary: periodic
