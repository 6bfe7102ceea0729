format: 1
about: A neuron that fires
equations:
  - v_t = v - v**3/3 - w + i
  - w_t = e*(v + a - b*w)
constants: {i: 0.5, e: 0.08, a: 0.7, b: 0.8}
domain: {t: [0, 100, 1001]}
start: {v: [-2, 2], w: [-0.5, 1.5]}
runs: 3
